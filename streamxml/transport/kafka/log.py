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
from streamxml.transport.base import Fenced, Gap, Interrupted, Kind, RecordBatch
from streamxml.transport.kafka.checks import learner_rights
from streamxml.transport.kafka.client import POLL_RECORDS, Client, Mark, partitions_of, split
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
        settings, checkpoint = self._settings, checkpoints[WHOLE]
        self._open_client(learner_rights(settings))
        self._require_ownership()
        inputs = await_topics(self._client, settings.inputs).values()
        ensure_topic(self._client, settings.control_topic, 1, KEEP_FOR_EVER, inputs)
        ensure_topic(self._client, settings.dead_letter_topic, 1, {}, inputs)
        answers = [name for name in (settings.output_topic, settings.review_topic) if name]
        for name in answers:
            self._ensure_as_wide(name, inputs)
        # This settles an earlier learner's transaction, so offsets are read only after it.
        self._start_producer(settings.group, [*answers, settings.dead_letter_topic])
        if settings.review_topic:
            self.review_limit = value_room(self._limits[settings.review_topic])
        self._identities = partitions_of(await_topics(self._client, self.kinds))
        self._saved = checkpoint.positions
        starts, self._committed, ends = self._plan(checkpoint)

        self._reader = Reader(self._client, settings.group, self.kinds)
        self._reader.add(starts)
        self._reader.note_ends(ends)
        self._claim()
        self._finish = self._finish or ends
        now = self.positions(WHOLE)
        jumped = checkpoint.rolled_back or any(now[x] != at for x, at in self._saved.items())
        return [WHOLE] if jumped else []

    def _plan(self, checkpoint: Checkpoint) -> tuple[dict[str, int], ...]:
        """Return where each partition starts, where its replay ends, and where its log ends."""
        commits = self._client.commits(self._settings.group, self._identities)
        firsts = self._client.offsets(self._identities, Mark.FIRST)
        ends = self._client.offsets(self._identities, Mark.STABLE)
        starts, committed = {}, {}
        for name, identity in self._identities.items():
            saved = checkpoint.positions.get(name) or Position(firsts[name], identity)
            done = commits[name].offset if name in commits else 0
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
        if not checkpoint.positions and any(commit.offset for commit in commits.values()):
            log.warning(
                "the group %s has offsets but there is no saved state: "
                "learning again from what the log still holds, without publishing again",
                self._settings.group,
            )
        return starts, committed, ends

    def _gap(self, what: str, offsets: int) -> None:
        if not self._settings.skip_gaps:
            raise Gap(f"{what}. To go on with what the log has, pass --skip-gaps")
        log.warning("%s; going on with what the log has", what)
        self.skipped += offsets

    def replay(self, task: TaskId, order: Iterable[tuple[str, int]]) -> Iterator[RecordBatch]:
        for name, end in [*order, *self._committed.items()]:
            if name in self._committed:
                yield from self._reader.read_to(name, min(end, self._committed[name]))

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        positions = self._reader.positions()
        if self._settings.exit_at_end and all(positions[p] >= e for p, e in self._finish.items()):
            return None
        slowing = max(len(positions) / SURVEY_PARTITIONS, 1)
        interval = min(SURVEY_SECONDS * slowing, CLAIM_SECONDS)
        # With nothing uncommitted, a survey that fails costs no reload of the model.
        if positions == self._committed and time.monotonic() - self._surveyed > interval:
            self._survey()
        return self._reader.poll(timeout, self.most_records or POLL_RECORDS)

    def _survey(self) -> None:
        overwritten = self._require_ownership()
        identities = partitions_of(self._client.describe(self.kinds))
        for name, identity in self._identities.items():
            if name not in identities or _was_replaced(identity, identities[name]):
                raise Interrupted(f"{name} was deleted")
        if added := identities.keys() - self._identities.keys():
            log.info("reading the new partitions %s", ", ".join(sorted(added)))
            starts = self._client.offsets(added, Mark.FIRST)
            self._reader.add(starts)
            self._committed |= starts
        self._identities = identities
        if overwritten or time.monotonic() - self._claimed_at > CLAIM_SECONDS:
            self._claim()
        self._reader.note_ends(self._survey_ends(identities))

    def _claim(self) -> None:
        """Commit every partition's committed position again, under this learner's name."""
        self._send_offsets(self._committed, self._owner)
        self.commit()
        self._claimed, self._claimed_at = set(self._committed), time.monotonic()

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
        before, self._committed = self._committed, self._reader.positions()
        # Without transactions, nothing else fences a learner that was replaced.
        if not self._settings.transactional and self._require_ownership():
            before = {}
        if moved := dict(self._committed.items() - before.items()):
            self._send_offsets(moved, self._owner)

    def positions(self, task: TaskId) -> dict[str, Position]:
        offsets = self._reader.positions()
        return self._saved | {p: Position(at, self._identities[p]) for p, at in offsets.items()}

    def lag(self) -> dict[str, int]:
        return self._reader.lag()

    def awaited(self) -> Collection[str]:
        return self._reader.awaited()


def _was_replaced(identity: str, now: str) -> bool:
    """An absent topic id is unknown: brokers give none before Kafka 2.8, or in some upgrades."""
    return bool(identity and now and identity != now)
