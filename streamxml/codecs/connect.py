"""Kafka Connect's JSON, in which `payload` holds the value and `schema` its types."""

import base64
from collections.abc import Collection
from typing import Any

from streamxml.codecs.values import scaled_decimal
from streamxml.errors import InputError

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DAYS = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")


def is_wrapped(names: Collection[str]) -> bool:
    return len(names) == 2 and "schema" in names and "payload" in names


def payload_of(wrapper: dict[str, Any]) -> Any:
    """Return the payload, with decimals as numbers and dates as seconds since the epoch."""
    try:
        return _typed(wrapper["payload"], wrapper.get("schema"))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the payload does not fit its Connect schema: {error!r}") from None


def _typed(value: Any, schema: Any) -> Any:
    if value is None or type(schema) is not dict:
        return value
    if schema.get("name") == _DECIMAL and type(value) is str:
        return scaled_decimal(base64.b64decode(value), int(schema["parameters"]["scale"]))
    if schema.get("name") in _DAYS:
        return value * 86_400
    if type(value) is list:
        return [_typed(item, schema.get("items")) for item in value]
    if type(value) is dict:
        types = {field["field"]: field for field in schema.get("fields") or ()}
        return {name: _typed(item, types.get(name)) for name, item in value.items()}
    return value
