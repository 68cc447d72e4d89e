"""Excel workbooks (xlsx), through the optional openpyxl, which reads a row at a time."""

import io
import logging
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, time
from itertools import islice
from typing import Any

from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.events.record import Parsed, Table
from streamxml.files import BATCH_RECORDS, Rows, as_bytes, table

log = logging.getLogger(__name__)

MAX_ROWS = 2**20
"""Excel's own limit."""


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist()


def read_workbook(file: io.BufferedReader, mapping: FieldMapping) -> tuple[Table, Iterator[Rows]]:
    """Read the first visible sheet whose header has the most known names."""
    try:
        import openpyxl
    except ImportError:
        raise InputError("reading a workbook needs: pip install 'streamxml[xlsx]'") from None
    unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    limits.check_size("the unpacked workbook", unpacked, limits.MAX_WORKBOOK_BYTES, "bytes")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles, which are not read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except Exception as error:  # openpyxl's errors have no base class.
        raise InputError(f"the workbook cannot be read: {error!r}") from None
    headers = {
        sheet: table.find_header({"": list(islice(_cells(sheet), table.HEADER_LINES))}, mapping)
        for sheet in sheets
    }
    if not headers:
        raise InputError("the workbook has no visible sheet")
    sheet = max(headers, key=lambda sheet: headers[sheet].recognised)
    most = headers[sheet].recognised
    others = [x.title for x in sheets if x is not sheet and 0 < headers[x].recognised == most]
    if others:
        message = "reading only the sheet %r. To read %s too, save each as a file of its own"
        log.warning(message, sheet.title, ", ".join(map(repr, others)))
    columns = table.Columns(headers[sheet], mapping)
    return columns.table, _read_rows(sheet, headers[sheet], columns)


def _read_rows(sheet: Any, header: table.Header, columns: table.Columns) -> Iterator[Rows]:
    rows: Rows = []
    size = 0
    for number, cells in islice(enumerate(_cells(sheet), 1), header.line, None):
        limits.check_size("the sheet", number, MAX_ROWS, "rows or more")
        value = as_bytes(cells)
        parsed: Parsed | None
        try:
            limits.check_size("the row", len(value), limits.MAX_RECORD_BYTES, "bytes")
            parsed = columns.name(cells)
        except InputError as error:
            parsed = error.with_traceback(None)
        if parsed is not None:
            rows.append((number, value, parsed))
            size += len(value)
        if len(rows) == BATCH_RECORDS or size > limits.MAX_RECORD_BYTES:
            yield rows
            rows, size = [], 0
    yield rows


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    try:
        for values in sheet.iter_rows(values_only=True):
            cells = list(map(_text, values))
            while cells and not cells[-1]:
                cells.pop()
            yield cells
    except Exception as error:
        raise InputError(f"the sheet {sheet.title!r} cannot be read: {error!r}") from None


def _text(value: Any) -> str:
    """Spell a cell as a CSV file would, so that both read alike."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
