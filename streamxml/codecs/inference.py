"""Infer the parts of a schema that are still unknown, from the records that first show them."""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from streamxml.codecs import fields, labels, values
from streamxml.codecs.documents import Documents
from streamxml.codecs.schema import OWN_TEXT, Layout, Purpose, Schema, layout_of, rows_by_layout
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import Table

log = logging.getLogger(__name__)


def infer(schema: Schema, documents: Documents, mapping: FieldMapping, purpose: Purpose) -> Schema:
    """Return `schema` with whatever these records add to it."""
    groups, _ = rows_by_layout(documents, mapping, schema, purpose)

    def strings(part: str) -> Iterator[str]:
        """Yield the strings that are not blank in one part of the records, such as their labels."""
        for layout, rows in groups.items():
            paths = getattr(layout, part) or ()
            for path in [paths] if isinstance(paths, str) else paths:
                column = fields.column(map(documents.parsed.__getitem__, rows), path)
                yield from [cell.strip() for cell in column if type(cell) is str and cell.strip()]

    for layout in groups:
        if layout.has_content:
            text = () if mapping.names_content else layout.text or OWN_TEXT
            labels_field = schema.labels or (None if mapping.labels else layout.labels)
            schema = replace(schema, has_items=True, text=schema.text or text, labels=labels_field)
    if not (mapping.label_separator or schema.separator):
        schema = replace(schema, separator=labels.separator_of(strings("labels")))
    if schema.table and not (mapping.date_order or schema.date_order):
        orders = map(values.date_order_of, strings("time"))
        schema = replace(schema, date_order=next(filter(None, orders), None))
    if schema.table and schema.day_numbers is None and (times := list(strings("time"))):
        schema = replace(schema, day_numbers=all(map(values.spreadsheet_seconds, times)))
    if schema.table and not (mapping.decimal or schema.decimal):
        marks = map(values.decimal_mark_of, strings("features"))
        schema = replace(schema, decimal=next(filter(None, marks), None))
    return schema


def check_table(table: Table, mapping: FieldMapping) -> Layout:
    """Return the layout of every row, or raise InputError if the header does not give one."""
    names = fields.listed(table.columns)
    for path in mapping.paths:
        if not fields.present([path], table.columns):
            raise InputError(f"there is no column {path!r}. The columns are {names}")
    layout = layout_of(table.columns, mapping, Schema(table=True), Purpose.EVENTS)
    if not layout.has_content:
        raise InputError(
            f"no column is recognised as text. The columns are {names}: "
            "choose with --text-field or --feature-field"
        )
    used = (*layout.text, *layout.features, layout.labels, layout.id, layout.time)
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
