"""What a snapshot holds beside the engine."""

from typing import Any

import msgspec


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
