"""Parse a batch of records into mappings, each with the codec that it calls for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from streamxml.codecs import connect, debezium, json
from streamxml.codecs.registry import FRAME_BYTES, Registry, is_framed, registry_of
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.events.record import Parsed, Record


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
        self.doubts: list[str] = []
        for row, document in enumerate(parsed):
            if type(document) is dict:
                self.rows_by_names[tuple(document)].append(row)
            elif isinstance(document, InputError):
                self.faults[row] = str(document)
            else:
                self.tombstones.append(row)

    def of_rows(self, rows: Sequence[int]) -> tuple[Sequence[Record], Sequence[Any]]:
        """Return the records and the mappings of some rows, which are in order."""
        if len(rows) == len(self.records):
            return self.records, self.parsed
        return [self.records[row] for row in rows], [self.parsed[row] for row in rows]

    def halves(self) -> tuple["Documents", "Documents"]:
        middle = len(self.records) // 2
        return (
            Documents(self.records[:middle], self.parsed[:middle]),
            Documents(self.records[middle:], self.parsed[middle:]),
        )


def parse(records: Sequence[Record], mapping: FieldMapping = NO_FLAGS) -> Documents:
    """Parse records, and take them out of Connect's wrapper and Debezium's envelope."""
    registry = registry_of(mapping)
    # A record that its file has parsed is left out as None, so the batch is not all JSON.
    parsed = json.parse_all([x.value if x.parsed is None else None for x in records])
    documents = Documents(records, parsed or [_parse(record, registry) for record in records])
    may_wrap = any("payload" in names or "op" in names for names in documents.rows_by_names)
    if not (mapping.envelope or may_wrap):
        return documents
    doubts: list[str] = []
    documents = Documents(records, [_unwrap(x, mapping, doubts) for x in documents.parsed])
    documents.doubts = doubts
    return documents


def _parse(record: Record, registry: Registry | None) -> Parsed | None:
    value = record.value
    if record.parsed is not None or value is None:
        return record.parsed
    try:
        if len(value) > limits.MAX_RECORD_BYTES:
            limits.check_size("the record", len(value), limits.MAX_RECORD_BYTES, "bytes")
        header = registry and record.header("__value_schema_id")
        if header or is_framed(value):
            return _parse_framed(value, header or None, registry)
        return json.parse(value)
    except InputError as error:
        return error.with_traceback(None)


def _parse_framed(value: bytes, header: bytes | None, registry: Registry | None) -> dict[str, Any]:
    if registry:
        if type(fields := registry.decode(value, header)) is not dict:
            raise InputError(f"an event is a record with fields, not {shown(fields)}")
        return fields
    try:
        return json.parse(value[FRAME_BYTES:])
    except InputError as error:
        schema = int.from_bytes(value[1:FRAME_BYTES])
        raise InputError(
            f"the record has Schema Registry framing with schema id {schema}, but its body is not "
            f"a JSON event (Avro and Protobuf need --schema-registry): {error}"
        ) from None


def _unwrap(document: Any, mapping: FieldMapping, doubts: list[str]) -> Parsed | None:
    if type(document) is not dict:
        return document
    try:
        inner = document
        if connect.is_wrapped(document) or list(document) == ["payload"]:
            inner = connect.payload_of(document, mapping.time)
        if inner is None:
            return None
        if type(inner) is not dict:
            return document
        if mapping.envelope:
            return debezium.row_of(inner, mapping, doubts)
        if debezium.is_change(inner) and inner["op"] == "d" and inner.get("after") is None:
            # The flags name fields under `after`, where the row was.
            inner = inner | {"after": inner.get("before")}
            return debezium.Deletion(inner | {"payload": inner})
    except InputError as error:
        return error.with_traceback(None)
    names_wrapper = any(path.startswith(("payload", "schema.")) for path in mapping.paths)
    return document | {"payload": inner} if names_wrapper and inner is not document else inner
