"""Times and numbers, as people write them in strings."""

import math
import re
import reprlib
import unicodedata
import warnings
from datetime import UTC, datetime

from streamxml.errors import InputError

# What databases and spreadsheets write for an absent value.
MISSING = frozenset({"", "NULL", "null", "NaN", "nan", "N/A", "n/a", "#N/A", "NA", "\\N"})
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
LAST_EPOCH_SECOND = 1e11
"""The year 5138. Larger times are in milliseconds, microseconds or nanoseconds."""
SPREADSHEET_EPOCH_DAY = 25_569
LONGEST_SCALAR = 64

_NUMERIC_DATE = re.compile(r"(?<![\d./:-])(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d")
_NUMBER = re.compile(r"[-+]?(?!0\d)[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_ORNAMENTS = str.maketrans("−", "-", "$€£¥'’ ")


def shown(value: object) -> str:
    """Quote a user's value for a message: short, and with control characters escaped."""
    return reprlib.repr(value)


def epoch_seconds(number: float) -> float:
    """Read a time since the epoch, whose size tells its unit."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if abs(number) < LAST_EPOCH_SECOND * per_second:
            return number / per_second
    raise InputError(f"the time {shown(number)} is out of range")


def datetime_seconds(moment: datetime) -> float:
    """A time without a zone is in UTC, wherever it is read."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def spreadsheet_seconds(cell: str) -> float | None:
    """Read a date that a spreadsheet saved as its number of days, from 1982 to 2064."""
    if not re.fullmatch(r"[345]\d{4}(?:[.,]\d+)?", cell):
        return None
    return round((float(cell.replace(",", ".")) - SPREADSHEET_EPOCH_DAY) * 86_400, 3)


def date_order_of(cell: str) -> str | None:
    """Return the order that a date such as 25/12/2024 proves, if it proves one."""
    if match := _NUMERIC_DATE.search(cell):
        if int(match[1]) > 12 or (match[2] == "." and int(match[3]) <= 12):
            return "dmy"
        if int(match[3]) > 12:
            return "mdy"
    return None


def parse_time(cell: str, order: str | None) -> float:
    """Return the seconds since the epoch of a date in any common spelling."""
    cell = cell.strip()
    if cell[4:5] == "-":
        try:
            return datetime_seconds(datetime.fromisoformat(cell))
        except ValueError:
            pass
    if len(cell) > LONGEST_SCALAR:
        raise InputError(f"{shown(cell)} is not a time")
    if _NUMBER.fullmatch(cell) and not _COMPACT_DATE.fullmatch(cell):
        try:
            return epoch_seconds(float(cell.replace(",", ".")))
        except ValueError:
            pass
    match = _NUMERIC_DATE.search(cell)
    proven = date_order_of(cell)
    if match and not (order or proven) and int(match[1]) != int(match[3]):
        raise InputError(f"{cell!r} could have its day or its month first: set --date-order")
    if order and proven and order != proven and match and match[2] != ".":
        raise InputError(f"{cell!r} is not a date in the order {order}")
    try:
        return datetime_seconds(_parse_date(cell, bool(match) and (order or proven) == "dmy"))
    except (ValueError, ArithmeticError, Warning):
        raise InputError(f"{cell!r} is not a time: use RFC 3339 or an epoch") from None


def _parse_date(cell: str, day_first: bool) -> datetime:
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        from dateutil import parser

    # To dateutil, GMT+2 is two hours behind, as in POSIX; to everyone else it is ahead.
    cell = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", cell)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # An unknown zone is only a warning there.
        moment = parser.parse(cell, default=datetime.min, dayfirst=day_first)
    if moment.year == datetime.min.year:
        raise ValueError("no year")
    return moment


def scaled_decimal(unscaled: bytes, scale: int) -> float:
    """Return a decimal that is stored as a big-endian integer and a count of decimal places."""
    if len(unscaled) > LONGEST_SCALAR:
        raise InputError(f"a decimal of {len(unscaled):,} bytes is out of range")
    return float(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def parse_cell(cell: str, decimal: str | None) -> float | str | None:
    """Return a table's cell as a feature's value: a number, a category, or None if it is empty."""
    if cell in MISSING or SPREADSHEET_ERROR.fullmatch(cell):
        return None
    if cell.lower() in ("true", "false"):
        return cell.lower()
    number = parse_number(cell, decimal)
    return cell if number is None else number


def _bare(cell: str) -> str:
    """Drop currency signs and spaces, and bring an accountant's minus to the front."""
    cell = unicodedata.normalize("NFKC", cell).translate(_ORNAMENTS)
    if cell[:1] + cell[-1:] == "()":
        return "-" + cell[1:-1]
    return "-" + cell[:-1] if cell.endswith("-") else cell


def decimal_mark_of(cell: str) -> str | None:
    """Return the decimal mark that a number such as 0,5 or 1,234.5 proves, if it proves one."""
    cell = _bare(cell).removesuffix("%")
    if not _NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell):
        return None
    return next((mark for mark in reversed(cell) if mark in ".,"), None)


def parse_number(cell: str, decimal: str | None) -> float | None:
    """Return the number in a cell, or None if it holds something else, such as the code 007."""
    digits = _bare(cell)
    scale = 100 if digits.endswith("%") else 1
    digits = digits.removesuffix("%")
    if len(digits) > LONGEST_SCALAR or not _NUMBER.fullmatch(digits):
        return None
    if decimal is None and _GROUPED.fullmatch(digits):
        raise InputError(f"{cell!r} could have decimals or thousands: set --decimal")
    decimal = decimal or decimal_mark_of(cell) or "."
    thousands = "," if decimal == "." else "."
    whole, _, fraction = digits.partition(decimal)
    if thousands in fraction or (thousands in whole and not _GROUPED.fullmatch(whole)):
        if len(re.findall("[.,]", digits)) == 1:
            raise InputError(f"{cell!r} does not have the decimal mark {decimal!r}: set --decimal")
        return None
    try:
        number = float(digits.replace(thousands, "").replace(decimal, ".")) / scale
    except ValueError:
        return None
    return number if math.isfinite(number) else None
