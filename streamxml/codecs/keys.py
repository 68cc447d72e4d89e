"""A record's key as the id that its producer meant."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from streamxml.codecs import connect, convert, debezium, json
from streamxml.codecs.registry import FRAME_BYTES, is_framed, registry_of
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import Record

INTEGER_BYTES = {"int": 4, "long": 8}
"""As Kafka's serializers write them: signed, with the most significant byte first."""


def key_id(record: Record, mapping: FieldMapping, legacy: bool = False) -> str | int | None:
    """Return the id in the record's key. `legacy` keeps the ids of a state that 0.1.0 began."""
    if not (key := record.key):
        return None
    if mapping.key_format in INTEGER_BYTES:
        if len(key) != INTEGER_BYTES[mapping.key_format]:
            raise InputError(
                f"a key of {len(key):,} bytes is no {mapping.key_format}: see --key-format"
            )
        return int.from_bytes(key, signed=True)
    if mapping.key_format == "json":
        try:
            return _id_of(json.parse_value(key), mapping)
        except InputError as error:
            raise InputError(f"the key is not a JSON id (see --key-format): {error}") from None
    if mapping.key_format == "string":
        return convert.to_id(_as_text(key))
    if legacy and not (mapping.key_format or mapping.envelope or mapping.schema_registry):
        return convert.to_id(_as_text(key[FRAME_BYTES:] if is_framed(key) else key))
    return _guess(key, record, mapping)


def key_tenant(record: Record, mapping: FieldMapping) -> Any:
    """Return the tenant in a key of several fields, such as `{"org": "acme", "id": 7}`."""
    whole = key_id(record, replace(mapping, tenant=None))
    with suppress(InputError):
        if type(value := json.parse_value(str(whole).encode())) is dict:
            return value.get(mapping.tenant)
    return None


def _guess(key: bytes, record: Record, mapping: FieldMapping) -> str | int | None:
    registry = registry_of(mapping)
    if registry and (header := record.header("__key_schema_id")):
        return _id_of(registry.decode(key, header), mapping)
    may_be_long = len(key) == INTEGER_BYTES["long"]
    # A long starts with a zero too, but no schema has the id zero.
    if is_framed(key) and any(key[:FRAME_BYTES]):
        try:
            if registry:
                return _id_of(registry.decode(key), mapping)
            if not may_be_long or is_framed(record.value or b""):
                return _json_or_text(key[FRAME_BYTES:], mapping)
        except InputError as error:
            if not may_be_long:
                raise InputError(f"the key cannot be read (see --key-format): {error}") from None
    if len(key) in INTEGER_BYTES.values() and _as_text(key) == key.hex():
        return int.from_bytes(key, signed=True)
    return _json_or_text(key, mapping)


def _json_or_text(key: bytes, mapping: FieldMapping) -> str | int | None:
    if key.startswith((b'"', b"{")):
        with suppress(InputError):
            return _id_of(json.parse_value(key), mapping)
    return convert.to_id(_as_text(key))


def _as_text(key: bytes) -> str:
    """A binary key is written in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if (text := key.decode()).isprintable():
            return text
    return key.hex()


def _id_of(value: Any, mapping: FieldMapping) -> str | int | None:
    """A key with one field, beside the tenant, is that field. One with more is their JSON."""
    value = convert.plain(value)
    if type(value) is dict and connect.is_wrapped(value):
        value = connect.payload_of(value)
    if type(value) is dict and len(value) > 1:
        value = {name: part for name, part in value.items() if name != mapping.tenant}
    if type(value) is dict and len(value) == 1:
        [(name, value)] = value.items()
        if mapping.envelope and name == "id":
            value = debezium.mongo_id(value)
    if isinstance(value, dict | list):
        value = msgspec.json.encode(value, order="sorted").decode()
    return convert.to_id(value)
