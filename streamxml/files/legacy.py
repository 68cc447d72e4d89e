"""A file's records as release 0.1.0 converted them to JSON, to check a position that it saved.

That release's checksum covers the converted records, where today's covers the file's own bytes.
Nothing here may follow a change in how files are read.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec

from streamxml.codecs import fields, labels, values
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import Record, Table
from streamxml.files.reading import read_records

_TEXT_NAMES = (
    *("title", "subject", "headline", "summary", "question", "abstract"),
    *("description", "body", "text", "content", "message"),
)
_LISTS = ("rejected", "known", "allow", "deny")
_BATCH_RECORDS = 1000


def converted(path: str, mapping: FieldMapping, count: int) -> Iterator[list[bytes]]:
    """Yield the first `count` records, in batches."""
    records = islice(chain.from_iterable(read_records(path, mapping)), count)
    table = None
    while batch := list(islice(records, _BATCH_RECORDS)):
        if (file := batch[0].file) and file.table:
            table = table or _TableConverter(file.table, mapping)
            yield table.convert(batch)
        else:
            yield [_encode(record, record.parsed) for record in batch]


def _encode(record: Record, event: Any) -> bytes:
    return msgspec.json.encode(event) if isinstance(event, dict) else record.value or b""


class _TableConverter:
    def __init__(self, table: Table, mapping: FieldMapping) -> None:
        self._mapping, self._delimiter = mapping, table.delimiter
        named = {fields.fold(x) for x in (*mapping.text, *mapping.features, *mapping.label_fields)}
        free = [name for name in table.columns if fields.fold(name) not in named]

        def first(names: tuple[str, ...]) -> str | None:
            return next(iter(fields.matching(free, names)), None)

        self._text = mapping.text if mapping.names_content else fields.matching(free, _TEXT_NAMES)
        self._labels_key = next(iter(mapping.label_fields), None)
        self._labels = self._labels_key or first(fields.LABEL_NAMES)
        self._id = mapping.id or first(fields.ID_NAMES)
        self._time = mapping.time or first(fields.TIME_NAMES)
        self._others = [name for name in (*_LISTS, "partial") if name in free]
        self._separator: str | None = None
        self._order, self._decimal = mapping.date_order, mapping.decimal
        self._counts_days: bool | None = None

    def convert(self, records: Sequence[Record]) -> list[bytes]:
        self._observe([record.parsed for record in records if isinstance(record.parsed, dict)])
        return list(map(self._convert, records))

    def _observe(self, rows: list[dict[str, str]]) -> None:
        if self._labels and not self._separator:
            self._separator = labels.separator_of(fields.column(rows, self._labels))
        if self._time:
            times = [time.strip() for time in fields.column(rows, self._time) if time.strip()]
            self._order = self._order or next(filter(None, map(values.date_order_of, times)), None)
            if times and self._counts_days is None:
                self._counts_days = all(map(values.spreadsheet_seconds, times))
        cells = (fields.lookup(row, name) for row in rows for name in self._mapping.features)
        marks = map(values.decimal_mark_of, cells)
        self._decimal = self._decimal or next(filter(None, marks), None)

    def _convert(self, record: Record) -> bytes:
        if not isinstance(record.parsed, dict):
            return record.value or b""
        with suppress(InputError, UnicodeEncodeError):
            return msgspec.json.encode(self._event(record.parsed))
        return self._delimiter.join(record.parsed.values()).encode(errors="surrogateescape")

    def _event(self, row: dict[str, str]) -> dict[str, Any]:
        def cell(name: str) -> str:
            return str(fields.lookup(row, name)).strip()

        mapping = self._mapping
        event: dict[str, Any] = {mapping.id or "id": cell(self._id) or None} if self._id else {}
        text = {name: cell(name).replace("\r\n", "\n") for name in self._text}
        event |= text if mapping.names_content else {"text": "\n".join(filter(None, text.values()))}
        decimal = self._decimal or (None if self._delimiter == ";" else ".")
        event |= {name: values.parse_cell(cell(name), decimal) for name in mapping.features}
        lists = {name: name for name in self._others if name in _LISTS}
        lists |= {self._labels_key or "labels": self._labels} if self._labels else {}
        for key, name in lists.items():
            event[key] = labels.split(cell(name), mapping.label_separator, self._separator)
        if "partial" in self._others:
            event["partial"] = row["partial"]
        if self._time:
            event[mapping.time or "ts"] = self._seconds(cell(self._time))
        return event

    def _seconds(self, cell: str) -> float | None:
        if self._counts_days and (seconds := values.spreadsheet_seconds(cell)):
            return seconds
        try:
            return None if cell in values.MISSING else values.parse_time(cell, self._order)
        except InputError:
            if self._mapping.time:
                raise
            self._time = None  # It read no times after the first that it could not.
            return None
