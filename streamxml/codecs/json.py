"""The JSON codec: parse a record's bytes into a mapping, or say what they are instead."""

import codecs
import re
from typing import Any

import msgspec

from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits

AVRO_CONTAINER = b"Obj\x01"
_TOO_DEEP = f"the record is nested deeper than the limit of {limits.MAX_NESTING}"
_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)
_decode = msgspec.json.Decoder().decode


def parse(value: bytes) -> dict[str, Any]:
    try:
        fields = _decode(value)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if value.startswith(codecs.BOM_UTF8):
            return parse(value.lstrip(codecs.BOM_UTF8))
        raise InputError(_diagnose(value, error)) from None
    if type(fields) is not dict:
        raise InputError(f"an event is a JSON object, not {shown(fields)}")
    if value.count(b"{") + value.count(b"[") > limits.MAX_NESTING:
        check_nesting(fields)
    return fields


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


def check_nesting(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(limits.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise InputError(_TOO_DEEP)
