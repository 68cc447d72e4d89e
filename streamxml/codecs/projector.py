"""Make events of parsed records, a column at a time. Nothing is remembered between calls.

A column that is already as an Event has it passes one check by msgspec. Any other is converted
value by value, which also finds the records to refuse.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from streamxml.codecs import convert, fields, labels, values
from streamxml.codecs.documents import Documents, key_id
from streamxml.codecs.schema import OWN_TEXT, Layout, Purpose, Schema, rows_by_layout
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.events.event import EventBatch
from streamxml.events.record import Record

_Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Seconds = Annotated[float, Meta(gt=-values.LAST_EPOCH_SECOND, lt=values.LAST_EPOCH_SECOND)]
_IDS = list[_Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None]
_TEXTS = list[Annotated[str, Meta(max_length=limits.MAX_TEXT_CHARS)] | None]
_FEATURES = list[Annotated[dict[_Name, _Finite], Meta(max_length=limits.MAX_FEATURES)] | None]
_LABELS = list[Annotated[list[_Name], Meta(max_length=limits.MAX_LABELS)] | None]
_TIMES = list[_Seconds | datetime | None]

Column = list[Any]


class Projection(NamedTuple):
    events: EventBatch
    """One for each record that is not refused."""
    faults: dict[int, str]
    """The reason for each refused row."""
    doubts: list[str]
    """Warnings of records that were read, but perhaps not as meant."""


def project(
    documents: Documents, mapping: FieldMapping, schema: Schema, purpose: Purpose
) -> Projection:
    size, doubts = len(documents.records), []
    groups, faults = rows_by_layout(documents, mapping, schema, purpose)
    columns = msgspec.structs.asdict(EventBatch.from_columns(size))
    for layout, rows in groups.items():
        group = _Group(documents, sorted(rows), layout, mapping, schema)
        for name, column in group.columns(purpose).items():
            _scatter(column, group.rows, columns[name])
        faults |= group.faults
        doubts += group.doubts
    for row in documents.tombstones:
        key = documents.records[row].key
        columns["id"][row], columns["tombstone"][row] = key_id(key) if key else None, True
    columns["source"] = [record.source for record in documents.records]

    events = EventBatch(**columns)
    if faults:
        events = events.take([row for row in range(size) if row not in faults])
    return Projection(events, faults, doubts)


def _scatter(column: Column, rows: Sequence[int], into: Column) -> None:
    if len(rows) == len(into):
        into[:] = column
    else:
        for row, value in zip(rows, column, strict=True):
            into[row] = value


class _Group:
    """The records of a batch that have one layout."""

    def __init__(
        self,
        documents: Documents,
        rows: list[int],
        layout: Layout,
        mapping: FieldMapping,
        schema: Schema,
    ) -> None:
        self.rows = rows
        self.faults: dict[int, str] = {}
        self.doubts: list[str] = []
        self._records = [documents.records[row] for row in rows]
        self._documents = [documents.parsed[row] for row in rows]
        self._layout, self._mapping, self._schema = layout, mapping, schema

    def columns(self, purpose: Purpose) -> dict[str, Column]:
        layout = self._layout
        columns = {
            "id": self._ids(),
            "text": self._texts(),
            "features": self._features(),
            "labels": self._labels(layout.labels),
            "ts": self._times(),
        }
        for name in layout.optional:
            if name in _OPTIONAL:
                columns[name] = _OPTIONAL[name](self, name)
        if None in columns["text"]:
            self._check_feedback(columns, purpose)
            self._doubt_features_alone()
        if None in columns["id"]:
            columns["id"] = self._each(_default_id, columns["id"], self._records)
        if None in columns["ts"]:
            pairs = zip(columns["ts"], self._records, strict=True)
            columns["ts"] = [record.timestamp if ts is None else ts for ts, record in pairs]
        return columns

    def _values(self, path: str | None) -> Column:
        if path is None:
            return [None] * len(self.rows)
        column = fields.column(self._documents, path)
        return self._each(_tidy_cell, column) if self._schema.table else column

    def _each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Column:
        """Apply a function to each row. A row that it refuses keeps its first reason."""
        results = []
        for row, arguments in zip(self.rows, zip(*columns, strict=True), strict=True):
            try:
                results.append(function(*arguments))
            except InputError as error:
                self.faults.setdefault(row, str(error))
                results.append(None)
        return results

    def _converted(self, column: Column, ready: Any, function: Callable[[Any], Any]) -> Column:
        """Return the column if it has the type `ready`, and else convert each value."""
        try:
            checked: Column = msgspec.convert(column, ready)
            if ready not in (_LABELS, _FEATURES) or "\0" not in _all_names(checked):
                return checked
        except msgspec.ValidationError:
            pass
        return self._each(function, map(convert.plain, column))

    def _ids(self) -> Column:
        column = self._values(self._layout.id)
        if self._schema.table:
            column = [cell or None for cell in column]
        return self._converted(column, _IDS, convert.to_id)

    def _texts(self) -> Column:
        paths = self._layout.text
        strict = self._layout.named_content or paths == OWN_TEXT
        parts = []
        for path in paths:
            to_text = partial(convert.to_text, path, strict=strict)
            parts.append(self._converted(self._values(path), _TEXTS, to_text))
        if len(parts) > 1:
            return self._each(convert.join_text, zip(*parts, strict=True))
        return parts[0] if parts else self._values(None)

    def _features(self) -> Column:
        paths = self._layout.features
        if not paths:
            return self._values(None)
        columns = [self._values(path) for path in paths]
        if self._schema.table:
            decimal = self._mapping.decimal or self._schema.decimal or self._schema.likely_decimal
            parse = partial(values.parse_cell, decimal=decimal)
            columns = [self._each(parse, [cell or "" for cell in column]) for column in columns]
        if self._layout.named_content:
            columns = [[_named_features(paths, row) for row in zip(*columns, strict=True)]]
        return self._converted(columns[0], _FEATURES, convert.to_features)

    def _labels(self, path: str | None) -> Column:
        return self._label_lists(path or "labels", self._values(path))

    def _label_lists(self, path: str, column: Column) -> Column:
        if str in map(type, column):
            column = self._each(self._split, column)
        return self._converted(column, _LABELS, partial(convert.to_labels, path))

    def _split(self, value: Any) -> Any:
        if type(value) is not str:
            return value
        given, inferred = self._mapping.label_separator, self._schema.separator
        if inferred and not (given or self._schema.legacy):
            labels.check_separator(value, inferred)
        return labels.split(value, given, inferred)

    def _other_labels(self, name: str) -> Column:
        column = self._values(name)
        if not (self._layout.own_names or self._schema.table):
            column = [value if type(value) is list else None for value in column]
        return self._label_lists(name, column)

    def _partial(self, name: str) -> Column:
        to_flag = partial(convert.to_partial, strict=self._layout.own_names)
        return self._each(to_flag, self._values(name))

    def _times(self) -> Column:
        column = self._values(self._layout.time)
        if self._schema.table and self._layout.time:
            return self._each(self._time_in_cell, column)
        to_time = partial(convert.to_time, date_order=self._mapping.date_order)
        times = self._converted(column, _TIMES, to_time)
        return [values.datetime_seconds(x) if type(x) is datetime else x for x in times]

    def _time_in_cell(self, cell: str | None) -> float | None:
        if cell is None or cell in values.MISSING:
            return None
        if self._schema.day_numbers and (seconds := values.spreadsheet_seconds(cell)):
            return seconds
        try:
            return values.parse_time(cell, self._mapping.date_order or self._schema.date_order)
        except InputError as error:
            if self._mapping.time:
                raise
            # Nobody asked for this column, so it is no reason to refuse the row.
            self.doubts.append(f"leaving out times that cannot be read: {error}")
            return None

    def _check_feedback(self, columns: dict[str, Column], purpose: Purpose) -> None:
        """A record without content must have labels, and an id to join them by."""
        for at, row in enumerate(self.rows):
            if columns["text"][at] is not None or columns["features"][at] is not None:
                continue
            if columns["labels"][at] is None and "rejected" in columns and columns["rejected"][at]:
                columns["labels"][at] = []
                columns.setdefault("partial", [False] * len(self.rows))[at] = True
            if purpose is Purpose.QUESTIONS:
                lack = " to predict from"
            elif columns["labels"][at] is None:
                lack = ", and no labels"
            elif columns["id"][at] is None and not self._records[at].key:
                lack = ", and no id to join its labels by"
            else:
                continue
            names = fields.listed(fields.leaf_paths(self._documents[at]))
            self.faults.setdefault(
                row,
                f"the record has no text or features{lack}. Its fields are {names}: "
                "see --text-field and --feature-field",
            )

    def _doubt_features_alone(self) -> None:
        layout = self._layout
        is_labelled = layout.labels or "labels" in self._documents[0]
        if self._mapping.text and layout.features and not layout.text and is_labelled:
            self.doubts.append(
                f"a labelled record with features and no text is read as an item: "
                f"{self._records[0].source} has {fields.listed(layout.features)}. "
                "If it is feedback, leave that out or send it to a --feedback-topic"
            )


_OPTIONAL: dict[str, Callable[[_Group, str], Column]] = {
    "rejected": _Group._other_labels,
    "known": _Group._other_labels,
    "allow": _Group._other_labels,
    "deny": _Group._other_labels,
    "partial": _Group._partial,
}
"""How to read each optional field of an Event, which a record gives under the same name."""


def _all_names(column: Column) -> str:
    return "".join(chain.from_iterable(filter(None, column)))


def _default_id(id: str | int | None, record: Record) -> str | int | None:
    if id is not None:
        return id
    return convert.to_id(key_id(record.key)) if record.key else record.source


def _tidy_cell(cell: str | None) -> str | None:
    if cell and not cell.isascii():
        convert.encodable(cell, "the row is not valid UTF-8: set --encoding")
    return cell and cell.strip().replace("\r\n", "\n")


def _named_features(paths: tuple[str, ...], row: tuple[Any, ...]) -> dict[str, Any] | None:
    """Each feature is named by its path, but those under `features` keep their own names."""
    found = {path: value for path, value in zip(paths, row, strict=True) if value is not None}
    if isinstance(found.get("features"), dict):
        return dict(found.pop("features"), **found)
    return found or None
