"""Find fields by dotted path, and recognise the obvious names."""

import functools
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from streamxml.codecs.values import shown
from streamxml.errors import InputError

TEXT_NAMES = (
    *("title", "subject", "headline", "summary", "question", "abstract"),
    *("description", "body", "text", "content", "message"),
)
"""In the order in which they are joined, whatever their order in the record."""
LABEL_NAMES = ("labels", "label", "tags", "tag", "categories", "category")
ID_NAMES = ("id",)
TIME_NAMES = ("ts", "timestamp", "createdat", "creationdate", "created", "datetime", "date")
LIST_FIELDS = ("rejected", "known", "allow", "deny")
FIELDS_LISTED = 30
CACHED_CHARS = 2000


class Shape(NamedTuple):
    """How a record spells the names that are recognised."""

    id: str
    ts: str
    features: str
    text: list[str]
    lists: list[str]


def fold(name: str) -> str:
    """Make `Created At`, `created_at` and `createdAt` one name."""
    return name.replace("_", "").replace(" ", "").replace("-", "").strip("\ufeff\t\r\xa0").lower()


def shape_of(record: dict[str, Any]) -> Shape:
    names = tuple(record)
    small = len("".join(names)) + len(names) < CACHED_CHARS
    return _shape(names) if small else _shape.__wrapped__(names)


@functools.lru_cache(maxsize=128)
def _shape(names: tuple[str, ...]) -> Shape:
    def spelling(name: str) -> str:
        return name if name in names else next(iter(matching(names, (name,))), name)

    text, lists = matching(names, TEXT_NAMES), [name for name in LIST_FIELDS if name in names]
    return Shape(spelling("id"), spelling("ts"), spelling("features"), text, lists)


def matching(names: Iterable[str], wanted: tuple[str, ...]) -> list[str]:
    """Return those of `names` that are spellings of a `wanted` name, in the wanted order."""
    found = [name for name in names if fold(name) in wanted]
    return sorted(found, key=lambda name: wanted.index(fold(name)))


def guess_labels(names: Iterable[str]) -> str | None:
    """Return the field that holds labels, and refuse to choose between equals."""
    found = matching(names, LABEL_NAMES)
    if len(found) > 1 and fold(found[0]) != "labels":
        raise InputError(f"labels could be in {listed(found)}: choose one with --labels-field")
    return found[0] if found else None


def lookup(record: Any, path: str) -> Any:
    """Follow a dotted path, in any letter case. Through a list, it gives a list."""
    if type(record) is list:
        found = (lookup(item, path) for item in record)
        return [value for value in found if value is not None]
    if type(record) is not dict:
        return None
    if path in record:
        return record[path]
    head, _, rest = path.partition(".")
    if head in record:
        return lookup(record[head], rest)
    whole, first = fold(path), fold(head) if rest else None
    for name, value in record.items():
        if (folded := fold(name)) == whole:
            return value
        if folded == first:
            return lookup(value, rest)
    return None


def leaf_paths(record: dict[str, Any]) -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value and name != "features":
            yield from (f"{name}.{path}" for path in leaf_paths(value))
        else:
            yield name


def listed(names: Iterable[str]) -> str:
    first = [shown(name) for name in islice(names, FIELDS_LISTED + 1)]
    if len(first) > FIELDS_LISTED:
        first[-1] = "..."
    return ", ".join(first) or "none"
