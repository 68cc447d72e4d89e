"""What CSV files and workbooks share: finding the header, and telling data from other rows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from streamxml.codecs import fields
from streamxml.codecs.inference import check_table
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import Table

HEADER_LINES = 50
"""How far down a header may be, under titles and notes."""
FOOTERS = ("total", "totals", "grand total", "sum", "```")
_KNOWN_NAMES = {*fields.TEXT_NAMES, *fields.LABEL_NAMES, *fields.ID_NAMES, *fields.TIME_NAMES}


class Header(NamedTuple):
    line: int
    """Counted from 1, or 0 if the file has no header."""
    delimiter: str
    names: list[str]
    recognised: int


def find_header(rows: dict[str, list[list[str]]], mapping: FieldMapping) -> Header:
    """Return the line and delimiter that give the most known names, or else the most columns.

    `rows` has the first lines as each delimiter splits them.
    """
    if mapping.no_header:
        return _numbers(rows)
    named = set(map(fields.fold, mapping.paths))
    known = _KNOWN_NAMES | named
    candidates = [Header(0, ",", [], 0)]
    for delimiter, lines in rows.items():
        for number, (above, names) in enumerate(zip([[], *lines], lines, strict=False), 1):
            recognised = known.intersection(map(fields.fold, names))
            # One known word under a full row is a cell of data, such as the label `question`.
            is_under_row = len(above) == len(names) > 1 and all(above)
            if is_under_row and len(recognised) == 1 and not recognised & named:
                recognised = set()
            candidates.append(Header(number, delimiter, names, len(recognised)))
    best = max(candidates, key=lambda h: (h.recognised, sum(map(bool, h.names)) > 1, -h.line))
    return max(
        (h for h in candidates if h.line == best.line), key=lambda h: (h.recognised, len(h.names))
    )


def _numbers(rows: dict[str, list[list[str]]]) -> Header:
    """Name the columns 1, 2, 3, under the delimiter that most often gives one width."""

    def usual_width(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(cells) for cells in rows[delimiter] if any(cells))
        return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))

    def fit(delimiter: str) -> tuple[bool, int, bool]:
        width, count = usual_width(delimiter)
        return width > 1, count, delimiter == "\t"

    delimiter = max(rows, key=fit)
    # A workbook's rows end at their last filled cell.
    width = usual_width(delimiter)[0] if delimiter else max(map(len, rows[""]), default=0)
    return Header(0, delimiter, [str(number + 1) for number in range(width)], width)


class Columns:
    """Names the cells of each row. Raises InputError if the header lacks what the mapping needs."""

    def __init__(self, header: Header, mapping: FieldMapping) -> None:
        self._header = header
        names = fields.numbered(name.strip() for name in header.names)
        self.table = Table(names, header.delimiter)
        layout = check_table(self.table, mapping)
        self._content = (*layout.text, *layout.labels)

    def name(self, cells: Sequence[str]) -> dict[str, str] | None:
        """Return the cells by column, or None for a blank row, a repeated header or a total."""
        header, names = self._header, self.table.columns
        if not any(map(str.strip, cells)):
            return None
        if header.line and [cells[0].lstrip("\ufeff"), *cells[1:]] == header.names:
            return None
        if any(map(str.strip, cells[len(names) :])):
            hint = f": a cell that holds {header.delimiter!r} needs quotes" * bool(header.delimiter)
            raise InputError(
                f"the row has {len(cells)} cells and the header has {len(names)}{hint}"
            )
        row = dict(zip(names, [*cells, *[""] * len(names)], strict=False))
        return None if self._is_footer(row) else row

    def _is_footer(self, row: dict[str, str]) -> bool:
        """Whether a row is a total or a code fence: one word, and neither text nor labels."""
        first = self.table.columns[0]
        if row[first].strip().casefold() not in FOOTERS:
            return False
        rest = row | {first: ""}
        return not any((fields.lookup(rest, path) or "").strip() for path in self._content)
