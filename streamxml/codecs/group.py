"""The records of a batch that have one layout, as columns.

A column that is already as an Event has it passes one check by msgspec. Any other is converted
value by value, which also finds the records to refuse.
"""

import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import chain
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamxml.codecs import convert, fields, values
from streamxml.codecs.documents import Documents
from streamxml.codecs.schema import Layout, Schema
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events import limits

_Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Seconds = Annotated[float, Meta(gt=-values.LAST_EPOCH_SECOND, lt=values.LAST_EPOCH_SECOND)]
IDS = list[_Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None]
TEXTS = list[Annotated[str, Meta(max_length=limits.MAX_TEXT_CHARS)] | None]
FEATURES = list[Annotated[dict[_Name, _Finite], Meta(max_length=limits.MAX_FEATURES)] | None]
LABELS = list[Annotated[list[_Name], Meta(max_length=limits.MAX_LABELS)] | None]
TIMES = list[_Seconds | datetime | None]

Column = list[Any]


class Group:
    """Gives columns, and gathers the faults and doubts that reading them brings up."""

    def __init__(
        self,
        documents: Documents,
        rows: list[int],
        layout: Layout,
        mapping: FieldMapping,
        schema: Schema,
    ) -> None:
        self.rows = rows
        self.faults: dict[int, str] = {}
        self.doubts: list[str] = []
        self.records, self.documents = documents.of_rows(rows)
        self.absent: Column = [None] * len(rows)
        """The column of any field that the layout lacks."""
        self.layout, self.mapping, self.schema = layout, mapping, schema

    def values(self, path: str | None) -> Column:
        if path is None:
            return self.absent
        column = fields.column(self.documents, path)
        return self.each(_tidy_cell, column) if self.schema.table else column

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Column:
        """Apply a function to each row. A row that it refuses keeps its first reason."""
        results = []
        for row, arguments in zip(self.rows, zip(*columns, strict=True), strict=True):
            try:
                results.append(function(*arguments))
            except InputError as error:
                self.faults.setdefault(row, str(error))
                results.append(None)
        return results

    def converted(self, column: Column, ready: Any, function: Callable[[Any], Any]) -> Column:
        """Return the column if it has the type `ready`, and else convert each value."""
        if column is self.absent:
            return column
        try:
            checked: Column = msgspec.convert(column, ready)
            has_names = ready is LABELS or ready is FEATURES
            if not has_names or "\0" not in "".join(all_names(checked)):
                return checked
        except msgspec.ValidationError:
            pass
        return self.each(function, map(convert.plain, column))


def all_names(column: Column) -> Iterable[str]:
    return chain.from_iterable(filter(None, column))


def _tidy_cell(cell: str | None) -> str | None:
    if cell and not cell.isascii():
        convert.encodable(cell, "the row is not valid UTF-8: set --encoding")
    return cell and cell.strip().replace("\r\n", "\n")
