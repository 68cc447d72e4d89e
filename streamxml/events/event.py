"""The event, as one row and as a batch of columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import is_not, itemgetter
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from streamxml.kernels.types import Flags


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """An item, its labels, or both.

    The projector guarantees that strings encode as UTF-8, that labels and feature names hold no
    NUL, that labels are not empty, and that feature values are finite. A list may repeat a label.
    """

    id: str | int | None = None
    text: str | None = None
    features: dict[str, float] | None = None
    """Name to number. A category is the feature `name=value` with the number 1."""
    labels: list[str] | None = None
    """None when not known yet; empty when known to be none."""
    rejected: list[str] | None = None
    partial: bool = False
    """Whether labels outside `labels` and `rejected` are unknown, as opposed to wrong."""
    known: list[str] | None = None
    """Labels that the item already has: evidence, and left out of its prediction."""
    allow: list[str] | None = None
    deny: list[str] | None = None
    ts: float | None = None
    """Event time, in seconds since the epoch."""
    source: str = ""
    """Where the event was read, such as `events/0/48950`."""
    tombstone: bool = False
    """Whether the record had no value, which deletes the item with this id."""
    labelled_by: str | None = None
    """`machine` for labels that a program gave, which never replace a person's."""
    vector: bytes | None = None
    """The item's embedding, as little-endian float32."""
    label_vectors: dict[str, bytes] | None = None
    """The embeddings of its labels' names, in the same space."""
    tenant: str | int | None = None
    """Whose it is. As with ids, 7 and "7" are the same."""

    @property
    def has_content(self) -> bool:
        return self.text is not None or self.features is not None or self.vector is not None


class EventBatch(msgspec.Struct, frozen=True):
    """Events in order, with a column for each field of `Event`. Columns are never changed."""

    id: Sequence[str | int | None]
    text: Sequence[str | None]
    features: Sequence[dict[str, float] | None]
    labels: Sequence[list[str] | None]
    rejected: Sequence[list[str] | None]
    partial: Sequence[bool]
    known: Sequence[list[str] | None]
    allow: Sequence[list[str] | None]
    deny: Sequence[list[str] | None]
    ts: Sequence[float | None]
    source: Sequence[str]
    tombstone: Sequence[bool]
    labelled_by: Sequence[str | None]
    vector: Sequence[bytes | None]
    label_vectors: Sequence[dict[str, bytes] | None]
    tenant: Sequence[str | int | None]

    @classmethod
    def of(cls, events: Iterable[Event]) -> Self:
        columns = list(zip(*map(astuple, events), strict=True))
        return cls(*columns) if columns else cls.from_columns(0)

    @classmethod
    def from_columns(cls, size: int, **columns: Sequence[Any]) -> Self:
        """Return a batch of `size` events, whose other columns hold the defaults."""
        return cls(**{name: [default] * size for name, default in _DEFAULTS.items()} | columns)

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, row: int) -> Event:
        return Event(*[column[row] for column in astuple(self)])

    def __iter__(self) -> Iterator[Event]:
        return map(Event, *astuple(self))

    def __add__(self, other: "EventBatch") -> "EventBatch":
        return EventBatch(*([*a, *b] for a, b in zip(astuple(self), astuple(other), strict=True)))

    def slice(self, start: int, stop: int | None = None) -> "EventBatch":
        if start == 0 and stop in (None, len(self)):
            return self
        return EventBatch(*(column[start:stop] for column in astuple(self)))

    def take(self, rows: Sequence[int]) -> "EventBatch":
        if len(rows) < 2:  # itemgetter gives no tuple for these.
            return EventBatch.of(self[row] for row in rows)
        return EventBatch(*map(itemgetter(*rows), astuple(self)))

    def has_content(self) -> list[bool]:
        """Return for each event whether it is an item."""
        if all(self.text):
            return [True] * len(self)
        return (is_given(self.text) | is_given(self.features) | is_given(self.vector)).tolist()


def is_given(column: Sequence[Any]) -> Flags:
    """Return which of a column's values are not None."""
    if all(column):
        return np.frombuffer(bytearray(b"\1") * len(column), np.bool_)
    if not any(column) and column.count(None) == len(column):
        return np.zeros(len(column), np.bool_)
    return np.frombuffer(bytearray(map(is_not, column, repeat(None))), np.bool_)


_DEFAULTS = msgspec.structs.asdict(Event())
