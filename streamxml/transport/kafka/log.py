"""The learner's transport: every input partition, with the topics as its write-ahead log.

Each partition has a saved position, in the snapshot, and a committed one, in the consumer group.
What lies between them has been answered already, and is replayed into the model alone.
"""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from streamxml.events.record import Record
from streamxml.state.checkpoint import WHOLE, Checkpoint, Position, TaskId
from streamxml.state.order import Run
from streamxml.transport.base import Fenced, Gap, Interrupted, Kind, RecordBatch
from streamxml.transport.kafka.checks import learner_rights
from streamxml.transport.kafka.client import (
    Client,
    Commit,
    Mark,
    partitions_of,
    split,
)
from streamxml.transport.kafka.connection import KEEP_FOR_EVER, await_topics, ensure_topic
from streamxml.transport.kafka.messages import dead_letter, value_room
from streamxml.transport.kafka.publisher import SURVEY_SECONDS, Publisher
from streamxml.transport.kafka.reader import Reader
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)

COMMIT_SECONDS = {"exactly-once": 0.1, "at-least-once": 1.0}
BACKLOG_OFFSETS = 20_000
BACKLOG_COMMIT_SECONDS = 1.0
"""This far behind, records have waited long already, and fewer commits catch up sooner."""
SURVEY_PARTITIONS = 200
"""A survey asks about every partition, so beyond this many, surveys are further apart."""
CLAIM_SECONDS = 20.0
"""How often every offset is committed, moved or not. Kafka can expire one after a minute."""
OWNER_PREFIX = "streamxml "

Offsets = dict[str, int]
"""By partition."""


class KafkaTransport(Publisher):
    replays = True

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        super().__init__(connect, settings)
        self.inputs = settings.inputs
        self.kinds = dict.fromkeys(settings.feedback_topics, Kind.FEEDBACK)
        self.kinds |= dict.fromkeys(settings.topics, Kind.EVENTS)
        self.kinds[settings.control_topic] = Kind.CONTROL
        if settings.replicated:
            self.kinds[settings.output_topic] = Kind.SERVED
        self._owner = OWNER_PREFIX + uuid.uuid4().hex
        self._claimed: set[str] = set()

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        self._open_client(learner_rights(self._settings))
        self._require_ownership()
        # This settles an earlier learner's transaction, so offsets are read only after it.
        self._prepare_topics(self._settings.group)
        self._identities = partitions_of(await_topics(self._client, self.kinds))
        commits = self._client.commits(self._settings.group, self._identities)
        done = {name: commits[name].offset if name in commits else 0 for name in self._identities}
        return self._resume(checkpoints, {WHOLE: done})

    def _prepare_topics(self, transactional_id: str, *others: str) -> None:
        """Create the learner's topics, and start a producer for them and for `others`."""
        settings = self._settings
        inputs = await_topics(self._client, settings.inputs).values()
        ensure_topic(self._client, settings.control_topic, 1, KEEP_FOR_EVER, inputs)
        ensure_topic(self._client, settings.dead_letter_topic, 1, {}, inputs)
        answers = [name for name in (settings.output_topic, settings.review_topic) if name]
        for name in answers:
            self._ensure_as_wide(name, inputs)
        self._start_producer(transactional_id, [*answers, settings.dead_letter_topic, *others])
        if settings.review_topic:
            self.review_limit = value_room(self._limits[settings.review_topic])

    def _resume(
        self, checkpoints: Mapping[TaskId, Checkpoint], done: Mapping[TaskId, Offsets]
    ) -> list[TaskId]:
        """Start reading. `done` has the group's offset for each partition of each task."""
        partitions = set().union(*done.values())
        firsts = self._client.offsets(partitions, Mark.FIRST) if partitions else {}
        ends = self._client.offsets(partitions, Mark.STABLE) if partitions else {}
        self._saved = {task: checkpoint.positions for task, checkpoint in checkpoints.items()}
        self._committed: dict[TaskId, Offsets] = {}
        starts = {}
        for task, checkpoint in checkpoints.items():
            starts[task], self._committed[task] = self._plan(checkpoint, done[task], firsts, ends)
            if not checkpoint.positions and any(done[task].values()):
                self._learn_again(task, firsts)

        self._reader = Reader(self._client, self._settings.group, self.kinds)
        self._read_from(starts)
        self._reader.note_ends(ends)
        self._claim()
        self._finish = self._finish or ends
        return [task for task, x in checkpoints.items() if x.rolled_back or self._has_jumped(task)]

    def _plan(
        self, checkpoint: Checkpoint, commits: Offsets, firsts: Offsets, ends: Offsets
    ) -> tuple[Offsets, Offsets]:
        """Return where each of a task's partitions starts, and where its replay ends."""
        starts, committed = {}, {}
        for name, done in commits.items():
            identity = self._identities[name]
            saved = checkpoint.positions.get(name) or Position(firsts[name], identity)
            start = saved.offset
            if checkpoint.rolled_back and split(name)[0] != self._settings.control_topic:
                start = max(start, done)
            if _was_replaced(saved.identity, identity):
                self._gap(f"{name} was deleted and created again", firsts[name])
                start, done = firsts[name], 0
            elif start < firsts[name]:
                lost = f"offsets {start:,} to {firsts[name] - 1:,}"
                self._gap(f"{name} no longer holds {lost}", firsts[name] - start)
                start = firsts[name]
            elif max(start, done) > ends[name]:
                self._gap(f"{name} ends at {ends[name]:,}, before offset {max(start, done):,}", 0)
                start, done = min(start, ends[name]), ends[name]
            starts[name], committed[name] = start, max(start, done)
        return starts, committed

    def _learn_again(self, task: TaskId, firsts: Offsets) -> None:
        """Hear of a task that has committed offsets and no snapshot."""
        log.warning(
            "the group %s has offsets but there is no saved state: "
            "learning again from what the log still holds, without publishing again",
            self._settings.group,
        )

    def _read_from(self, starts: Mapping[TaskId, Offsets]) -> None:
        self._reader.add(starts[WHOLE])

    def _offsets(self, task: TaskId) -> Offsets:
        """Return how far a task has been given each of its partitions."""
        return self._reader.positions()

    def _has_jumped(self, task: TaskId) -> bool:
        saved, now = self._saved[task], self.positions(task)
        return any(now[name] != saved[name] for name in self._committed[task] if name in saved)

    def _gap(self, what: str, offsets: int) -> None:
        if not self._settings.skip_gaps:
            raise Gap(f"{what}. To go on with what the log has, pass --skip-gaps")
        log.warning("%s; going on with what the log has", what)
        self.skipped += offsets

    def replay(self, task: TaskId, order: Iterable[Run]) -> Iterator[RecordBatch]:
        yield from self._follow(task, [*order, *self._committed[task].items()])

    def _follow(self, task: TaskId, order: Iterable[Run]) -> Iterator[RecordBatch]:
        committed = self._committed[task]
        for name, end in order:
            if name in committed:
                yield from self._read_to(task, name, min(end, committed[name]))

    def _read_to(self, task: TaskId, partition: str, end: int) -> Iterator[RecordBatch]:
        return self._reader.read_to(partition, end)

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        if self._settings.exit_at_end and self._has_finished():
            return None
        slowing = max(len(self._identities) / SURVEY_PARTITIONS, 1)
        interval = min(SURVEY_SECONDS * slowing, CLAIM_SECONDS)
        # With nothing uncommitted, a survey that fails costs no reload of the model.
        if time.monotonic() - self._surveyed > interval and self._is_committed():
            self._survey()
        return self._read(timeout)

    def _read(self, timeout: float) -> list[RecordBatch]:
        return self._reader.poll(timeout, self._poll_records)

    def _has_finished(self) -> bool:
        offsets = (pair for task in self._committed for pair in self._offsets(task).items())
        return all(offset >= self._finish.get(name, 0) for name, offset in offsets)

    def _is_committed(self) -> bool:
        return all(self._offsets(task) == done for task, done in self._committed.items())

    def _survey(self) -> None:
        overwritten = self._require_ownership()
        identities = partitions_of(self._client.describe(self.kinds))
        for name, identity in self._identities.items():
            if name not in identities or _was_replaced(identity, identities[name]):
                raise Interrupted(f"{name} was deleted")
        if added := identities.keys() - self._identities.keys():
            self._add(sorted(added))
        self._identities = identities
        if overwritten or time.monotonic() - self._claimed_at > CLAIM_SECONDS:
            self._claim()
        self._reader.note_ends(self._survey_ends(set().union(*self._committed.values())))

    def _add(self, partitions: list[str]) -> None:
        log.info("reading the new partitions %s", ", ".join(partitions))
        starts = self._client.offsets(partitions, Mark.FIRST)
        self._reader.add(starts)
        self._committed[WHOLE] |= starts

    def _claim(self) -> None:
        """Commit every partition's committed position again, under this learner's name."""
        self._claimed, self._claimed_at = self._commit_now(self._committed), time.monotonic()

    def _commit_now(self, offsets: Mapping[TaskId, Offsets]) -> set[str]:
        """Commit offsets in a transaction of their own, and return the partitions that got one."""
        if commits := self._commits(offsets):
            self._send_offsets(commits)
            self.commit()
        return set(commits)

    def _commits(self, offsets: Mapping[TaskId, Offsets]) -> dict[str, Commit]:
        """Return what the group is told of the tasks' offsets."""
        return {name: Commit(offset, self._owner) for name, offset in offsets[WHOLE].items()}

    def _require_ownership(self) -> bool:
        """Raise Fenced after a takeover. Return whether another program has set the offsets.

        Kafka reports a timed-out transaction and a takeover alike. The offsets tell which.
        """
        group = self._settings.group
        commits = self._client.commits(group, self._claimed) if self._claimed else {}
        others = {commit.owner for commit in commits.values()} - {self._owner}
        if any(owner.startswith(OWNER_PREFIX) for owner in others):
            raise Fenced(f"another learner has taken over the group {group}")
        if others:
            log.warning(
                "another program has set offsets of the group %s. A running learner keeps its own "
                "positions and commits them again",
                group,
            )
        return bool(others)

    def send_reviews(
        self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]
    ) -> None:
        self._answer(self._settings.review_topic, batch, rows, values)

    def reject(self, record: Record, reason: str) -> None:
        topic = self._settings.dead_letter_topic
        self._begin()
        self._client.send(topic, None, [dead_letter(record, reason, self._limits[topic])])

    def commit_interval(self) -> float:
        if sum(self.lag().values()) > BACKLOG_OFFSETS:
            return BACKLOG_COMMIT_SECONDS
        return COMMIT_SECONDS[self._settings.guarantee]

    def send_positions(self) -> None:
        """Send only the positions that have moved, so that idle partitions cost nothing."""
        before = self._committed
        self._committed = {task: self._offsets(task) for task in before}
        # Without transactions, nothing else fences a learner that was replaced.
        if not self._settings.transactional and self._require_ownership():
            before = {task: {} for task in before}
        moved = {x: dict(now.items() - before[x].items()) for x, now in self._committed.items()}
        if commits := self._commits(moved):
            self._send_offsets(commits)

    def positions(self, task: TaskId) -> dict[str, Position]:
        offsets = self._offsets(task).items()
        return self._saved[task] | {x: Position(at, self._identities[x]) for x, at in offsets}

    def lag(self) -> dict[str, int]:
        return self._reader.lag()

    def awaited(self) -> Collection[str]:
        return self._reader.awaited()


def _was_replaced(identity: str, now: str) -> bool:
    """An absent topic id is unknown: brokers give none before Kafka 2.8, or in some upgrades."""
    return bool(identity and now and identity != now)
