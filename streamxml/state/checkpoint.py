"""What a snapshot holds beside the engine."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamxml.codecs.settings import FieldMapping


class Position(msgspec.Struct, frozen=True):
    """How far a partition or a file has been read."""

    offset: int
    """The first offset that has not been read."""
    identity: str = ""
    """A topic's id, or a checksum of what was read from a file: tells when it was replaced."""


class Checkpoint(msgspec.Struct, frozen=True):
    """Where in its inputs an engine stands."""

    positions: dict[str, Position] = {}
    """By partition, such as `events/0`, or by file."""
    decoder: Any = None
    """The field names that the decoder chose, as plain data."""
    commands: list[dict[str, Any]] = []
    """Every label command so far, in order, so that a rollback can keep them."""
    rolled_back: bool = False
    """Whether events committed after `positions` are to be passed over and not replayed."""
    mappings: dict[str, FieldMapping] = {}
    """The field flags that each topic or file was read with, if it had any."""

    @property
    def topics(self) -> list[str]:
        """The topics that have a mapping. Files are named by their full path."""
        return [name for name in self.mappings if "/" not in name]

    def mapping_for(self, inputs: Iterable[str], given: FieldMapping | None) -> FieldMapping:
        """Return how to read these inputs: as before, except where `given` says otherwise."""
        saved = (self.mappings[name] for name in inputs if name in self.mappings)
        return (given or FieldMapping()).completed_by(next(saved, FieldMapping()))
