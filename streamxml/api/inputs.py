"""Python values as events, under the same checks as a record's bytes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import msgspec

from streamxml.api.frames import as_frame, rows_of
from streamxml.codecs import convert, fields, labels, vectors
from streamxml.codecs.documents import Documents, parse
from streamxml.codecs.inference import infer
from streamxml.codecs.projector import project
from streamxml.codecs.schema import Purpose, Schema, layout_of, rows_by_layout
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.codecs.values import shown
from streamxml.errors import InputError, SettingsError
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Parsed, Record
from streamxml.model.settings import MAX_TOP_K

BATCH = 1024
_NEW = Schema()
_CALLER = 6
"""How far up the stack the user's code is from a warning."""


def checked_k(k: int) -> int:
    if not 1 <= k <= MAX_TOP_K:
        raise SettingsError(f"k must be from 1 to {MAX_TOP_K}, not {k}")
    return k


def to_batches(
    items: Any, mapping: FieldMapping = NO_FLAGS, schema: Schema = _NEW, *, to_learn: bool = False
) -> Iterator[EventBatch]:
    """Read a data frame's rows, texts, or mappings with the fields of an event.

    NaN is a missing value. The items before one that is refused are yielded, and then InputError
    is raised.
    """
    if isinstance(items, str | Mapping):
        raise InputError("many events were expected, and this is one: put it in a list")
    if (frame := as_frame(items)) is not None:
        _check_columns(tuple(map(str, frame.columns)), mapping)
        items = rows_of(frame)
    items, done = iter(items), 0
    while records := [Record(0, "", b"", parsed=_fields(item)) for item in islice(items, BATCH)]:
        documents = parse(records)
        if frame is not None or len(mapping.label_fields) > 1:  # Its rows are alike, as a file's.
            schema = infer(schema, documents, mapping, Purpose.EVENTS, is_sample=not done)
        if mapping.vector and not schema.vector_length:
            length = vectors.first_length(_column(documents, mapping.vector))
            schema = msgspec.structs.replace(schema, vector_length=length)
        if to_learn and not mapping.label_separator:
            _warn_of_splitting(documents, mapping, schema)
        events, faults, _ = project(documents, mapping, schema, Purpose.EVENTS)
        events = events.slice(0, min(faults, default=None))
        if not all(is_item := events.has_content()):
            faults = {is_item.index(False): "the event has no text and no features"}
            events = events.slice(0, min(faults))
        if events:
            yield msgspec.structs.replace(events, id=[None] * len(events))
        done += len(events)
        if faults:
            place = f"row {done}: " if frame is not None else ""
            raise InputError(place + faults[min(faults)])


def text_batch(text: str, tenant: str | int | None) -> EventBatch:
    """Return the event that is this text. It has no fields to find, and takes only their checks."""
    return EventBatch.of([Event(text=convert.join_text([convert.plain(text)]), tenant=tenant)])


def _column(documents: Documents, path: str) -> list[Any]:
    return fields.column([row for row in documents.parsed if isinstance(row, dict)], path)


def _check_columns(columns: tuple[str, ...], mapping: FieldMapping) -> None:
    for path in mapping.paths:
        if not fields.present([path], columns):
            raise InputError(f"there is no column {path!r}, only {fields.listed(columns)}")
    layout = layout_of(columns, mapping, _NEW, Purpose.EVENTS)
    if not layout.has_content:
        raise InputError(
            f"none of the columns {fields.listed(columns)} is recognised as text: "
            "choose with text_fields or feature_fields"
        )
    unused = [name for name in columns if name not in layout.paths]
    if unused and set(mapping.paths) <= {mapping.tenant}:
        _warn(
            f"the columns {fields.listed(unused)} are left out: "
            "name those to use with text_fields, feature_fields or labels_field"
        )


def _warn_of_splitting(documents: Documents, mapping: FieldMapping, schema: Schema) -> None:
    """A comma may as well be part of one label's name."""
    cells = []
    for layout, rows in rows_by_layout(documents, mapping, schema, Purpose.EVENTS)[0].items():
        for path in layout.labels:
            cells += fields.column([documents.parsed[row] for row in rows], path)
    marks = {labels.separator_of([cell]) for cell in cells if isinstance(cell, str)}
    for mark in ",", ";":
        if mark in marks and schema.separator in (None, mark):
            _warn(
                f"labels in one string are split at {mark!r}: give them as a list, or pass "
                f"label_separator={mark!r} to confirm that, or 'none' to keep them whole"
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=_CALLER)


def to_batch(items: Iterable[str | Mapping[str, Any]]) -> EventBatch:
    return EventBatch.of(chain.from_iterable(to_batches(items)))


def to_event(item: str | Mapping[str, Any]) -> Event:
    return next(to_batches([item]))[0]


def _fields(item: str | Mapping[str, Any]) -> Parsed:
    try:
        plain = convert.plain({"text": item} if isinstance(item, str) else item)
    except InputError as error:
        return error
    if not isinstance(plain, dict):
        return InputError(f"an event is a text or a mapping, not {shown(item)}")
    return plain
