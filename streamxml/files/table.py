"""CSV and TSV: find the header and the delimiter, then read the rows."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from streamxml.codecs import fields
from streamxml.codecs.inference import check_table
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.events.record import Parsed, Table
from streamxml.files import BATCH_RECORDS, Rows
from streamxml.files.streams import LINE_TOO_LONG, CutLine

DELIMITERS = ",\t;|"
HEADER_LINES = 50
"""How far down a header may be, under titles and notes."""
FOOTERS = ("total", "totals", "grand total", "sum", "```")
_KNOWN_NAMES = {*fields.TEXT_NAMES, *fields.LABEL_NAMES, *fields.ID_NAMES, *fields.TIME_NAMES}


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    recognised: int


def find_header(sample: list[bytes], mapping: FieldMapping) -> Header:
    """Return the line and delimiter that give the most known names, or else the most columns."""
    known = _KNOWN_NAMES | set(map(fields.fold, mapping.paths))
    candidates = [Header(0, ",", [], 0)]
    for number, line in enumerate(sample[:HEADER_LINES], 1):
        for delimiter in DELIMITERS:
            try:
                text = line.decode(errors="replace")
                names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            recognised = len(known.intersection(map(fields.fold, names)))
            candidates.append(Header(number, delimiter, names, recognised))
    best = max(candidates, key=lambda h: (h.recognised, sum(map(bool, h.names)) > 1, -h.line))
    return max(
        (h for h in candidates if h.line == best.line), key=lambda h: (h.recognised, len(h.names))
    )


def read_table(
    blocks: Iterable[list[bytes]], sample: list[bytes], mapping: FieldMapping
) -> tuple[Table, Iterator[Rows]]:
    header = find_header(sample, mapping)
    table = Table(fields.numbered(name.strip() for name in header.names), header.delimiter)
    layout = check_table(table, mapping)
    content = [path for path in (*layout.text, layout.labels) if path]

    def is_footer(row: Parsed | None) -> bool:
        """Whether a row is a total or a code fence: one word, and neither text nor labels."""
        if not isinstance(row, dict) or row[table.columns[0]].strip().casefold() not in FOOTERS:
            return False
        rest = dict(islice(row.items(), 1, None))
        return not any((fields.lookup(rest, path) or "").strip() for path in content)

    batches = _read_rows(blocks, header, table.columns, _quotes_cells(sample, header))
    return table, ([row for row in rows if not is_footer(row[2])] for rows in batches)


def _quotes_cells(sample: list[bytes], header: Header) -> bool:
    """Many TSV writers quote nothing, so that a cell may start with a quotation mark of its own."""
    if header.delimiter != "\t":
        return True
    lines = (line.decode(errors="replace") + "\n" for line in sample[header.line :])
    try:
        deque(csv.reader(lines, delimiter="\t", strict=True), maxlen=0)
    except csv.Error as error:
        return "expected after" not in str(error)
    return True


def _read_rows(
    blocks: Iterable[list[bytes]], header: Header, columns: tuple[str, ...], quoted: bool
) -> Iterator[Rows]:
    waiting: deque[bytes] = deque()
    taken: list[bytes] = []

    def lines() -> Iterator[bytes]:
        for block in blocks:
            waiting.extend(block)
            while waiting:
                yield waiting.popleft()

    def text() -> Iterator[str]:
        for line in islice(lines(), header.line, None):
            taken.append(line)
            yield line.decode(errors="surrogateescape").rstrip("\x1a") + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(
        text(),
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows: Rows = []
    while True:
        number = header.line + reader.line_num + 1
        try:
            if cells := _fit(_next_row(reader, taken, header.delimiter), header):
                rows.append((number, b"\n".join(taken), dict(zip(columns, cells, strict=True))))
        except StopIteration:
            break
        except InputError as error:
            rows.append((number, b"\n".join(taken), error.with_traceback(None)))
        taken.clear()
        if not waiting or len(rows) == BATCH_RECORDS:
            yield rows
            rows = []
    yield rows


def _next_row(reader: Iterator[list[str]], taken: list[bytes], delimiter: str) -> list[str]:
    try:
        cells = next(reader)
    except csv.Error as error:
        # On one line, a stray space or word after a closing quote swallows no other row.
        if len(taken) > 1 or taken[0].count(b'"') % 2 or b"\r" in taken[0].rstrip():
            raise InputError(f"the row's quotes or line ends are broken: {error}") from None
        text = taken[0].decode(errors="surrogateescape")
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    if CutLine in map(type, taken):
        raise InputError(str(LINE_TOO_LONG))
    return cells


def _fit(cells: list[str], header: Header) -> list[str] | None:
    """Give a row the header's width. Blank rows and repeats of the header are not data."""
    width = len(header.names)
    filled = [cell for cell in cells if cell.strip()]
    if not filled or [cell.lstrip("\ufeff") for cell in cells] == header.names:
        return None
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"the row has {len(cells)} cells and the header has {width}: "
            f"a cell that holds {header.delimiter!r} needs quotes"
        )
    return cells[:width] + [""] * (width - len(cells))
