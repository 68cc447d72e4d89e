"""Labels as people store them: in strings, objects, paths, columns of 0 and 1, or exports."""

import ast
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamxml.codecs import convert, fields, labels
from streamxml.codecs.values import MISSING, shown
from streamxml.errors import InputError

PATH_JOINT = " > "
WHOLE_NUMBER = re.compile(r"-?\d+(\.0+)?")
_NAME_KEYS = ("name", "choices", "taxonomy")
"""Where an object keeps its labels: in most APIs, and in Label Studio."""
_FLAGS = dict.fromkeys(["true", "t", "yes"], True) | dict.fromkeys(["false", "f", "no"], False)
_ODD_SPACES = re.compile("[\xa0\u2007\u202f]")
_NUMPY_SCALAR = re.compile(r"""\bnp\.\w+\(('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-\d.]+)\)""")
_SEQUENCE = re.compile(r"""(?:array\(\[(.*)\],\s*dtype=[^()]*\)|c?\((['"].*['"]),?\))""", re.DOTALL)
"""A NumPy array, a Python tuple or an R vector, as each prints itself."""


def find(value: Any, path: str) -> Any:
    """Follow a dotted path as `fields.lookup` does, but also into a string that holds an object.

    Through a list, it gives one flat list. Label Studio writes a single label without the object
    around it, so a plain string at the last step is itself the label.
    """
    value = unpack(value)
    if type(value) is list:
        found = [x for item in value if (x := find(item, path)) is not None]
        if not found and "." in path:
            return None  # Such as a task with no annotation yet.
        return [label for x in found for label in (x if type(x) is list else [x])]
    if type(value) is not dict:
        return None if "." in path else value
    head, _, rest = path.partition(".")
    if rest and (inner := fields.lookup(value, head)) is not None and path not in value:
        return find(inner, rest)
    return fields.lookup(value, path)


def unpack(value: Any) -> Any:
    """Read a string that holds objects or nested lists, and bring other lists to one spelling."""
    if type(value) is not str or not ("(" in value or "{" in value or "[[" in value):
        return value
    cell = _NUMPY_SCALAR.sub(r"\1", value.strip())
    if cell.startswith(("[{", "[[", '{"', "{'")) and (":" in cell or "[[" in cell):
        with suppress(msgspec.DecodeError, RecursionError):
            return convert.plain(msgspec.json.decode(cell))
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return convert.plain(ast.literal_eval(cell))  # As a data frame saves it.
    if sequence := _SEQUENCE.fullmatch(cell):
        return f"[{sequence[1] or sequence[2] or ''}]"
    return cell


def to_labels(field: str, value: Any) -> list[str] | None:
    """Return the labels in a value that is not a string."""
    if type(value) is dict:
        if all(type(item) in (bool, int, float) for item in value.values()):
            return from_indicators(field, list(value), list(value.values())) or []
        value = _name_in(field, value)
    if type(value) is list:
        named = (_name_in(field, item) if type(item) is dict else item for item in value)
        value = [_path(field, item) if type(item) is list else item for item in named]
    return convert.to_labels(field, value)


def _name_in(field: str, item: dict[str, Any]) -> Any:
    for key in _NAME_KEYS:
        if key in item:
            return item[key]
    example = next((key for key, value in item.items() if type(value) is str), "NAME")
    raise InputError(
        f"{shown(field)} holds objects with {fields.listed(item)}: name the part that is the "
        f"label, as in --labels-field {shown(f'{field}.{example}')}"
    )


def _path(field: str, nodes: list[Any]) -> str:
    if not all(type(node) is str for node in nodes):
        raise InputError(f"{shown(field)} holds {shown(nodes)}, which is not a path of names")
    return PATH_JOINT.join(nodes)


def to_flag(value: Any) -> bool | None:
    """Return what an indicator says, or None if the value is not one."""
    if type(value) is str:
        if (word := value.strip().lower()) in _FLAGS:
            return _FLAGS[word]
        with suppress(ValueError):
            value = float(word.replace(",", "."))
    return bool(value) if type(value) in (bool, int, float) and value in (0, 1) else None


def is_blank(value: Any) -> bool:
    return value is None or (type(value) is str and value.strip() in MISSING)


def from_indicators(field: str, names: Sequence[str], values: Sequence[Any]) -> list[str] | None:
    """Return the names whose value is 1 or true, or None if every value is blank."""
    known = {name: x for name, x in zip(names, values, strict=True) if not is_blank(x)}
    for name, value in known.items():
        if to_flag(value) is None:
            raise InputError(
                f"{field} should be indicators, 0 or 1, but {shown(name)} is {shown(value)}"
            )
    true = [name for name, value in known.items() if to_flag(value)]
    return convert.to_labels(field, true) if known else None


def union(lists: Sequence[list[str] | None]) -> list[str] | None:
    known = [names for names in lists if names is not None]
    return list(dict.fromkeys(name for names in known for name in names)) if known else None


def is_canonical(names: str) -> bool:
    return names.isascii() or (
        unicodedata.is_normalized("NFC", names) and not _ODD_SPACES.search(names)
    )


def canonical(name: str) -> str:
    """Return the one spelling of names that look the same: composed, and with plain spaces."""
    if is_canonical(name):
        return name
    return _ODD_SPACES.sub(" ", unicodedata.normalize("NFC", name)).strip() or name


def without_decimals(name: str) -> str:
    """A data frame writes 7 as 7.0 in any column that has a gap."""
    return name.partition(".")[0] if WHOLE_NUMBER.fullmatch(name) else name


def words_that_are_labels(cells: Sequence[str], separator: str | None) -> tuple[str, ...]:
    """Return those words for a missing value that these cells use as labels, such as `NA`."""
    words = MISSING.intersection(cells)
    others = [cell for cell in cells if cell not in MISSING]
    names = {name for cell in others for name in labels.pieces(cell, separator)}
    are_codes = bool(names) and all(name.isupper() for name in names)
    return tuple(sorted(word for word in words if word in names or (word == "NA" and are_codes)))
