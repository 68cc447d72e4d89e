"""A record, as a topic or a file holds it."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamxml.errors import InputError

Headers = Sequence[tuple[str, bytes | None]]
Parsed = dict[str, Any] | InputError
"""A record's fields, or the reason why they cannot be read."""


class Table(msgspec.Struct, frozen=True):
    """The header of a file whose values are all strings, such as CSV."""

    columns: tuple[str, ...]
    delimiter: str


class InputFile(msgspec.Struct, frozen=True):
    name: str
    """Its full path, which names it in a saved state."""
    sample: Sequence["Record"]
    """Its first records, from which its schema is inferred."""
    table: Table | None = None
    own_names: bool = False
    """Whether its format has no field names, so that its records come in streamxml's."""


class Record(msgspec.Struct, gc=False):
    offset: int
    source: str
    """Where it was read, such as `events/0/48950` or `tickets.csv:17`."""
    value: bytes | None
    key: bytes | None = None
    timestamp: float | None = None
    """Seconds since the epoch."""
    headers: Headers | None = None
    parsed: Parsed | None = None
    """Set by a file format that is not JSON. Then `value` serves only to report the record."""
    file: InputFile | None = None

    def header(self, name: str) -> bytes | None:
        return dict(self.headers).get(name) if self.headers else None
