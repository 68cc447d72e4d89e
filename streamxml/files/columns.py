"""Make events of a table's rows. How a column is spelled is judged from many of its cells."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streamxml.codecs import fields, values
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError

log = logging.getLogger(__name__)

Row = Sequence[str]

FOOTERS = ("total", "totals", "grand total", "sum", "```")


class Columns:
    """The role of each column. Records use the names that the mapping's decoder looks for."""

    def __init__(self, header: Row, mapping: FieldMapping, likely_decimal: str | None) -> None:
        self._header = [name.strip() for name in header]
        self._mapping = mapping
        self._splitter = values.LabelSplitter(mapping.label_separator)
        self._date_order = mapping.date_order
        self._decimal = mapping.decimal
        self._likely_decimal = likely_decimal
        self._counts_days: bool | None = None
        named = {self._find(path) for path in (*mapping.text, *mapping.features, mapping.labels)}
        free = [name for index, name in enumerate(self._header) if index not in named]
        text = mapping.text if mapping.names_content else fields.matching(free, fields.TEXT_NAMES)
        self._text = {name: self._require(name) for name in text}
        self._features = {name: self._require(name) for name in mapping.features}
        if not self._text and not self._features:
            raise InputError(
                f"no column is recognised as text. The columns are {fields.listed(self._header)}: "
                "choose with --text-field or --feature-field"
            )
        labels = mapping.labels or fields.guess_labels(free)
        self._labels = self._require(labels) if labels else None
        self._id = self._choose(mapping.id, fields.matching(free, fields.ID_NAMES))
        self._time = self._choose(mapping.time, fields.matching(free, fields.TIME_NAMES))
        self._lists = {name: self._find(name) for name in fields.LIST_FIELDS if name in free}
        self._partial = self._find("partial") if "partial" in free else None
        self._announce()

    def _find(self, name: str | None) -> int | None:
        if name is None:
            return None
        found = [i for i, column in enumerate(self._header) if column == name] or [
            i for i, column in enumerate(self._header) if fields.fold(column) == fields.fold(name)
        ]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {name!r}: rename all but one")
        return found[0] if found else None

    def _require(self, name: str) -> int:
        if (index := self._find(name)) is None:
            columns = fields.listed(self._header)
            raise InputError(f"there is no column {name!r}. The columns are {columns}")
        return index

    def _choose(self, given: str | None, guesses: list[str]) -> int | None:
        return self._require(given) if given else self._find(next(iter(guesses), None))

    def _announce(self) -> None:
        roles = {"labels": self._labels, "id": self._id, "time": self._time}
        chosen = [f"text from {fields.listed(self._text)}"] if self._text else []
        chosen += [f"{role} from {self._header[i]!r}" for role, i in roles.items() if i is not None]
        log.info("reading %s", "; ".join(chosen or ["features"]))
        if self._labels is None:
            columns = fields.listed(self._header)
            log.info("no labels are recognised among %s: see --labels-field", columns)

    def observe(self, rows: Sequence[Row]) -> None:
        """Settle the separator, the order of dates and the decimal mark, where rows show them."""
        if self._labels is not None:
            with suppress(InputError):  # The row at fault is refused in its turn.
                self._splitter.observe(row[self._labels] for row in rows)
        if self._time is not None and self._date_order is None:
            orders = (values.date_order_of(row[self._time]) for row in rows)
            self._date_order = next(filter(None, orders), None)
        if self._time is not None and self._counts_days is None:
            times = [time for row in rows if (time := row[self._time].strip())]
            self._counts_days = all(map(values.spreadsheet_seconds, times)) if times else None
        if self._decimal is None:
            cells = (row[index] for row in rows for index in self._features.values())
            self._decimal = next(filter(None, map(values.decimal_mark_of, cells)), None)

    def is_footer(self, row: Row) -> bool:
        """Whether a row is a total or a code fence: one word, and neither text nor labels."""
        roles = (*self._text.values(), self._labels)
        others = (row[index] for index in roles if index)
        return row[0].strip().casefold() in FOOTERS and not any(map(str.strip, others))

    def record(self, row: Row) -> dict[str, Any]:
        mapping = self._mapping
        text = {
            name: row[index].strip().replace("\r\n", "\n") for name, index in self._text.items()
        }
        record: dict[str, Any] = {}
        if self._id is not None:
            record[mapping.id or "id"] = row[self._id].strip() or None
        record |= (
            text if mapping.names_content else {"text": "\n".join(filter(None, text.values()))}
        )
        record |= {name: self._feature(row[index]) for name, index in self._features.items()}
        for name, index in (*self._lists.items(), (mapping.labels or "labels", self._labels)):
            if index is not None:
                record[name] = self._splitter.split(row[index])
        if self._partial is not None:
            record["partial"] = row[self._partial]
        if self._time is not None:
            record[mapping.time or "ts"] = self._seconds(row[self._time].strip())
        return record

    def _feature(self, cell: str) -> float | str | None:
        cell = cell.strip()
        if cell in values.MISSING or values.SPREADSHEET_ERROR.fullmatch(cell):
            return None
        if cell.lower() in ("true", "false"):
            return cell.lower()
        number = values.parse_number(cell, self._decimal or self._likely_decimal)
        return cell if number is None else number

    def _seconds(self, cell: str) -> float | None:
        if self._counts_days and (seconds := values.spreadsheet_seconds(cell)):
            return seconds
        try:
            return None if cell in values.MISSING else values.parse_time(cell, self._date_order)
        except InputError as error:
            if self._mapping.time:
                raise
            # Nobody asked for this column, so it is no reason to refuse the file.
            log.warning("leaving times out from here on, because %s", error)
            self._time = None
            return None
