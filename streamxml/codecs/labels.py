"""Labels, as people write them in one string: `a|b`, `a, b`, `<a><b>` or `['a', 'b']`."""

import ast
import csv
import json
import re
from collections.abc import Iterable
from contextlib import suppress

from streamxml.codecs.settings import NO_SEPARATOR
from streamxml.codecs.values import MISSING, shown
from streamxml.errors import InputError

SEPARATORS = ("|", "\n", ";", ",")
"""The least likely to be part of a label comes first."""

_ANGLED = re.compile(r"(?:<[^<>]+>\s*)+")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_QUOTED_LIST = re.compile(rf"(?:(?:{_QUOTED.pattern})[\s,]*)+")


def separator_of(cells: Iterable[str]) -> str | None:
    """Return the separator that these strings show, if they show one."""
    plain = []
    for cell in cells:
        with suppress(InputError):  # The record at fault is refused in its turn.
            if _enclosed(cell.strip()) is None:
                plain.append(cell.strip())
    joined = "".join(plain)
    return next((mark for mark in SEPARATORS if mark in joined), None)


def split(cell: str, given: str | None, inferred: str | None) -> list[str] | None:
    """Return the labels in a string, or None if it says that they are not known.

    An input has one separator, so that `Cooking, French` stays whole where `|` separates.
    """
    cell = cell.strip()
    if cell in MISSING:
        return None
    labels = None if given else _enclosed(cell)
    if labels is None:
        separator = given or inferred or separator_of([cell])
        labels = [cell] if separator in (None, NO_SEPARATOR) else cell.split(separator)
    return [label.strip() for label in labels if label.strip()]


def check_separator(cell: str, inferred: str) -> None:
    """Refuse a string that would have given the input another separator, had it come first."""
    for mark in SEPARATORS[: SEPARATORS.index(inferred)]:
        if mark in cell and separator_of([cell]) == mark:
            raise InputError(
                f"this input's labels are split at {inferred!r}, and {shown(cell)} has {mark!r}: "
                "choose with --label-separator"
            )


def _enclosed(cell: str) -> list[str] | None:
    """Read `<a><b>`, or a list as JSON, Python, NumPy or PostgreSQL prints it."""
    if not cell.startswith(("<", "[", "{")):
        return None
    if _ANGLED.fullmatch(cell):
        return re.findall(r"<([^<>]+)>", cell)
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    inner = cell[1:-1].strip()
    try:
        if _QUOTED_LIST.fullmatch(inner):
            return [_unquote(item) for item in _QUOTED.findall(inner)]
        if cell[-1] in inner:
            return None
        return next(csv.reader([inner], skipinitialspace=True), [])
    except (ValueError, SyntaxError, csv.Error):
        raise InputError(f"the list of labels {shown(cell)} cannot be read") from None


def _unquote(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    text: str = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    text.encode()  # An escape can spell half of a surrogate pair.
    return text
