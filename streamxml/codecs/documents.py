"""Parse a batch of records into mappings, each with the codec that it calls for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from streamxml.codecs import json
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.events.record import Parsed, Record

FRAME_BYTES = 5
"""Schema Registry's framing: a zero, then the schema's id in four bytes."""


class Documents:
    """Parsed records, grouped by their field names so that each group is read as columns.

    `parsed` has None for a record without a value.
    """

    def __init__(self, records: Sequence[Record], parsed: Sequence[Parsed | None]) -> None:
        self.records = records
        self.parsed: Sequence[Any] = parsed
        self.rows_by_names: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.tombstones: list[int] = []
        self.faults: dict[int, str] = {}
        for row, document in enumerate(parsed):
            if type(document) is dict:
                self.rows_by_names[tuple(document)].append(row)
            elif document is None:
                self.tombstones.append(row)
            else:
                self.faults[row] = str(document)

    def halves(self) -> tuple["Documents", "Documents"]:
        middle = len(self.records) // 2
        return (
            Documents(self.records[:middle], self.parsed[:middle]),
            Documents(self.records[middle:], self.parsed[middle:]),
        )


def parse(records: Sequence[Record]) -> Documents:
    return Documents(records, list(map(_parse, records)))


def _parse(record: Record) -> Parsed | None:
    value = record.value
    if record.parsed is not None or value is None:
        return record.parsed
    try:
        if len(value) > limits.MAX_RECORD_BYTES:
            limits.check_size("the record", len(value), limits.MAX_RECORD_BYTES, "bytes")
        if is_framed(value):
            return _parse_framed(value)
        return json.parse(value)
    except InputError as error:
        return error.with_traceback(None)


def is_framed(value: bytes) -> bool:
    return len(value) >= FRAME_BYTES and value[0] == 0


def _parse_framed(value: bytes) -> dict[str, Any]:
    try:
        return json.parse(value[FRAME_BYTES:])
    except InputError as error:
        schema = int.from_bytes(value[1:FRAME_BYTES], "big")
        raise InputError(
            f"the record has Schema Registry framing with schema id {schema}, but its body is not "
            f"a JSON event (Avro and Protobuf are not read): {error}"
        ) from None


def key_id(key: bytes) -> str:
    """Return the id that a record's key stands for. A binary key is written in hexadecimal."""
    try:
        text = (key[FRAME_BYTES:] if is_framed(key) else key).decode()
    except UnicodeDecodeError:
        return key.hex()
    return text if text.isprintable() else key.hex()
