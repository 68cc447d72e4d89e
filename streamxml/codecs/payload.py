"""Parse a record's bytes into a JSON object, or say what they are instead."""

import codecs
from typing import Any

import msgspec

from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits

FRAME_BYTES = 5
"""Schema Registry's framing: a zero, then the schema's id in four bytes."""
AVRO_CONTAINER = b"Obj\x01"
_TOO_DEEP = f"the record is nested deeper than the limit of {limits.MAX_NESTING}"


class Unreadable(bytes):
    """Part of a file that could not be made into a record. The decoder refuses it for `reason`."""

    reason: str

    def __new__(cls, value: bytes, reason: str) -> "Unreadable":
        self = super().__new__(cls, value)
        self.reason = reason
        return self


class Converted(bytes):
    """A record made from another format. Its names say nothing of the stream that may follow."""


def is_framed(value: bytes) -> bool:
    return len(value) >= FRAME_BYTES and value[0] == 0


def parse_object(value: bytes) -> dict[str, Any]:
    if isinstance(value, Unreadable):
        raise InputError(value.reason)
    limits.check_size("the record", len(value), limits.MAX_RECORD_BYTES, "bytes")
    if not is_framed(value):
        return _parse(value.removeprefix(codecs.BOM_UTF8))
    try:
        return _parse(value[FRAME_BYTES:])
    except InputError as error:
        schema = int.from_bytes(value[1:FRAME_BYTES], "big")
        raise InputError(
            f"the record has Schema Registry framing with schema id {schema}, but its body is not "
            f"a JSON event (Avro and Protobuf are not read): {error}"
        ) from None


def _parse(value: bytes) -> dict[str, Any]:
    try:
        record = msgspec.json.decode(value)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(_diagnose(value, error)) from None
    if not isinstance(record, dict):
        raise InputError(f"an event is a JSON object, not {shown(record)}")
    if value.count(b"{") + value.count(b"[") > limits.MAX_NESTING and _too_deep(record):
        raise InputError(_TOO_DEEP)
    return record


def _diagnose(value: bytes, error: Exception) -> str:
    if not value.strip():
        return "the record is empty"
    if value.startswith(AVRO_CONTAINER):
        return "the record is Avro, not JSON"
    try:
        value.decode()
    except UnicodeDecodeError as invalid:
        return f"the record is not valid UTF-8 (byte {invalid.start})"
    return f"the record is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"


def _too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(limits.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
