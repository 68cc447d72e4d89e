"""The learner's transport: every input partition, with the topics as its write-ahead log.

Each partition has a saved position, in the snapshot, and a committed one, in the consumer group.
What lies between them has been answered already, and is replayed into the model alone.
"""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from streamxml.errors import InputError
from streamxml.events.record import Record
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.transport.base import Fenced, Gap, Interrupted, Kind, RecordBatch
from streamxml.transport.kafka.client import Client, Topic, partitions_of, split
from streamxml.transport.kafka.connection import KEEP_FOR_EVER, ensure_topic
from streamxml.transport.kafka.outbox import Outbox
from streamxml.transport.kafka.reader import Reader
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)

COMMIT_SECONDS = {"exactly-once": 0.1, "at-least-once": 1.0}
BACKLOG_OFFSETS = 20_000
BACKLOG_COMMIT_SECONDS = 1.0
"""This far behind, records have waited long already, and fewer commits catch up sooner."""
SURVEY_SECONDS = 2.0
"""How often to look for new partitions, the ends of the log and another learner."""


def describe_inputs(client: Client, names: Collection[str]) -> dict[str, Topic]:
    topics = client.describe(names)
    if missing := [name for name in names if name not in topics]:
        raise InputError(
            f"the topic {', '.join(missing)} does not exist: check the name, "
            "or fill it with `streamxml produce`"
        )
    return topics


class KafkaTransport:
    """Implements `base.Transport`. `connect` returns a new client each time it is called."""

    replays = True

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        self.inputs: Sequence[str] = settings.inputs
        self.skipped = 0
        self._connect = connect
        self._settings = settings
        self._kinds = dict.fromkeys(settings.inputs, Kind.EVENTS)
        self._kinds[settings.control_topic] = Kind.CONTROL
        if settings.replicated:
            self._kinds[settings.output_topic] = Kind.SERVED
        self._owner = f"streamxml {uuid.uuid4().hex}"
        self._claimed: set[str] = set()
        self._finish: dict[str, int] = {}
        self._connected = False

    def open(self, checkpoint: Checkpoint) -> bool:
        settings = self._settings
        self._client = client = self._connect()
        self._connected = True
        self._require_ownership()
        width = max(t.partitions for t in describe_inputs(client, settings.inputs).values())
        ensure_topic(client, settings.control_topic, 1, KEEP_FOR_EVER)
        ensure_topic(client, settings.dead_letter_topic, 1)
        # This settles an earlier learner's transaction, so offsets are read only after it.
        self._outbox = Outbox(client, settings, settings.group, width)
        self._identities = partitions_of(describe_inputs(client, self._kinds))
        self._saved = checkpoint.positions
        starts, self._committed, ends = self._plan(checkpoint)

        self._reader = Reader(client, settings.group)
        self._reader.add(starts, {name: self._kind(name) for name in starts})
        self._reader.note_ends(ends)
        self._outbox.commit(self._committed, self._owner)
        self._claimed = set(starts)
        self._finish = self._finish or ends
        self._surveyed = time.monotonic()
        now = self.positions()
        return checkpoint.rolled_back or any(now[name] != at for name, at in self._saved.items())

    def _plan(self, checkpoint: Checkpoint) -> tuple[dict[str, int], ...]:
        """Return where each partition starts, where its replay ends, and where its log ends."""
        commits = self._client.commits(self._settings.group, self._identities)
        firsts = self._client.beginnings(self._identities)
        ends = self._client.ends(self._identities)
        starts, committed = {}, {}
        for name, identity in self._identities.items():
            saved = checkpoint.positions.get(name) or Position(firsts[name], identity)
            done = commits[name].offset if name in commits else 0
            start = saved.offset
            if checkpoint.rolled_back and self._kind(name) is not Kind.CONTROL:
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

    def _kind(self, partition: str) -> Kind:
        return self._kinds[split(partition)[0]]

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
        identities = partitions_of(self._client.describe(self._kinds))
        if not self._identities.items() <= identities.items():
            raise Interrupted("an input topic was deleted")
        if added := identities.keys() - self._identities.keys():
            log.info("reading the new partitions %s", ", ".join(sorted(added)))
            starts = self._client.beginnings(added)
            self._reader.add(starts, {name: self._kind(name) for name in added})
            self._committed |= starts
            self._identities = identities
        self._reader.note_ends(self._client.ends(identities))
        self._surveyed = time.monotonic()

    def _require_ownership(self) -> None:
        """Kafka reports a timed-out transaction and a takeover alike. The offsets tell which."""
        commits = self._client.commits(self._settings.group, self._claimed) if self._claimed else {}
        if any(commit.owner != self._owner for commit in commits.values()):
            raise Fenced(f"another learner has taken over the group {self._settings.group}")

    def publish(self, batch: RecordBatch, predictions: Sequence[bytes | None]) -> None:
        self._outbox.publish(batch, predictions)

    def reject(self, record: Record, reason: str) -> None:
        self._outbox.reject(record, reason)

    def commit_interval(self) -> float:
        if sum(self.lag().values()) > BACKLOG_OFFSETS:
            return BACKLOG_COMMIT_SECONDS
        return COMMIT_SECONDS[self._settings.guarantee]

    def commit(self) -> None:
        if not self._settings.transactional:
            self._require_ownership()
        positions = self._reader.positions()
        self._outbox.commit(positions, self._owner)
        self._committed = positions

    def positions(self) -> dict[str, Position]:
        offsets = self._reader.positions()
        return self._saved | {p: Position(at, self._identities[p]) for p, at in offsets.items()}

    def lag(self) -> dict[str, int]:
        return self._reader.lag()

    def close(self) -> None:
        if self._connected:
            self._connected = False
            self._client.close()
