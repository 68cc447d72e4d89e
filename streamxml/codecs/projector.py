"""Make events of parsed records, a column at a time. Nothing is remembered between calls."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import repeat
from operator import sub
from typing import Any, NamedTuple

import msgspec

from streamxml.codecs import annotations, convert, debezium, fields, label_columns, values, vectors
from streamxml.codecs.documents import Documents
from streamxml.codecs.group import FEATURES, IDS, TEXTS, TIMES, Column, Group
from streamxml.codecs.keys import key_id
from streamxml.codecs.schema import OWN_TEXT, Purpose, Schema, rows_by_layout
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.tenants import deleted_tenant, read_tenants
from streamxml.errors import InputError
from streamxml.events.event import EventBatch
from streamxml.events.record import Record

_EPOCH = datetime.fromtimestamp(0, UTC)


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
        group = Group(documents, rows, layout, mapping, schema)
        for name, column in _columns(group, purpose).items():
            if column is not group.absent:
                _scatter(column, group.rows, columns[name])
        faults |= group.faults
        doubts += filter(None, (layout.doubt, *group.doubts))
    for row in documents.tombstones:
        columns["tombstone"][row] = True
        try:
            columns["id"][row] = _deleted_id(documents, row, mapping, schema)
            columns["tenant"][row] = deleted_tenant(documents, row, mapping)
        except InputError as error:
            faults[row] = str(error)
    columns["source"] = [record.source for record in documents.records]

    events = EventBatch(**columns)
    if faults:
        events = events.take([row for row in range(size) if row not in faults])
    return Projection(events, faults, doubts)


def _deleted_id(documents: Documents, row: int, mapping: FieldMapping, schema: Schema) -> Any:
    """Only a deleted row's key columns are sure to be there, so the key is the surer id."""
    before = documents.parsed[row]
    id = convert.to_id(convert.plain(fields.lookup(dict(before or {}), mapping.id or "id")))
    if documents.records[row].key and not (mapping.id and id):
        return key_id(documents.records[row], mapping, schema.legacy)
    if id is None and before is not None:
        raise InputError("the deletion has no key and no id: see --id-field")
    return id


def _scatter(column: Column, rows: Sequence[int], into: Column) -> None:
    if len(rows) == len(into):
        into[:] = column
    else:
        for row, value in zip(rows, column, strict=True):
            into[row] = value


def _columns(group: Group, purpose: Purpose) -> dict[str, Column]:
    columns = {
        "id": _ids(group),
        "text": _texts(group),
        "features": _features(group),
        "labels": label_columns.read_labels(group),
        "ts": _times(group),
        "vector": _vectors(group),
        "tenant": read_tenants(group),
    }
    for name in group.layout.optional:
        if name in _OPTIONAL:
            columns[name] = _OPTIONAL[name](group, name)
    if group.layout.labels in (("label",), ("accept",)) and not group.schema.legacy:
        label_columns.apply_answers(group, columns)
    if None in columns["text"] and None in columns["features"]:
        _check_feedback(group, columns, purpose)
    _doubt_features_alone(group)
    if None in columns["id"]:
        parts = columns["id"], columns["tenant"], group.records
        columns["id"] = group.each(partial(_default_id, group), *parts)
    if None in columns["ts"]:
        pairs = zip(columns["ts"], group.records, strict=True)
        columns["ts"] = [record.timestamp if ts is None else ts for ts, record in pairs]
    return columns


def _ids(group: Group) -> Column:
    column = group.values(group.layout.id)
    if group.schema.table:
        tidy = str if group.schema.legacy else annotations.without_decimals
        column = [tidy(cell) if cell else None for cell in column]
    if group.mapping.envelope and not group.mapping.id:
        pairs = zip(column, group.records, strict=True)
        column = [None if record.key else id for id, record in pairs]
    return group.converted(column, IDS, convert.to_id)


def _default_id(
    group: Group, id: str | int | None, tenant: str | int | None, record: Record
) -> str | int:
    if id is None and record.key:
        id = key_id(record, group.mapping, group.schema.legacy)
        if tenant is not None and str(id) == str(tenant):  # The key only chooses the partition.
            id = None
    return record.source if id is None else id


def _texts(group: Group) -> Column:
    paths = group.layout.text
    strict = paths == OWN_TEXT or set(paths) <= set(group.mapping.text)
    parts = []
    for path in paths:
        to_text = partial(convert.to_text, path, strict=strict)
        parts.append(group.converted(group.values(path), TEXTS, to_text))
    if len(parts) > 1:
        return group.each(convert.join_text, zip(*parts, strict=True))
    return parts[0] if parts else group.values(None)


def _features(group: Group) -> Column:
    paths = group.layout.features
    if not paths:
        return group.values(None)
    columns = [group.values(path) for path in paths]
    if group.schema.table:
        decimal = group.mapping.decimal or group.schema.decimal or group.schema.likely_decimal
        parse = partial(values.parse_cell, decimal=decimal)
        columns = [group.each(parse, [cell or "" for cell in column]) for column in columns]
    if group.layout.named_features:
        _doubt_decimals(group, paths, columns)
        columns = [[_named_features(paths, row) for row in zip(*columns, strict=True)]]
    elif group.mapping.features:
        columns = [[_as_mapped(features, group.mapping.features) for features in columns[0]]]
    return group.converted(columns[0], FEATURES, convert.to_features)


def _vectors(group: Group) -> Column:
    column = group.values(group.layout.vector)
    to_vector = partial(vectors.to_vector, length=group.schema.vector_length)
    return group.each(to_vector, column) if group.layout.vector else column


def _label_vectors(group: Group, name: str) -> Column:
    column = group.values(name if group.mapping.vector else None)
    length = group.schema.vector_length
    return group.each(partial(vectors.to_label_vectors, length=length), column)


def _labelled_by(group: Group, name: str) -> Column:
    return [value if value == "machine" else None for value in group.values(name)]


def _partial(group: Group, name: str) -> Column:
    to_flag = partial(convert.to_partial, strict=group.layout.own_names)
    return group.each(to_flag, group.values(name))


def _times(group: Group) -> Column:
    column = group.values(group.layout.time)
    if column is group.absent:
        return column
    if group.schema.table:
        return group.each(partial(_time_in_cell, group), column)
    if group.mapping.time and _is_in_change(group, group.mapping.time):
        column = list(map(debezium.as_date, column))
    to_time = partial(convert.to_time, date_order=group.mapping.date_order)
    times = group.converted(column, TIMES, to_time)
    try:
        return list(map(timedelta.total_seconds, map(sub, times, repeat(_EPOCH))))
    except TypeError:  # Not all are dates with a zone.
        return [values.datetime_seconds(x) if type(x) is datetime else x for x in times]


def _time_in_cell(group: Group, cell: str | None) -> float | None:
    if cell is None or cell in values.MISSING:
        return None
    if group.schema.day_numbers and (seconds := values.spreadsheet_seconds(cell)):
        return seconds
    try:
        return values.parse_time(cell, group.mapping.date_order or group.schema.date_order)
    except InputError as error:
        if group.mapping.time:
            raise
        # Nobody asked for this column, so it is no reason to refuse the row.
        group.doubts.append(f"leaving out times that cannot be read: {error}")
        return None


def _check_feedback(group: Group, columns: dict[str, Column], purpose: Purpose) -> None:
    """A record without content must have labels, and an id to join them by."""
    are_whole = None not in columns["labels"] and None not in columns["id"]
    if are_whole and not group.layout.text and purpose is not Purpose.QUESTIONS:
        return
    columns["labels"] = list(columns["labels"])
    for at, row in enumerate(group.rows):
        if any(columns[part][at] is not None for part in ("text", "features", "vector")):
            continue
        if columns["labels"][at] is None and "rejected" in columns and columns["rejected"][at]:
            columns["labels"][at] = []
            columns.setdefault("partial", [False] * len(group.rows))[at] = True
        if purpose is Purpose.QUESTIONS:
            lack = " to predict from"
        elif columns["labels"][at] is None:
            lack = ", and no labels"
        elif columns["id"][at] is None and not group.records[at].key:
            lack = ", and no id to join its labels by"
        else:
            _doubt_null_text(group, at)
            continue
        names = fields.listed(fields.leaf_paths(group.documents[at]))
        is_change = debezium.is_change(group.documents[at])
        flags = "--envelope" if is_change else "--text-field and --feature-field"
        group.faults.setdefault(
            row,
            f"the record has no text or features{lack}. Its fields are {names}: see {flags}",
        )


def _doubt_null_text(group: Group, at: int) -> None:
    if group.layout.text not in ((), OWN_TEXT):
        group.doubts.append(
            "a labelled record whose text is null is read as feedback: "
            f"{group.records[at].source} has no {fields.listed(group.layout.text)}. "
            "If its text is in another field, see --text-field"
        )


def _is_in_change(group: Group, path: str) -> bool:
    """Whether a path leads to a column of a row that Debezium wrote."""
    return bool(group.mapping.envelope) or "after." in path


def _doubt_decimals(group: Group, paths: tuple[str, ...], columns: list[Column]) -> None:
    for path, column in zip(paths, columns, strict=True):
        if _is_in_change(group, path) and any(map(debezium.may_be_decimal, column)):
            group.doubts.append(
                f"{path!r} is read as a category, but looks like a decimal in base64: set "
                "Debezium's decimal.handling.mode to double, or have it send schemas"
            )


def _doubt_features_alone(group: Group) -> None:
    layout = group.layout
    is_labelled = layout.labels or "labels" in group.documents[0]
    if group.mapping.text and layout.features and not layout.text and is_labelled:
        group.doubts.append(
            f"a labelled record with features and no text is read as an item: "
            f"{group.records[0].source} has {fields.listed(layout.features)}. "
            "If it is feedback, leave that out or send it to a --feedback-topic"
        )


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


_OPTIONAL: dict[str, Callable[[Group, str], Column]] = {
    "rejected": label_columns.read_list,
    "known": label_columns.read_list,
    "allow": label_columns.read_list,
    "deny": label_columns.read_list,
    "partial": _partial,
    "labelled_by": _labelled_by,
    "label_vectors": _label_vectors,
}
"""How to read each optional field of an Event, which a record gives under the same name."""
