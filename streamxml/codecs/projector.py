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

from streamxml.codecs import annotations, convert, debezium, fields, labels, values, vectors
from streamxml.codecs.documents import Documents
from streamxml.codecs.keys import key_id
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
    size, doubts = len(documents.records), list(documents.doubts)
    groups, faults = rows_by_layout(documents, mapping, schema, purpose)
    columns = msgspec.structs.asdict(EventBatch.from_columns(size))
    for layout, rows in groups.items():
        group = _Group(documents, sorted(rows), layout, mapping, schema)
        for name, column in group.columns(purpose).items():
            _scatter(column, group.rows, columns[name])
        faults |= group.faults
        doubts += group.doubts
    for row in documents.tombstones:
        columns["tombstone"][row] = True
        try:
            columns["id"][row] = _deleted_id(documents, row, mapping, schema)
        except InputError as error:
            faults[row] = str(error)
    columns["source"] = [record.source for record in documents.records]

    events = EventBatch(**columns)
    if faults:
        events = events.take([row for row in range(size) if row not in faults])
    return Projection(events, faults, doubts)


def _deleted_id(documents: Documents, row: int, mapping: FieldMapping, schema: Schema) -> Any:
    """Only a deleted row's key columns are sure to be there, so the record's key comes first."""
    id = key_id(documents.records[row], mapping, schema.legacy)
    if id is None and documents.parsed[row] is not None:
        id = convert.to_id(convert.plain(fields.lookup(documents.parsed[row], mapping.id or "id")))
        if id is None:
            raise InputError("the deletion has no key and no id: see --id-field")
    return id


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
        self._missing = values.MISSING.difference(schema.label_words)

    def columns(self, purpose: Purpose) -> dict[str, Column]:
        columns = {
            "id": self._ids(),
            "text": self._texts(),
            "features": self._features(),
            "labels": self._labels(),
            "ts": self._times(),
            "vector": self._vectors(),
        }
        for name in self._layout.optional:
            if name in _OPTIONAL:
                columns[name] = _OPTIONAL[name](self, name)
        if self._layout.labels in (("label",), ("accept",)) and not self._schema.legacy:
            self._apply_answers(columns)
        if None in columns["text"]:
            self._check_feedback(columns, purpose)
            self._doubt_features_alone()
        if None in columns["id"]:
            columns["id"] = self._each(self._default_id, columns["id"], self._records)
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
            tidy = str if self._schema.legacy else annotations.without_decimals
            column = [tidy(cell) if cell else None for cell in column]
        if self._mapping.envelope and not self._mapping.id:
            pairs = zip(column, self._records, strict=True)
            column = [None if record.key else id for id, record in pairs]
        return self._converted(column, _IDS, convert.to_id)

    def _default_id(self, id: str | int | None, record: Record) -> str | int:
        if id is None and record.key:
            id = key_id(record, self._mapping, self._schema.legacy)
        return record.source if id is None else id

    def _texts(self) -> Column:
        paths = self._layout.text
        strict = paths == OWN_TEXT or set(paths) <= set(self._mapping.text)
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
        if self._layout.named_features:
            self._doubt_decimals(paths, columns)
            columns = [[_named_features(paths, row) for row in zip(*columns, strict=True)]]
        elif self._mapping.features:
            columns = [[_as_mapped(features, self._mapping.features) for features in columns[0]]]
        return self._converted(columns[0], _FEATURES, convert.to_features)

    def _labels(self) -> Column:
        paths = self._layout.labels
        columns = [self._label_values(path) for path in paths]
        if self._schema.indicators and paths and paths != ("labels",):
            names = [path if self._schema.table else path.rpartition(".")[2] for path in paths]
            to_labels = partial(annotations.from_indicators, "the labels fields", names)
            return self._spelled(self._each(to_labels, zip(*columns, strict=True)))
        lists = list(map(self._label_lists, paths, columns))
        if len(lists) > 1:
            united = list(map(annotations.union, zip(*lists, strict=True)))
            return self._converted(united, _LABELS, partial(convert.to_labels, paths[0]))
        return lists[0] if lists else self._values(None)

    def _label_values(self, path: str) -> Column:
        if "." not in path or path in self._documents[0]:
            return self._values(path)
        return self._each(partial(annotations.find, path=path), self._documents)

    def _label_lists(self, path: str, column: Column) -> Column:
        if str in map(type, column):
            column = self._each(self._split, column)
        return self._spelled(self._converted(column, _LABELS, partial(annotations.to_labels, path)))

    def _split(self, value: Any) -> Any:
        given, schema = self._mapping.label_separator, self._schema
        if not (given or schema.legacy):
            value = annotations.unpack(value)
        if type(value) is not str:
            return value
        if schema.separator and not (given or schema.legacy):
            labels.check_separator(value, schema.separator)
        names = labels.split(value, given, schema.separator, self._missing)
        return (
            list(map(annotations.without_decimals, names))
            if names and schema.whole_labels
            else names
        )

    def _spelled(self, column: Column) -> Column:
        """Give each label its one spelling. A state of release 0.1.0 keeps those that it has."""
        if self._schema.legacy or annotations.is_canonical(_all_names(column)):
            return column
        return [names and list(map(annotations.canonical, names)) for names in column]

    def _other_labels(self, name: str) -> Column:
        column = self._values(name)
        if not (self._layout.own_names or self._schema.table):
            column = [value if type(value) is list else None for value in column]
        return self._label_lists(name, column)

    def _vectors(self) -> Column:
        column = self._values(self._layout.vector)
        to_vector = partial(vectors.to_vector, length=self._schema.vector_length)
        return self._each(to_vector, column) if self._layout.vector else column

    def _label_vectors(self, name: str) -> Column:
        column = self._values(name if self._mapping.vector else None)
        length = self._schema.vector_length
        return self._each(partial(vectors.to_label_vectors, length=length), column)

    def _labelled_by(self, name: str) -> Column:
        return [value if value == "machine" else None for value in self._values(name)]

    def _apply_answers(self, columns: dict[str, Column]) -> None:
        """In Prodigy, `answer` says whether a person accepted or rejected what was shown."""
        size = len(self.rows)
        for at, document in enumerate(self._documents):
            if (answer := document.get("answer")) not in ("accept", "reject", "ignore"):
                continue
            offered = columns["labels"][at]
            if answer == "reject":
                columns.setdefault("rejected", [None] * size)[at] = offered
            if answer != "accept":
                columns["labels"][at] = [] if offered and answer == "reject" else None
            # A verdict on one label says nothing of the others.
            is_partial = answer == "reject" or self._layout.labels == ("label",)
            columns.setdefault("partial", [False] * size)[at] = is_partial
            self.doubts.append(
                "reading 'answer' as Prodigy's verdict: 'reject' teaches that a label is wrong, "
                "and 'ignore' teaches nothing"
            )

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
            if any(columns[part][at] is not None for part in ("text", "features", "vector")):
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
                self._doubt_null_text(at)
                continue
            names = fields.listed(fields.leaf_paths(self._documents[at]))
            is_change = debezium.is_change(self._documents[at])
            flags = "--envelope" if is_change else "--text-field and --feature-field"
            self.faults.setdefault(
                row,
                f"the record has no text or features{lack}. Its fields are {names}: see {flags}",
            )

    def _doubt_null_text(self, at: int) -> None:
        if self._layout.text not in ((), OWN_TEXT):
            self.doubts.append(
                "a labelled record whose text is null is read as feedback: "
                f"{self._records[at].source} has no {fields.listed(self._layout.text)}. "
                "If its text is in another field, see --text-field"
            )

    def _doubt_decimals(self, paths: tuple[str, ...], columns: list[Column]) -> None:
        for path, column in zip(paths, columns, strict=True):
            is_debezium = self._mapping.envelope or "after." in path
            if is_debezium and any(map(debezium.may_be_decimal, column)):
                self.doubts.append(
                    f"{path!r} is read as a category, but looks like a decimal in base64: set "
                    "Debezium's decimal.handling.mode to double, or have it send schemas"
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
    "labelled_by": _Group._labelled_by,
    "label_vectors": _Group._label_vectors,
}
"""How to read each optional field of an Event, which a record gives under the same name."""


def _all_names(column: Column) -> str:
    return "".join(chain.from_iterable(filter(None, column)))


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


def _as_mapped(features: Any, paths: tuple[str, ...]) -> Any:
    """A question may say `brand` for the feature that was learned from `payload.after.brand`."""
    if type(features) is not dict:
        return features
    full_names = {name: [path for path in paths if path.endswith(f".{name}")] for name in features}
    return {
        full[0] if len(full) == 1 and name not in paths else name: features[name]
        for name, full in full_names.items()
    }
