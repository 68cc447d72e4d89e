"""What the loop needs from a source of records and a place for its results."""

import enum
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from streamxml.errors import StreamxmlError
from streamxml.events.record import Record
from streamxml.state.checkpoint import WHOLE, Checkpoint, Position, TaskId

MAX_KEY_BYTES = 16_000
"""A key is sent again with the prediction or the dead letter, and must leave room for them."""
RECORD_OVERHEAD_BYTES = 300


class Kind(enum.Enum):
    """What a partition holds."""

    EVENTS = enum.auto()
    FEEDBACK = enum.auto()
    CONTROL = enum.auto()
    SERVED = enum.auto()
    ORDER = enum.auto()


EVENT_KINDS = (Kind.EVENTS, Kind.FEEDBACK)


class RecordBatch(msgspec.Struct, gc=False):
    """Consecutive records of one partition."""

    partition: str
    records: list[Record]
    end: int
    """The position after them. Offsets have gaps, so it can move without any record."""
    kind: Kind = Kind.EVENTS
    task: TaskId = WHOLE
    """Whose they are."""
    _size: int = 0

    def size(self) -> int:
        """Return about how many bytes it held when first asked."""
        if not self._size:
            values = sum([len(record.value) for record in self.records if record.value])
            self._size = values + RECORD_OVERHEAD_BYTES * len(self.records)
        return self._size


class BrokerError(StreamxmlError):
    """The cluster refuses us, or cannot be reached at the start."""

    exit_code = 5


class Interrupted(BrokerError):
    """The connection failed and a commit's fate may be unknown. Connecting again may mend it."""


class Unreachable(Interrupted):
    """No broker answers."""


class Revoked(Interrupted):
    """The group has given one of this learner's tasks to another."""


class Reassigned(Exception):
    """The group is dealing out the tasks again. It is never raised with work uncommitted."""


class Fenced(StreamxmlError):
    """Another learner has taken over this one's identity."""

    exit_code = 6


class Gap(StreamxmlError):
    """The input no longer continues from the saved position."""

    exit_code = 7


class Transport:
    """A source of records and a place for their results, used from one thread.

    The loop calls `claim`, `open` and `replay`, and then `poll`, `publish` and `reject` in turn.
    The committer calls `flush`, `send_positions` and `commit`, in that order. A subclass overrides
    what it has a use for; this class itself is a source of one task that never has a record.
    """

    inputs: Sequence[str] = ()
    """The topics or files that it can resume, by their names in a checkpoint."""
    replays = False
    """Whether it is a log, which keeps commits that are ahead of the last snapshot."""
    skipped = 0
    """The offsets passed over in gaps."""
    most_records: int | None = None
    """If set before `open`, no poll returns more records than this."""
    review_limit: int | None = None
    """The most bytes that a review may have, known after `open`."""

    def claim(self, timeout: float) -> Collection[TaskId] | None:
        """Return the tasks that are this process's, or None if that is not yet decided.

        They stay so until `replay` or `poll` raises Reassigned, or the connection ends.
        """
        return [WHOLE]

    def confirm_claims(self) -> None:
        """Raise Revoked if the group has given one of those tasks to another learner."""

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        """Connect at each task's checkpoint. Return the tasks that had to jump away from theirs."""
        return ()

    def replay(self, task: TaskId, order: Iterable[tuple[str, int]]) -> Iterator[RecordBatch]:
        """Yield what was committed after a checkpoint, following `order`'s (partition, end)."""
        return iter(())

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        """Return new records, or None at the end of the input."""
        time.sleep(timeout)
        return []

    def publish(self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]) -> None:
        """Send predictions: `values[i]` answers `batch.records[rows[i]]`."""

    def send_reviews(
        self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]
    ) -> None:
        """Send the items that are worth a person's label, as `publish` sends predictions."""

    def reject(self, record: Record, reason: str) -> None:
        """Send a record to the dead letters."""

    def commit_interval(self) -> float:
        """Return the seconds from one commit to the next, while there is work to commit."""
        return 0.0

    def flush(self) -> None:
        """Wait until all that was published or rejected is stored."""

    def send_positions(self) -> None:
        """Add the positions to the transaction. Without transactions, this commits them."""

    def commit(self) -> None:
        """End the transaction, which makes its records and positions visible together."""

    def positions(self, task: TaskId) -> dict[str, Position]:
        """Return the positions after the last batches handed out to a task."""
        return {}

    def lag(self) -> dict[str, int]:
        """Return the offsets left to read in each partition, as last seen."""
        return {}

    def awaited(self) -> Collection[str]:
        """Return the partitions that have lag and are not being held back for others."""
        return [partition for partition, lag in self.lag().items() if lag]

    def blocked(self) -> Mapping[str, tuple[int, float]]:
        """Return the offsets behind an open upstream transaction, and for how many seconds."""
        return {}

    def close(self) -> None:
        """Disconnect without committing. `open` may follow."""
