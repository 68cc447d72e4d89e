"""Debezium's change events: the row after the change, or its deletion."""

import base64
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from streamxml.codecs import connect, fields, json
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.values import scaled_decimal, shown
from streamxml.errors import InputError

_UNAVAILABLE = "__debezium_unavailable_value"
"""Postgres leaves a large (TOAST) value out of an update that did not change it."""
_PLACEHOLDERS = (
    *(_UNAVAILABLE, _UNAVAILABLE.encode(), base64.b64encode(_UNAVAILABLE.encode()).decode()),
    *([_UNAVAILABLE], list(_UNAVAILABLE.encode()), {_UNAVAILABLE: _UNAVAILABLE}),
)
_PADDED_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,5}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=")
_DAYS = range(-100_000, 100_000)
"""As dates, from 1696 to 2243. As seconds, these would all be within two days of 1970."""
_MONGO_TYPES = {
    "$oid": str,
    "$date": lambda date: date,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": float,
}


class Ignored(InputError):
    """A record that is in order, but holds no event. Its message is a warning."""


class Deletion(dict[str, Any]):
    """What is known of a deleted row, for its id."""


def is_change(names: Collection[str]) -> bool:
    return "op" in names and ("after" in names or "before" in names or "source" in names)


def row_of(change: dict[str, Any], mapping: FieldMapping, doubts: list[str]) -> dict[str, Any]:
    """Return the row in a change event. Any other record, such as feedback, stays as it is."""
    if change.get("__deleted") in (True, "true"):  # From the ExtractNewRecordState transform.
        return Deletion(change)
    if not is_change(change):
        if list(change) == ["ts_ms"]:
            raise Ignored("passing over Debezium's heartbeats")
        return change
    before = _row(change.get("before")) or {}
    if change["op"] == "d":
        return Deletion(before)
    if change["op"] not in ("r", "c", "u"):
        raise Ignored(f"passing over changes that are not to a row: the op {shown(change['op'])}")
    if (row := _row(change.get("after"))) is None:
        raise InputError("the change has no 'after': have Debezium capture whole documents")
    unavailable = [name for name, value in row.items() if value in _PLACEHOLDERS]
    for name in unavailable:
        row[name] = None if before.get(name) in _PLACEHOLDERS else before.get(name)
    lost = [name for name in unavailable if row[name] is None]
    return _without_content(row, lost, mapping, doubts) if lost else row


def _without_content(
    row: dict[str, Any], lost: list[str], mapping: FieldMapping, doubts: list[str]
) -> dict[str, Any]:
    """Part of an item must not pass for all of it, so if any is `lost` only the labels count."""
    paths = (*mapping.text, *mapping.features) or (*fields.TEXT_NAMES, "features")
    if not fields.present(paths, lost):
        return row
    doubt = (
        f"reading only the labels of updates that lack a large value: {fields.listed(lost)}. "
        "To see their other edits, set the table's REPLICA IDENTITY to FULL"
    )
    label_paths = mapping.label_fields or fields.matching(row, fields.LABEL_NAMES)
    if all(fields.lookup(row, path) is None for path in label_paths):
        raise Ignored(doubt)
    doubts.append(doubt)
    return {name: value for name, value in row.items() if not fields.present(paths, [name])}


def _row(value: Any) -> dict[str, Any] | None:
    if type(value) is str:  # MongoDB's connector sends a document as a string of extended JSON.
        value = _from_mongo(json.parse(value.encode()))
        if "_id" in value:
            value["id"] = value["_id"]
    if type(value) is not dict:
        return None
    return {name: _variable_decimal(item) for name, item in value.items()}


def _variable_decimal(value: Any) -> Any:
    """A NUMERIC column without a scale carries one beside each value."""
    if type(value) is dict and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
        digits = value["value"]
        with suppress(ValueError, TypeError):
            unscaled = digits if type(digits) is bytes else base64.b64decode(digits, validate=True)
            return scaled_decimal(unscaled, value["scale"])
    return value


def _from_mongo(value: Any) -> Any:
    if type(value) is list:
        return list(map(_from_mongo, value))
    if type(value) is not dict:
        return value
    if len(value) == 1 and (kind := next(iter(value))) in _MONGO_TYPES:
        with suppress(ValueError, TypeError):
            return _MONGO_TYPES[kind](_from_mongo(value[kind]))
    return {name: _from_mongo(item) for name, item in value.items()}


def mongo_id(value: Any) -> Any:
    """MongoDB's connector writes a document's `_id` in the key as a string of extended JSON."""
    if type(value) is str and value.startswith(("{", '"')):
        with suppress(InputError):
            return _from_mongo(json.parse_value(value.encode()))
    return value


def may_be_decimal(value: Any) -> bool:
    """Whether a value looks like a decimal in Debezium's default form, which needs its schema."""
    return type(value) is str and bool(_PADDED_BASE64.fullmatch(value))


def as_date(time: Any) -> Any:
    """A DATE column is a bare count of days in Protobuf, and in JSON without a schema."""
    return connect.to_moment(time, connect.DATE) if type(time) is int and time in _DAYS else time
