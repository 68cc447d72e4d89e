"""What a snapshot holds beside the engine."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamxml.codecs.settings import FieldMapping

TaskId = int | None
"""The number of the partition that a task learns, in each topic."""
WHOLE: TaskId = None
"""The one task of a learner that is not sharded, which learns every partition and file."""


class Position(msgspec.Struct, frozen=True):
    """How far a partition or a file has been read."""

    offset: int
    """The first offset that has not been read."""
    identity: str = ""
    """A topic's id, or a checksum of what was read from a file: tells when it was replaced."""


class Origin(msgspec.Struct, frozen=True):
    """Where the inputs can be read again, for `undo` and `forget`. It holds no credentials."""

    brokers: str = ""
    group: str = ""
    topics: dict[str, str] = {}
    """What each topic holds, such as `EVENTS` or `CONTROL`."""
    files: dict[str, str] = {}
    """By its full path, each file's name as it was given, which the default ids include."""

    def __or__(self, later: "Origin") -> "Origin":
        brokers, group = later.brokers or self.brokers, later.group or self.group
        return Origin(brokers, group, self.topics | later.topics, self.files | later.files)


class Rollback(msgspec.Struct, frozen=True):
    """Snapshot `number` went back to snapshot `to`, and so abandoned those between."""

    to: int
    number: int
    passed_over: dict[str, tuple[int, int]]
    """The first offset that was forgotten in each input, and the first that was not."""


class Checkpoint(msgspec.Struct, frozen=True):
    """Where in its inputs an engine stands."""

    positions: dict[str, Position] = {}
    """By partition, such as `events/0`, or by file."""
    decoder: Any = None
    """The reader's schemas, as plain data."""
    commands: list[dict[str, Any]] = []
    """Every label command so far, in order, so that a rollback can keep them."""
    rolled_back: bool = False
    """Whether events committed after `positions` are to be passed over and not replayed."""
    mappings: dict[str, FieldMapping] = {}
    """The field flags that each topic or file was read with, if it had any."""
    origin: Origin = Origin()
    label_times: list[tuple[float, float]] | None = None
    """Spans of event time that cover every label seen so far, or None if that is not known."""
    rollbacks: list[Rollback] = []
    """Those that led to this engine."""
    task: TaskId = WHOLE

    def offset(self, name: str) -> int:
        """Return how far a partition or a file has been read."""
        return self.positions[name].offset if name in self.positions else 0

    @property
    def topics(self) -> list[str]:
        """The topics that have a mapping. Files are named by their full path."""
        return [name for name in self.mappings if "/" not in name]

    def mapping_for(self, inputs: Iterable[str], given: FieldMapping | None) -> FieldMapping:
        """Return how to read these inputs: as before, except where `given` says otherwise."""
        saved = (self.mappings[name] for name in inputs if name in self.mappings)
        return (given or FieldMapping()).completed_by(next(saved, FieldMapping()))
