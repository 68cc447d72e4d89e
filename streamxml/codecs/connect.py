"""Kafka Connect's logical types, and its JSON, in which `payload` is typed by `schema`.

A decimal is always a number. A count of days or of parts of a second is a date only in the field
of the event's time: as a feature it stays the count, which is all that a record without a schema
can give.
"""

import base64
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from streamxml.codecs import fields
from streamxml.codecs.values import scaled_decimal
from streamxml.errors import InputError

DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
DATE = "io.debezium.time.Date"

_TIME_OF_DAY = "org.apache.kafka.connect.data.Time"
_EPOCH = datetime.fromtimestamp(0, UTC)
_NANOSECONDS = {
    DATE: 86_400 * 10**9,
    "io.debezium.time.Timestamp": 10**6,
    "io.debezium.time.MicroTimestamp": 10**3,
    "io.debezium.time.NanoTimestamp": 1,
    "org.apache.kafka.connect.data.Date": 86_400 * 10**9,
    "org.apache.kafka.connect.data.Timestamp": 10**6,
}
"""In the unit of each type that counts from the epoch."""


def is_time_field(name: str, time_path: str | None) -> bool:
    """Whether a field of this name ends the path to the event's time."""
    return fields.fold(name) == fields.fold((time_path or "ts").rpartition(".")[2])


def is_temporal(type_name: str) -> bool:
    """Times of day, years and durations are too, though they give no date."""
    return type_name in (*_NANOSECONDS, _TIME_OF_DAY) or type_name.startswith("io.debezium.time.")


def to_moment(count: int, type_name: str) -> datetime:
    """Return the time that a count stands for in one of the temporal types."""
    if type_name not in _NANOSECONDS:
        raise InputError(f"the time is an {type_name}, which has no date: see --time-field")
    try:
        return _EPOCH + timedelta(microseconds=count * _NANOSECONDS[type_name] // 1000)
    except OverflowError:
        raise InputError(f"the time {count} is out of range for an {type_name}") from None


def is_wrapped(names: Collection[str]) -> bool:
    return len(names) == 2 and "schema" in names and "payload" in names


def payload_of(wrapper: dict[str, Any], time_path: str | None = None) -> Any:
    """Return the payload, with its decimals as numbers and its time as a date."""
    try:
        return _typed(wrapper["payload"], wrapper.get("schema"), time_path)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the payload does not fit its Connect schema: {error!r}") from None


def _typed(value: Any, schema: Any, time_path: str | None) -> Any:
    if value is None or type(schema) is not dict:
        return value
    type_name = schema.get("name") or ""
    if type_name == DECIMAL and type(value) is str:
        return scaled_decimal(base64.b64decode(value), int(schema["parameters"]["scale"]))
    if type_name == VARIABLE_DECIMAL:
        return scaled_decimal(base64.b64decode(value["value"]), value["scale"])
    if type(value) is int and is_temporal(type_name):
        is_time = is_time_field(schema.get("field", ""), time_path)
        return to_moment(value, type_name) if is_time else value
    if type(value) is list:
        return [_typed(item, schema.get("items"), time_path) for item in value]
    if type(value) is dict:
        types = {field["field"]: field for field in schema.get("fields") or ()}
        return {name: _typed(item, types.get(name), time_path) for name, item in value.items()}
    return value
