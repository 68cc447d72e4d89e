"""CSV and TSV. A broken quote costs its own row, and never the rows after it."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.events.record import Table
from streamxml.files import BATCH_RECORDS, Rows, table
from streamxml.files.streams import LINE_TOO_LONG, CutLine

DELIMITERS = ",\t;|"
MAX_REREAD_BYTES = 4 * MAX_RECORD_BYTES
"""How much more may be read again after broken quotes than was read, which keeps time linear."""


def find_header(sample: list[bytes], mapping: FieldMapping) -> table.Header:
    lines = sample[: table.HEADER_LINES]
    return table.find_header(
        {x: [split_line(line, x) for line in lines] for x in DELIMITERS}, mapping
    )


def split_line(line: bytes, delimiter: str, errors: str = "replace") -> list[str]:
    """Return the cells of one line, however its quotes are."""
    text = line.decode(errors=errors)
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def read_delimited(
    blocks: Iterable[list[bytes]], sample: list[bytes], mapping: FieldMapping
) -> tuple[Table, Iterator[Rows]]:
    header = find_header(sample, mapping)
    columns = table.Columns(header, mapping)
    return columns.table, _read_rows(_Lines(blocks), header, columns, quotes_cells(sample, header))


def quotes_cells(sample: list[bytes], header: table.Header) -> bool:
    """Many TSV writers quote nothing, so that a cell may start with a quotation mark of its own."""
    if header.delimiter != "\t":
        return True
    lines = (line.decode(errors="replace") + "\n" for line in sample[header.line :])
    try:
        deque(csv.reader(lines, delimiter="\t", strict=True), maxlen=0)
    except csv.Error as error:
        return "expected after" not in str(error)
    return True


class _Lines:
    """Feeds the CSV parser, and keeps the lines of the row in hand so that they can go back."""

    def __init__(self, blocks: Iterable[list[bytes]]) -> None:
        self.waiting: deque[bytes] = deque()
        self.taken: list[bytes] = []
        self.number = 1
        """Of the row's first line."""
        self._blocks = iter(blocks)
        self._row_bytes = 0
        self._reread_bytes = 0

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._row_bytes > MAX_RECORD_BYTES:
            raise csv.Error(f"the row is over the limit of {MAX_RECORD_BYTES:,} bytes")
        while not self.waiting:
            self.waiting.extend(next(self._blocks))
        line = self.waiting.popleft()
        self.taken.append(line)
        self._row_bytes += len(line) + 1
        return line.decode(errors="surrogateescape").rstrip("\x1a") + "\n"

    def keep_first(self) -> None:
        """Put back every line of the row but its first."""
        self.waiting.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        self._reread_bytes += self._row_bytes
        self._row_bytes = len(self.taken[0])

    def end_row(self) -> bytes:
        if self._reread_bytes:
            self._reread_bytes = max(self._reread_bytes - 8 * self._row_bytes, 0)
        if self._reread_bytes > MAX_REREAD_BYTES:
            raise InputError(
                f"too many quotes are broken, so nothing after line {self.number} is read"
            )
        row = b"\n".join(self.taken)
        self.number += len(self.taken)
        self.taken, self._row_bytes = [], 0
        return row


def _read_rows(
    lines: _Lines, header: table.Header, columns: table.Columns, quoted: bool
) -> Iterator[Rows]:
    deque(islice(lines, header.line), maxlen=0)
    lines.end_row()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(
        lines,
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows: Rows = []
    while True:
        number = lines.number
        try:
            cells = _next_cells(reader, lines, header)
        except StopIteration:
            break
        try:
            parsed = cells if isinstance(cells, InputError) else columns.name(cells)
        except InputError as error:
            parsed = error.with_traceback(None)
        value = lines.end_row()
        if parsed is not None:
            rows.append((number, value, parsed))
        if not lines.waiting or len(rows) == BATCH_RECORDS:
            yield rows
            rows = []
    yield rows


def _next_cells(
    reader: Iterator[list[str]], lines: _Lines, header: table.Header
) -> list[str] | InputError:
    try:
        cells = next(reader)
        if len(lines.taken) > 1 and _are_rows(lines.taken, header):
            raise csv.Error("a quote that opens on this line closes in another row")
    except csv.Error as error:
        first, is_one_line = lines.taken[0], len(lines.taken) == 1
        lines.keep_first()
        if header.delimiter == "\t" and _are_rows([first], header) and first.count(b'"') % 2:
            # A writer that quotes nothing left a quotation mark in its text.
            cells = first.decode(errors="surrogateescape").rstrip("\r").split("\t")
        elif is_one_line and first.count(b'"') % 2 == 0 and b"\r" not in first.rstrip():
            # Only a stray space or word after a closing quote.
            cells = split_line(first, header.delimiter, "surrogateescape")
        else:
            return InputError(f"the row's quotes or line ends are broken: {error}")
    return LINE_TOO_LONG if CutLine in map(type, lines.taken) else cells


def _are_rows(lines: list[bytes], header: table.Header) -> bool:
    """Whether each line has a whole row's delimiters. A comma before a space is prose."""
    delimiter = re.compile(re.escape(header.delimiter.encode()) + rb"(?! )")
    counts = {len(delimiter.findall(line.rstrip(b"\r") or line)) for line in lines if line.strip()}
    ends_in_comma = any(line.rstrip(b"\r").endswith(b",") for line in lines[:1])
    is_prose = len(header.names) == 2 and ends_in_comma  # Such as `Dear Sir,`.
    return counts == {len(header.names) - 1} != {0} and not is_prose
