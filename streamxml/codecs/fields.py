"""Find fields by dotted path, and recognise the obvious names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from streamxml.errors import InputError

TEXT_NAMES = (
    *("title", "subject", "headline", "summary", "question", "abstract"),
    *("description", "body", "body(html)", "bodyhtml", "text", "content", "message"),
)
"""In the order in which they are joined, whatever their order in the record."""
TABLE_TEXT_NAMES = ("name", *TEXT_NAMES)
"""In a table `name` is a product's, where in a stream it is as often a sender's."""
LABEL_NAMES = ("labels", "label", "tags", "tag", "categories", "category")
ID_NAMES = ("id",)
TIME_NAMES = ("ts", "timestamp", "createdat", "creationdate", "created", "datetime", "date")
FIELDS_LISTED = 30
NAME_SHOWN = 50


def fold(name: str) -> str:
    """Make `Created At`, `created_at` and `createdAt` one name."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", name)
    return name.replace("_", "").replace(" ", "").replace("-", "").strip("\ufeff\t\r\xa0").lower()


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


def present(paths: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    """Return those of `paths` that lead into a record with these fields."""
    folded = set(map(fold, names))
    return tuple(path for path in paths if folded & {fold(path), fold(path.partition(".")[0])})


def numbered(names: Iterable[str]) -> tuple[str, ...]:
    """Tell apart a header's repeated names: `Labels`, `Labels (2)`, `Labels (3)`."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(unique)


def repeats(name: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that `numbered` made of a repeated `name`."""
    pattern = re.compile(rf"{re.escape(fold(name))}\(\d+\)")
    return [other for other in names if pattern.fullmatch(fold(other))]


def numbered_labels(names: Collection[str], first: str | None) -> list[str]:
    """Return the columns that go on from the labels in `first`, such as `tag2` or `Labels.1`."""
    stems = [fold(first).removesuffix("s")] if first else ["label", "tag", "category"]
    for stem in stems:
        pattern = re.compile(rf"{re.escape(stem)}s?[.(]?\d+\)?")
        if found := [name for name in names if pattern.fullmatch(fold(name))]:
            return found
    return []


def column(documents: Sequence[dict[str, Any]], path: str) -> list[Any]:
    try:
        return list(map(itemgetter(path), documents))
    except KeyError:
        return [lookup(fields, path) for fields in documents]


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
        while isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict) and value and name != "features":
            yield from (f"{name}.{path}" for path in leaf_paths(value))
        else:
            yield name


def listed(names: Iterable[str]) -> str:
    first = [repr(name[:NAME_SHOWN]) for name in islice(names, FIELDS_LISTED + 1)]
    if len(first) > FIELDS_LISTED:
        first[-1] = "..."
    return ", ".join(first) or "none"
