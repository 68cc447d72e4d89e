"""Weka's ARFF, dense or sparse, as MEKA and Mulan use it for multi-label data."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

from streamxml.codecs import fields
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.files import Rows
from streamxml.files.lines import parse_lines, read_jsonl

log = logging.getLogger(__name__)

START = re.compile(rb"(?:\s*%[^\n]*\n)*\s*@relation\b", re.IGNORECASE)
_MEKA_COUNT = re.compile(r"-C\s+(-?\d+)")
"""In the relation's name: the labels are the first N attributes, or the last if N is negative."""
_DATE_TYPE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*""")

Attribute = tuple[str, str | list[str]]
"""A name, and a type or the values of a nominal attribute."""


def read_arff(blocks: Iterable[list[bytes]], mapping: FieldMapping) -> Iterator[Rows]:
    header: list[str] = []
    size, relation = 0, None
    for rows in read_jsonl(blocks):
        rows = [row for row in rows if not row[1].lstrip().startswith(b"%")]
        start = 0
        while relation is None and start < len(rows):
            line = rows[start][1].decode(errors="replace")
            start, size = start + 1, size + len(line)
            limits.check_size("the ARFF header", size, limits.MAX_RECORD_BYTES, "bytes or more")
            header.append(line)
            if line.strip().lower().startswith("@data"):
                relation = _Relation(header, mapping)
        if relation:
            yield parse_lines(rows[start:], relation.event)
    if relation is None:
        raise InputError("the ARFF header is not followed by @data")


class _Relation:
    """Makes an event of each line: strings are text, and other attributes features or labels."""

    def __init__(self, header: list[str], mapping: FieldMapping) -> None:
        import arff

        self._header = [_DATE_TYPE.sub(r"\1string", line) for line in header]
        self._line = ""
        self._rows: dict[bool, Iterator[Any]] = {}
        try:
            declared = arff.load([*self._header], return_type=arff.DENSE_GEN)
        except (arff.ArffException, ValueError) as error:
            raise InputError(f"the ARFF header cannot be read: {error}") from None
        self._attributes: list[Attribute] = declared["attributes"]
        names = [name for name, _ in self._attributes]
        for path in set(mapping.paths).difference(names):
            raise InputError(f"there is no attribute {path!r} among {fields.listed(names)}")
        self._labels = set(mapping.label_fields or _labels(declared["relation"], self._attributes))
        self._id, self._time = mapping.id or "id", mapping.time
        lines = [line for line in header if line.strip().lower().startswith("@attribute")]
        dates = {name for name, line in zip(names, lines, strict=True) if _DATE_TYPE.match(line)}
        self._content = {*mapping.text, *mapping.features} or set(names) - dates

    def event(self, line: str) -> dict[str, Any]:
        event: dict[str, Any] = {"labels": []}
        texts, features = [], {}
        for index, value in self._values(line):
            name, kind = self._attributes[index]
            if name in self._labels:
                if value is None:
                    event["partial"] = True
                elif not _is_binary(kind) and isinstance(value, str):
                    event["labels"].append(value)
                elif float(value):
                    event["labels"].append(name)
            elif name in (self._id, self._time):
                event["id" if name == self._id else "ts"] = value
            elif name not in self._content or value is None:
                continue
            elif kind == "STRING":
                texts.append(value)
            elif value := float(value) if _is_binary(kind) else value:
                features[name] = value
        if event.get("partial") and not event["labels"]:
            event |= {"labels": None, "partial": False}
        content = {"text": "\n".join(texts)} if texts else {}
        return event | content | ({"features": features} if features or not texts else {})

    def _values(self, line: str) -> Iterable[tuple[int, Any]]:
        """Have liac-arff parse one line. A fault ends its generator, which is made anew."""
        import arff

        self._line, is_sparse = line, line.lstrip().startswith("{")
        if is_sparse not in self._rows:
            source = chain(self._header, iter(lambda: self._line, None))
            form = arff.LOD_GEN if is_sparse else arff.DENSE_GEN
            self._rows[is_sparse] = arff.load(source, return_type=form)["data"]
        try:
            values = next(self._rows[is_sparse])
        except (arff.ArffException, ValueError, OverflowError) as error:
            del self._rows[is_sparse]
            raise InputError(f"the row does not fit the header ({type(error).__name__})") from None
        return sorted(values.items()) if is_sparse else enumerate(values)


def _is_binary(kind: str | list[str]) -> bool:
    return isinstance(kind, list) and sorted(kind) == ["0", "1"]


def _labels(relation: str, attributes: list[Attribute]) -> list[str]:
    names = [name for name, _ in attributes]
    if match := _MEKA_COUNT.search(relation):
        count = int(match[1])
        return names[:count] if count > 0 else names[count:]
    last = len(list(takewhile(_is_binary, (kind for _, kind in reversed(attributes)))))
    if 1 < last < len(names):
        message = "taking the last %d attributes as labels: %s. --labels-field or -C N settles that"
        log.warning(message, last, fields.listed(names[-last:]))
        return names[-last:]
    if last <= 1 and isinstance(attributes[-1][1], list):
        return names[-1:]  # Weka's class.
    raise InputError(
        "the file does not say which attributes are labels: name each with --labels-field, or put "
        "-C N in the @relation for the first N, or -C -N for the last N"
    )
