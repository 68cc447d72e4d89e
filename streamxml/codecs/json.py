"""The JSON codec: parse a record's bytes into a mapping, or say what they are instead."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits

AVRO_CONTAINER = b"Obj\x01"
_TOO_DEEP = f"the record is nested deeper than the limit of {limits.MAX_NESTING}"
_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)
_ONLY_OPEN = bytes.maketrans(b"{", b"["), bytes(set(range(1, 256)) - set(b"[{"))
"""Translates JSON to its opening brackets. It keeps the NUL that parts one value from the next."""
_MANY_OPEN = b"[" * (limits.MAX_NESTING + 1)
_decode = msgspec.json.Decoder().decode
_decode_object = msgspec.json.Decoder(dict).decode


def parse_all(values: Sequence[Any]) -> list[Any] | None:
    """Return the fields of every value, or None if any may need `parse` to say what is wrong."""
    try:
        joined = b"\0".join(values)
        if len(joined) > limits.MAX_RECORD_BYTES or _MANY_OPEN in joined.translate(*_ONLY_OPEN):
            return None
        return list(map(_decode_object, values))
    except (TypeError, msgspec.DecodeError, UnicodeDecodeError):  # The first is for a tombstone.
        return None


def parse(value: bytes) -> dict[str, Any]:
    fields = parse_value(value)
    if type(fields) is not dict:
        raise InputError(f"an event is a JSON object, not {shown(fields)}")
    return fields


def parse_value(value: bytes) -> Any:
    try:
        parsed = _decode(value)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if value.startswith(codecs.BOM_UTF8):
            return parse_value(value.lstrip(codecs.BOM_UTF8))
        raise InputError(_diagnose(value, error)) from None
    if value.count(b"{") + value.count(b"[") > limits.MAX_NESTING:
        check_nesting(parsed)
    return parsed


def _diagnose(value: bytes, error: Exception) -> str:
    if not value.strip():
        return "the record is empty"
    if value.startswith(AVRO_CONTAINER):
        return "the record is Avro, not JSON"
    try:
        value.decode()
    except UnicodeDecodeError as invalid:
        return f"the record is not valid UTF-8 (byte {invalid.start})"
    if half := _LONE_SURROGATE.search(value):
        return f"the record holds {half[0].decode()}, which is half of a surrogate pair"
    return f"the record is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"


def check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise InputError(_TOO_DEEP)
