"""A record, as a topic or a file holds it."""

from collections.abc import Sequence

import msgspec

Headers = Sequence[tuple[str, bytes | None]]


class Record(msgspec.Struct, gc=False):
    offset: int
    source: str
    """Where it was read, such as `events/0/48950` or `tickets.csv:17`."""
    value: bytes | None
    key: bytes | None = None
    timestamp: float | None = None
    """Seconds since the epoch."""
    headers: Headers | None = None
