"""Infer the parts of a schema that are still unknown, from the records that first show them."""

import logging
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from streamxml.codecs import annotations, fields, labels, values, vectors
from streamxml.codecs.documents import Documents
from streamxml.codecs.schema import OWN_TEXT, Layout, Purpose, Schema, layout_of, rows_by_layout
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import InputFile, Table

log = logging.getLogger(__name__)

_UNIT = re.compile(r"\D{1,12}[23]?[)\]]?")
_NUMERIC = re.compile(r"\W{0,2}\d[\d\W]*")


def infer(
    schema: Schema,
    documents: Documents,
    mapping: FieldMapping,
    purpose: Purpose,
    is_sample: bool = False,
) -> Schema:
    """Return `schema` with whatever these records add to it.

    A file's sample is also judged as a whole, which tells more than any one of its records.
    """
    groups, _ = rows_by_layout(documents, mapping, schema, purpose)

    def column(part: str) -> list[Any]:
        """Return every value in one part of the records, such as their labels."""
        found = []
        for layout, rows in groups.items():
            paths = getattr(layout, part) or ()
            for path in [paths] if isinstance(paths, str) else paths:
                found += fields.column(documents.of_rows(rows)[1], path)
        return found

    def strings(part: str) -> list[str]:
        cells = [cell for cell in column(part) if type(cell) is str]
        if part == "labels" and not schema.legacy:
            cells = [cell for cell in map(annotations.unpack, cells) if type(cell) is str]
        return list(filter(None, map(str.strip, cells)))

    for layout in groups:
        if layout.has_content:
            text = () if mapping.names_content else layout.text or OWN_TEXT
            first = None if mapping.labels else next(iter(layout.labels), None)
            schema = replace(
                schema, has_items=True, text=schema.text or text, labels=schema.labels or first
            )
        elif layout.labels == ("labels",) and schema.text == OWN_TEXT and not mapping.labels:
            # Feedback in streamxml's names settles them too. With other items it says nothing.
            schema = replace(schema, labels=schema.labels or "labels")
    has_several = len(mapping.label_fields) > 1 or any(len(x.labels) > 1 for x in groups)
    if has_several and schema.indicators is None:
        known = [value for value in column("labels") if not annotations.is_blank(value)]
        # A few dirty cells are refused, and must not turn the rest into the labels `0` and `1`.
        others = list(map(annotations.to_flag, known)).count(None)
        schema = replace(schema, indicators=others <= len(known) / 10 if known else None)
    if mapping.vector and schema.vector_length is None:
        schema = replace(schema, vector_length=vectors.first_length(column("vector")))
    if is_sample and not schema.legacy:
        schema = _with_label_spelling(schema, strings("labels"), mapping)
    if not (mapping.label_separator or schema.separator):
        schema = replace(schema, separator=labels.separator_of(strings("labels")))
    if schema.table and not (mapping.date_order or schema.date_order):
        orders = map(values.date_order_of, strings("time"))
        schema = replace(schema, date_order=next(filter(None, orders), None))
    if schema.table and schema.day_numbers is None and (times := strings("time")):
        schema = replace(schema, day_numbers=all(map(values.spreadsheet_seconds, times)))
    if schema.table and not (mapping.decimal or schema.decimal):
        marks = map(values.decimal_mark_of, strings("features"))
        schema = replace(schema, decimal=next(filter(None, marks), None))
    return schema


def _with_label_spelling(schema: Schema, cells: list[str], mapping: FieldMapping) -> Schema:
    separator = mapping.label_separator or schema.separator or labels.separator_of_sample(cells)
    names = {name for cell in set(cells) for name in labels.pieces(cell, separator)}
    return replace(
        schema,
        separator=None if mapping.label_separator else separator,
        whole_labels=schema.table and all(map(annotations.WHOLE_NUMBER.fullmatch, names or [""])),
        label_words=annotations.words_that_are_labels(cells, separator),
    )


def check_table(table: Table, mapping: FieldMapping) -> Layout:
    """Return the layout of every row, or raise InputError if the header does not give one."""
    names = fields.listed(table.columns)
    for path in filter(None, (*mapping.paths, mapping.vector)):
        if not fields.present([path], table.columns):
            raise InputError(f"there is no column {path!r}. The columns are {names}")
    layout = layout_of(table.columns, mapping, Schema(table=True), Purpose.EVENTS)
    if not layout.has_content:
        raise InputError(
            f"no column is recognised as text. The columns are {names}: "
            "choose with --text-field or --feature-field. If that is a row of data, add --no-header"
        )
    used = (*layout.text, *layout.features, layout.id, layout.time)
    for name in filter(None, used):
        if repeats := fields.repeats(name, table.columns):
            raise InputError(f"{len(repeats) + 1} columns are named {name!r}: rename all but one")
    if layout.time and not mapping.time:
        log.info("reading times from %r (--time-field changes that)", layout.time)
    if not layout.labels:
        log.info("no labels are recognised among %s: see --labels-field", names)
    return layout


def announce(before: Schema, after: Schema) -> None:
    """Log each part that has just been inferred, with the flag that overrules it."""
    if after.text not in (before.text, OWN_TEXT):
        log.info("reading text from %s (--text-field changes that)", fields.listed(after.text))
    if after.labels not in (before.labels, "labels"):
        log.info("reading labels from %r (--labels-field changes that)", after.labels)
    if after.separator != before.separator:
        log.info("splitting labels at %r (--label-separator changes that)", after.separator)
    if after.date_order != before.date_order:
        log.info("reading dates as %s (--date-order changes that)", after.date_order)
    if after.decimal != before.decimal:
        log.info("reading %r as the decimal mark (--decimal changes that)", after.decimal)


def describe(documents: Documents, mapping: FieldMapping, schema: Schema) -> dict[str, str]:
    """Return in words where each part of an event is, what is left out, and what was inferred."""
    layouts, _ = rows_by_layout(documents, mapping, schema, Purpose.EVENTS)
    used = {path for layout in layouts for path in layout.paths}
    leaves = (fields.leaf_paths(x) for x in documents.parsed if type(x) is dict)
    folded = tuple(f"{fields.fold(path)}." for path in used)
    parts: dict[str, Sequence[str | None]] = {
        "Text": [path for layout in layouts for path in layout.text],
        "Features": [path for layout in layouts for path in layout.features],
        "Vector": [layout.vector for layout in layouts],
        "Labels": [path for layout in layouts for path in layout.labels],
        "Id": [layout.id for layout in layouts],
        "Time": [layout.time for layout in layouts],
        "Left out": [x for x in chain(*leaves) if not f"{fields.fold(x)}.".startswith(folded)],
        "Separator": [mapping.label_separator or schema.separator],
        "Dates": [mapping.date_order or schema.date_order],
        "Decimals": [mapping.decimal or schema.decimal],
    }
    found = {name: list(dict.fromkeys(filter(None, paths))) for name, paths in parts.items()}
    always = ("Text", "Labels", "Left out")
    return {name: fields.listed(paths) for name, paths in found.items() if paths or name in always}


def starts_with_units(file: InputFile) -> bool:
    """Whether a table's first row has only a word or a sign, such as `kg`, above some numbers."""
    rows = [record.parsed for record in file.sample[:2] if isinstance(record.parsed, dict)]
    if not file.table or len(rows) < 2:
        return False
    filled = [name for name, cell in rows[0].items() if cell.strip()]
    return all(
        _UNIT.fullmatch(rows[0][name].strip()) and _NUMERIC.fullmatch(rows[1][name].strip())
        for name in filled
    )
