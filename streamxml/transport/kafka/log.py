"""The learner's transport: every input partition, with the topics as its write-ahead log.

Each partition has a saved position, in the snapshot, and a committed one, in the consumer group.
What lies between them has been answered already, and is replayed into the model alone.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator

from streamxml.events.record import Record
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.transport.base import Fenced, Gap, Interrupted, Kind, RecordBatch
from streamxml.transport.kafka.client import Client, Mark, partitions_of, split
from streamxml.transport.kafka.connection import KEEP_FOR_EVER, ensure_topic
from streamxml.transport.kafka.publisher import SURVEY_SECONDS, Publisher
from streamxml.transport.kafka.reader import Reader
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)

COMMIT_SECONDS = {"exactly-once": 0.1, "at-least-once": 1.0}
BACKLOG_OFFSETS = 20_000
BACKLOG_COMMIT_SECONDS = 1.0
"""This far behind, records have waited long already, and fewer commits catch up sooner."""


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
        self._owner = f"streamxml {uuid.uuid4().hex}"
        self._claimed: set[str] = set()

    def open(self, checkpoint: Checkpoint) -> bool:
        settings = self._settings
        self._open_client()
        self._require_ownership()
        inputs = self._describe(settings.inputs)
        ensure_topic(self._client, settings.control_topic, 1, KEEP_FOR_EVER)
        ensure_topic(self._client, settings.dead_letter_topic, 1)
        # This settles an earlier learner's transaction, so offsets are read only after it.
        self._start_producer(settings.group, inputs)
        self._identities = partitions_of(self._describe(self.kinds))
        self._saved = checkpoint.positions
        starts, self._committed, ends = self._plan(checkpoint)

        self._reader = Reader(self._client, settings.group, self.kinds)
        self._reader.add(starts)
        self._reader.note_ends(ends)
        self._send_offsets(self._committed, self._owner)  # This claims the group.
        self.commit()
        self._claimed = set(starts)
        self._finish = self._finish or ends
        self._surveyed = time.monotonic()
        now = self.positions()
        return checkpoint.rolled_back or any(now[name] != at for name, at in self._saved.items())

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
            if saved.identity != identity:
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
        if not checkpoint.positions and starts != committed:
            log.warning(
                "the group %s has offsets but there is no saved state: "
                "learning again from the start of the log, without publishing again",
                self._settings.group,
            )
        return starts, committed, ends

    def _gap(self, what: str, offsets: int) -> None:
        if not self._settings.skip_gaps:
            raise Gap(f"{what}. To go on with what the log has, pass --skip-gaps")
        log.warning("%s; going on with what the log has", what)
        self.skipped += offsets

    def replay(self, order: Iterable[tuple[str, int]]) -> Iterator[RecordBatch]:
        for name, end in [*order, *self._committed.items()]:
            if name in self._committed:
                yield from self._reader.read_to(name, min(end, self._committed[name]))

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        positions = self._reader.positions()
        if self._settings.exit_at_end and all(positions[p] >= e for p, e in self._finish.items()):
            return None
        # With nothing uncommitted, a survey that fails costs no reload of the model.
        if positions == self._committed and time.monotonic() - self._surveyed > SURVEY_SECONDS:
            self._survey()
        return self._reader.poll(timeout)

    def _survey(self) -> None:
        self._require_ownership()
        identities = partitions_of(self._client.describe(self.kinds))
        if not self._identities.items() <= identities.items():
            raise Interrupted("an input topic was deleted")
        if added := identities.keys() - self._identities.keys():
            log.info("reading the new partitions %s", ", ".join(sorted(added)))
            starts = self._client.offsets(added, Mark.FIRST)
            self._reader.add(starts)
            self._committed |= starts
            self._identities = identities
        self._reader.note_ends(self._client.offsets(identities, Mark.STABLE))
        self._surveyed = time.monotonic()

    def _require_ownership(self) -> None:
        """Kafka reports a timed-out transaction and a takeover alike. The offsets tell which."""
        commits = self._client.commits(self._settings.group, self._claimed) if self._claimed else {}
        if any(commit.owner != self._owner for commit in commits.values()):
            raise Fenced(f"another learner has taken over the group {self._settings.group}")

    def reject(self, record: Record, reason: str) -> None:
        self._send_dead_letter(record, reason)

    def commit_interval(self) -> float:
        if sum(self.lag().values()) > BACKLOG_OFFSETS:
            return BACKLOG_COMMIT_SECONDS
        return COMMIT_SECONDS[self._settings.guarantee]

    def send_positions(self) -> None:
        if not self._settings.transactional:
            self._require_ownership()
        self._committed = self._reader.positions()
        self._send_offsets(self._committed, self._owner)

    def positions(self) -> dict[str, Position]:
        offsets = self._reader.positions()
        return self._saved | {p: Position(at, self._identities[p]) for p, at in offsets.items()}

    def lag(self) -> dict[str, int]:
        return self._reader.lag()
