"""Python values as events, under the same checks as a record's bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from streamxml.codecs import convert
from streamxml.codecs.documents import parse
from streamxml.codecs.projector import project
from streamxml.codecs.schema import Purpose, Schema
from streamxml.codecs.settings import NO_FLAGS
from streamxml.codecs.values import shown
from streamxml.errors import InputError, SettingsError
from streamxml.events import limits
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Parsed, Record
from streamxml.model.settings import MAX_TOP_K

BATCH = 1024


def checked_k(k: int) -> int:
    if not 1 <= k <= MAX_TOP_K:
        raise SettingsError(f"k must be from 1 to {MAX_TOP_K}, not {k}")
    return k


def to_batches(items: Iterable[str | Mapping[str, Any]]) -> Iterator[EventBatch]:
    """Read texts, or mappings with the fields of an event, each alone. NaN is a missing value.

    The items before one that is refused are yielded, and then InputError is raised.
    """
    items = iter(items)
    while records := [Record(0, "", b"", parsed=_fields(item)) for item in islice(items, BATCH)]:
        events, faults, _ = project(parse(records), NO_FLAGS, Schema(), Purpose.EVENTS)
        events = events.slice(0, min(faults, default=None))
        if not all(is_item := events.has_content()):
            faults = {is_item.index(False): "the event has no text and no features"}
            events = events.slice(0, min(faults))
        if events:
            yield msgspec.structs.replace(events, id=[None] * len(events))
        if faults:
            raise InputError(faults[min(faults)])


def to_batch(items: Iterable[str | Mapping[str, Any]]) -> EventBatch:
    return EventBatch.of(chain.from_iterable(to_batches(items)))


def to_event(item: str | Mapping[str, Any]) -> Event:
    return next(to_batches([item]))[0]


def _fields(item: str | Mapping[str, Any]) -> Parsed:
    try:
        fields = convert.plain({"text": item} if isinstance(item, str) else item)
    except InputError as error:
        return error
    if not isinstance(fields, dict):
        return InputError(f"an event is a text or a mapping, not {shown(item)}")
    return fields


def to_matrix(name: str, matrix: Any) -> sparse.csr_array:
    """Return a copy with sorted columns and no stored zeros."""
    try:
        rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers: {error}") from None
    if rows.ndim != 2:
        raise InputError(f"{name} must have two dimensions, not {rows.ndim}")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not np.isfinite(rows.data).all():
        raise InputError(f"{name} holds NaN or infinity")
    return rows


def column_names(columns: int | Sequence[str | int]) -> list[str]:
    """Return the label of each column: its number, unless names are given."""
    if isinstance(columns, int | np.integer):
        return list(map(str, range(columns)))
    names = [convert.to_label("labels", convert.plain(column)) for column in columns]
    if len(set(names)) != len(names):
        raise InputError("two columns have the same label")
    return names


def matrix_events(
    x: sparse.csr_array, y: sparse.csr_array | None = None, labels: Sequence[str] = ()
) -> Iterator[list[Event]]:
    """Yield the rows in batches. A feature is named by its column's number, as in an XC file."""
    limits.check_size("a row of X", np.diff(x.indptr).max(initial=0), limits.MAX_FEATURES, "values")
    if y is not None:
        limits.check_size("a row of Y", np.diff(y.indptr).max(initial=0), limits.MAX_LABELS, "ones")
    for first in range(0, x.shape[0], BATCH):
        events = []
        for row in range(first, min(first + BATCH, x.shape[0])):
            span = slice(x.indptr[row], x.indptr[row + 1])
            names = map(str, x.indices[span].tolist())
            event = Event(features=dict(zip(names, x.data[span].tolist(), strict=True)))
            if y is not None:
                event.labels = [labels[at] for at in y.indices[y.indptr[row] : y.indptr[row + 1]]]
            events.append(event)
        yield events
