"""Labels, as people write them in one string: `a|b`, `a, b`, `<a><b>` or `['a', 'b']`."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from streamxml.codecs.settings import NO_SEPARATOR
from streamxml.codecs.values import MISSING, shown
from streamxml.errors import InputError

SEPARATORS = ("|", "\n", ";", ",")
"""The least likely to be part of a label comes first."""
STRAY_RATIO = 5
"""A separator is a stray where another is in this many times as many cells."""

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


def split(
    cell: str, given: str | None, inferred: str | None, label_words: Sequence[str] = ()
) -> list[str] | None:
    """Return the labels in a string, or None if it says that they are not known.

    An input has one separator, so that `Cooking, French` stays whole where `|` separates.
    """
    cell = cell.strip()
    if cell in MISSING and cell not in label_words:
        return None
    labels = None if given else _enclosed(cell)
    if labels is None:
        separator = given or inferred or separator_of([cell])
        labels = [cell] if separator in (None, NO_SEPARATOR) else cell.split(separator)
    return [label.strip() for label in labels if label.strip()]


def pieces(cell: str, separator: str | None) -> list[str]:
    """Return the labels in a string, or none if it cannot be read."""
    with suppress(InputError):
        return split(cell, None, separator) or []
    return []


def check_separator(cell: str, inferred: str) -> None:
    """Refuse a string that would have given the input another separator, had it come first."""
    for mark in takewhile(lambda mark: mark != inferred, SEPARATORS):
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


def separator_of_sample(cells: Sequence[str]) -> str | None:
    """Return the separator of a file's strings, by whether splitting gives labels that recur.

    That tells `a, b` from the one label `Ink, Toner & Paper`, and shows up a stray `;`.
    """
    shown_first = separator_of(cells)
    plain = [cell for cell in cells if not cell.startswith(("<", "[", "{"))]
    holding = {mark: [cell for cell in plain if mark in cell] for mark in (*SEPARATORS, "#")}
    usual = max(holding, key=lambda mark: len(holding[mark]))
    is_stray = len(holding.get(shown_first or "", ())) * STRAY_RATIO < len(holding[usual])
    if is_stray and joins_labels(usual, set(plain)):
        return usual
    if shown_first == "," and _commas_are_in_names(holding[","], set(plain)):
        return SEPARATORS[0]  # Which no cell holds, and which leaves commas alone.
    return shown_first


def joins_labels(mark: str, names: set[str]) -> list[str]:
    """Return the names that are others joined by `mark`, if most of those that hold it are."""
    parts = {name: [x.strip() for x in name.split(mark)] for name in names if mark in name}
    joined = sorted(name for name in parts if names.issuperset(parts[name]))
    return joined if 2 * len(joined) > len(parts) else []


def _commas_are_in_names(with_commas: Sequence[str], cells: set[str]) -> bool:
    """Whether phrases with commas recur whole, while no part stands alone or changes its place."""
    parts = [cell.split(", ") for cell in set(with_commas)]
    firsts = {first for first, *_ in parts}
    laters = {part for _, *others in parts for part in others}
    return (
        0 < 2 * len(parts) <= len(with_commas)
        and len(parts) < len(cells)
        and all(len(part) > 1 and " " in "".join(part) for part in parts)
        and firsts.isdisjoint(laters)
        and cells.isdisjoint(firsts | laters)
    )
