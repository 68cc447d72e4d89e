"""Python values as events, under the same checks as a record's bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from streamxml.codecs import convert
from streamxml.codecs.decoder import Decoder
from streamxml.codecs.values import LabelSplitter
from streamxml.errors import InputError, SettingsError
from streamxml.events import limits
from streamxml.events.event import Event, EventBatch
from streamxml.model.settings import MAX_TOP_K

BATCH = 1024


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def checked_k(k: int) -> int:
    if not 1 <= k <= MAX_TOP_K:
        raise SettingsError(f"k must be from 1 to {MAX_TOP_K}, not {k}")
    return k


def to_event(record: str | Mapping[str, Any]) -> Event:
    """Read text, or a mapping with the fields of an event. NaN is a missing value."""
    try:
        value = _encode({"text": record} if isinstance(record, str) else record)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"the event cannot be read: {error}") from None
    event = Decoder().decode(value)
    if not event.has_content:
        raise InputError("the event has no text and no features")
    event.id = None
    return event


def to_batch(records: Iterable[str | Mapping[str, Any]]) -> EventBatch:
    return EventBatch.of(map(to_event, records))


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
    splitter = LabelSplitter(None)
    names = [
        name
        for column in np.asarray(columns, object).tolist()
        for name in convert.to_labels("labels", [np.asarray(column).item()], splitter) or ()
    ]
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
