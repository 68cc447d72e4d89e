"""Signs that an input is not read as its owner meant. Each names what settles it."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from streamxml.codecs import fields, labels
from streamxml.codecs.schema import Purpose, Schema, layout_of
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events.event import Event

FEWEST_TO_JUDGE = 20
PROSE_WORDS = 3
"""A field with this many words in most records, and few repeats, is text."""
_COLUMN_NAMES = (*fields.TEXT_NAMES, *fields.LABEL_NAMES, *fields.ID_NAMES)
_DECIMAL_CATEGORY = re.compile(r".+=-?\d+[.,]\d+")


@dataclass
class Sample:
    """The first events of an input, and the mappings that they came from."""

    mapping: FieldMapping
    schema: Schema
    expect_labels: bool
    events: list[Event] = field(default_factory=list)
    documents: list[dict[str, Any]] = field(default_factory=list)


def find(sample: Sample) -> Iterator[str]:
    yield from _lacks(sample)
    yield from _not_data(sample)
    yield from _text_left_out(sample)
    yield from _repeated_items(sample)
    yield from _numbers_in_strings(sample)
    lists = [event.labels for event in sample.events if event.labels]
    counts = Counter(name for names in lists for name in names)
    yield from _odd_labels(lists, counts)
    if not sample.mapping.label_separator:
        yield from _odd_separator(lists, set(counts), sample)


def _lacks(sample: Sample) -> Iterator[str]:
    def lack(what: str) -> str:
        names = fields.listed(fields.leaf_paths(sample.documents[-1]))
        count = len(sample.events)
        return f"none of the first {count} events has {what}. The last one's fields are {names}"

    if not any(event.has_content for event in sample.events):
        yield lack("text or features (see --text-field)")
    elif all(event.text == "" for event in sample.events):
        yield lack("a word of text (see --text-field)")
    elif sample.expect_labels:
        yield lack("labels (see --labels-field, which is repeated for columns of 0 and 1)")
    named = [path for path in sample.mapping.paths if path not in sample.mapping.label_fields]
    unseen = [x for x in named if all(v is None for v in fields.column(sample.documents, x))]
    if unseen:
        yield lack(f"a value in {fields.listed(unseen)}")


def _not_data(sample: Sample) -> Iterator[str]:
    """With --no-header, nothing marks where the data starts."""
    if not (sample.mapping.no_header and sample.schema.table):
        return
    rows = [[cell for cell in row.values() if cell.strip()] for row in sample.documents]
    first, source = rows[0], sample.events[0].source
    if len(first) == 1 and sum(len(cells) > 1 for cells in rows) > len(rows) / 2:
        yield (
            f"a first row that looks like a title is read as an item: {source} has only "
            f"{shown(first[0])}. If it is one, delete it"
        )
    elif len(fields.matching(first, _COLUMN_NAMES)) > 1:
        yield (
            f"a first row that looks like a header is read as an item: {source} has "
            f"{fields.listed(first)}. If it is one, leave out --no-header"
        )


def _text_left_out(sample: Sample) -> Iterator[str]:
    if sample.mapping.names_content:
        return
    unused: dict[str, list[str]] = defaultdict(list)

    @functools.cache
    def paths_read(names: tuple[str, ...]) -> Collection[str]:
        return layout_of(names, sample.mapping, sample.schema, Purpose.EVENTS).paths

    for document in sample.documents:
        with suppress(InputError):
            used = paths_read(tuple(document))
            for name, value in document.items():
                if type(value) is str and value.strip() and name not in used:
                    unused[name].append(value)
    left_out = [name for name in unused if _is_text(name, unused[name], len(sample.documents))]
    if left_out:
        yield (
            f"some fields look like text but are left out: {fields.listed(left_out)}. "
            "Name each field to read with --text-field"
        )


def _is_text(name: str, cells: list[str], records: int) -> bool:
    if fields.fold(name) in fields.TEXT_NAMES:
        return True
    prose = {cell for cell in cells if sum(map(str.isalpha, cell.split())) >= PROSE_WORDS}
    return len(prose) > max(records / 3, 1)


def _repeated_items(sample: Sample) -> Iterator[str]:
    """A table in long form has a row for each of an item's labels."""
    repeats = [
        second.source
        for first, second in pairwise(sample.events)
        if (first.text, first.features) == (second.text, second.features)
        and (first.id == second.id or first.id == first.source)
        and len(first.labels or ()) == len(second.labels or ()) == 1
        and first.labels != second.labels
        and not second.partial
    ]
    if len(repeats) > max(len(sample.events) / 20, 1) and not sample.mapping.envelope:
        yield (
            f"items repeat with another label, and each row teaches that the others are wrong: "
            f"see {repeats[0]}. Put an item's labels in one row, or add a column 'partial' of true"
        )


def _numbers_in_strings(sample: Sample) -> Iterator[str]:
    names = {name for event in sample.events for name in event.features or ()}
    decimals = sorted(filter(_DECIMAL_CATEGORY.fullmatch, names))
    if len(decimals) > max(len(sample.events) / 2, 1):
        yield (
            f"numbers in strings are read as categories: {shown(decimals[0])}. "
            "Write them without quotes"
        )


def _odd_labels(lists: list[list[str]], counts: Counter[str]) -> Iterator[str]:
    if set(counts) <= {"0", "1"} and min(map(len, lists), default=0) > 1:
        yield (
            f"the labels look like indicators, but are read as the names '0' and '1': "
            f"{shown(lists[0])}. Give names, or a --labels-field for each column of 0 and 1"
        )
    if len(lists) == counts.total() >= FEWEST_TO_JUDGE and len(counts) > 0.95 * len(lists):
        yield (
            f"nearly every label is unique: {len(counts)} in {len(lists)} events, such as "
            f"{shown(lists[0][0])}. See --labels-field and --label-separator"
        )
    spellings = defaultdict(list)
    for name in counts:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")].append(name)
    if variants := [names for names in spellings.values() if len(names) > 1]:
        yield (
            f"some labels differ only in case or the like: {fields.listed(variants[0])}. "
            "`streamxml labels rename` merges them"
        )


def _odd_separator(lists: list[list[str]], names: set[str], sample: Sample) -> Iterator[str]:
    cells = fields.column(sample.documents, sample.schema.labels or "labels")
    if not sample.mapping.labels and str not in map(type, cells):
        return  # Lists say for themselves where a label ends.
    # Spaces, slashes and the like are in many names, so they count only where nothing else splits.
    is_split = any(len(names) > 1 for names in lists)
    for mark in (*labels.SEPARATORS, *("" if is_split else "# /+&")):
        if joined := labels.joins_labels(mark, names):
            yield (
                f"some labels look like several in one: {shown(joined[0])}. "
                f"If they are, pass --label-separator {mark!r}"
            )
    if not is_split and (with_commas := [name for name in names if ", " in name]):
        yield (
            f"commas are read as part of a label: {shown(min(with_commas))}. "
            "Pass --label-separator ',' to split there, or --label-separator none"
        )
