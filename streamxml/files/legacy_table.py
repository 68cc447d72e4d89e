"""A table's rows as release 0.1.0 cut them and converted them to JSON. See `legacy`."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from streamxml.codecs import fields, labels, values
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.files import delimited
from streamxml.files.streams import CutLine
from streamxml.files.table import FOOTERS, HEADER_LINES, Header

TEXT_NAMES = (
    *("title", "subject", "headline", "summary", "question", "abstract"),
    *("description", "body", "text", "content", "message"),
)
_KNOWN_NAMES = {*TEXT_NAMES, *fields.LABEL_NAMES, *fields.ID_NAMES, *fields.TIME_NAMES}
_LISTS = ("rejected", "known", "allow", "deny")
_BATCH_ROWS = 1000


class Cut(NamedTuple):
    """One record."""

    first_line: int
    last_line: int
    value: bytes
    is_broken: bool = False
    """Whether it was refused for its quotes, with all the lines that they took in."""


class _Row(NamedTuple):
    as_it_stands: Cut
    cells: list[str] | None
    """None for a row that was refused as it stands."""


def find_header(head: bytes, mapping: FieldMapping) -> Header:
    known = _KNOWN_NAMES | set(map(fields.fold, mapping.paths))
    candidates = [Header(0, ",", [], 0)]
    for number, line in enumerate(head.split(b"\n")[:HEADER_LINES], 1):
        for delimiter in delimited.DELIMITERS:
            names = delimited.split_line(line, delimiter)
            recognised = len(known.intersection(map(fields.fold, names)))
            candidates.append(Header(number, delimiter, names, recognised))
    best = max(candidates, key=lambda h: (h.recognised, sum(map(bool, h.names)) > 1, -h.line))
    return max(
        (h for h in candidates if h.line == best.line), key=lambda h: (h.recognised, len(h.names))
    )


def cut(
    blocks: Iterable[list[bytes]], head: bytes, mapping: FieldMapping, count: int
) -> Iterator[Cut]:
    """Yield the first `count` records. Later rows had no say in how these were converted."""
    header = find_header(head, mapping)
    converter = _Converter(header, mapping)
    for batch in _batches(blocks, header, delimited.quotes_cells(head.split(b"\n"), header)):
        rows = [row for row in batch if not (row.cells and converter.is_footer(row.cells))][:count]
        converter.observe([row.cells for row in rows if row.cells])
        for record, cells in rows:
            yield record._replace(value=converter.convert(cells)) if cells else record
        if not (count := count - len(rows)):
            return


def _batches(blocks: Iterable[list[bytes]], header: Header, quoted: bool) -> Iterator[list[_Row]]:
    waiting: deque[bytes] = deque()
    taken: list[bytes] = []

    def lines() -> Iterator[bytes]:
        for block in blocks:
            waiting.extend(block)
            while waiting:
                yield waiting.popleft()

    def texts() -> Iterator[str]:
        for line in islice(lines(), header.line, None):
            taken.append(line)
            yield line.decode(errors="surrogateescape").rstrip("\x1a") + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(
        texts(),
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    width = len(header.names)
    while True:
        first_line = header.line + reader.line_num + 1
        try:
            cells = _next_cells(reader, taken, header.delimiter)
        except StopIteration:
            break
        record = Cut(first_line, header.line + reader.line_num, b"\n".join(taken), cells is None)
        if cells is None or any(map(str.strip, cells[width:])):
            rows.append(_Row(record, None))
        elif any(map(str.strip, cells)) and [x.lstrip("\ufeff") for x in cells] != header.names:
            rows.append(_Row(record, [*cells, *[""] * width][:width]))
        taken.clear()
        if not waiting or len(rows) == _BATCH_ROWS:
            yield rows
            rows = []
    yield rows


def _next_cells(
    reader: Iterator[list[str]], taken: list[bytes], delimiter: str
) -> list[str] | None:
    try:
        cells = next(reader)
    except csv.Error:
        if len(taken) > 1 or taken[0].count(b'"') % 2 or b"\r" in taken[0].rstrip():
            return None
        cells = delimited.split_line(taken[0], delimiter, "surrogateescape")
    return None if CutLine in map(type, taken) else cells


class _Converter:
    def __init__(self, header: Header, mapping: FieldMapping) -> None:
        self._mapping, self._delimiter = mapping, header.delimiter
        self._names = [name.strip() for name in header.names]
        named = {fields.fold(x) for x in (*mapping.text, *mapping.features, *mapping.label_fields)}
        free = [name for name in self._names if fields.fold(name) not in named]

        def first(names: tuple[str, ...]) -> str | None:
            return next(iter(fields.matching(free, names)), None)

        self._text = mapping.text if mapping.names_content else fields.matching(free, TEXT_NAMES)
        self._labels_key = next(iter(mapping.label_fields), None)
        self._labels = self._labels_key or first(fields.LABEL_NAMES)
        self._id = mapping.id or first(fields.ID_NAMES)
        self._time = mapping.time or first(fields.TIME_NAMES)
        self._others = [name for name in (*_LISTS, "partial") if name in free]
        self._separator: str | None = None
        self._order, self._decimal = mapping.date_order, mapping.decimal
        self._counts_days: bool | None = None

    def is_footer(self, cells: list[str]) -> bool:
        if cells[0].strip().casefold() not in FOOTERS:
            return False
        rest = ["", *cells[1:]]
        return not any(self._cell(rest, name) for name in (*self._text, self._labels) if name)

    def observe(self, rows: Sequence[list[str]]) -> None:
        if self._labels and not self._separator:
            self._separator = labels.separator_of(self._cell(row, self._labels) for row in rows)
        if self._time:
            times = list(filter(None, (self._cell(row, self._time) for row in rows)))
            self._order = self._order or next(filter(None, map(values.date_order_of, times)), None)
            if times and self._counts_days is None:
                self._counts_days = all(map(values.spreadsheet_seconds, times))
        cells = (self._cell(row, name) for row in rows for name in self._mapping.features)
        marks = map(values.decimal_mark_of, cells)
        self._decimal = self._decimal or next(filter(None, marks), None)

    def convert(self, cells: list[str]) -> bytes:
        with suppress(InputError, UnicodeEncodeError):
            return msgspec.json.encode(self._event(cells))
        return self._delimiter.join(cells).encode(errors="surrogateescape")

    def _cell(self, cells: list[str], name: str) -> str:
        return str(fields.lookup(dict(zip(self._names, cells, strict=True)), name) or "").strip()

    def _event(self, cells: list[str]) -> dict[str, Any]:
        def cell(name: str) -> str:
            return self._cell(cells, name)

        mapping = self._mapping
        event: dict[str, Any] = {mapping.id or "id": cell(self._id) or None} if self._id else {}
        text = {name: cell(name).replace("\r\n", "\n") for name in self._text}
        event |= text if mapping.names_content else {"text": "\n".join(filter(None, text.values()))}
        decimal = self._decimal or (None if self._delimiter == ";" else ".")
        event |= {name: values.parse_cell(cell(name), decimal) for name in mapping.features}
        lists = {name: name for name in self._others if name in _LISTS}
        lists |= {self._labels_key or "labels": self._labels} if self._labels else {}
        for key, name in lists.items():
            if cell(name) not in values.MISSING:
                self._separator = self._separator or labels.separator_of([cell(name)])
            event[key] = labels.split(cell(name), mapping.label_separator, self._separator)
        if "partial" in self._others:
            event["partial"] = cells[self._names.index("partial")]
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
