"""A JSON array of events, or indented objects one after another, read an object at a time.

The array may be wrapped in an object, as an API returns it: `{"count": 2, "results": [...]}`.
"""

import codecs
import json
import re
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from streamxml.codecs import fields
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.files import Rows

_BETWEEN = re.compile(r"[\s,\[\]\x1a]*")
_ARRAY_OF_OBJECTS = re.compile(r'"([^"\\]{1,100})"\s*:\s*(\[)\s*(?=\{)')
_KEY = re.compile(r'"([^"\\]{1,100})"\s*:')
ARRAYS_TRIED = 20
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def wrapped_array(head: bytes, mapping: FieldMapping, is_cut: bool) -> int | None:
    """Return the byte at which the items start, if the first object only wraps them.

    `is_cut` says that the object may go on past `head`.
    """
    text = head.decode(errors="surrogateescape").lstrip()
    start = _items_start(text, mapping) if text.startswith("{") else None
    if start is None:
        return None
    try:
        outer, end = _scan(text)
    except (json.JSONDecodeError, RecursionError):
        if not is_cut:
            return None
        outer, end = _KEY.findall(text, 0, start), len(text)
    if start > end or _has_content(outer, mapping) or _has_labels(outer, mapping):
        return None
    return len(head) - len(text[start:].encode(errors="surrogateescape"))


def _items_start(text: str, mapping: FieldMapping) -> int | None:
    for array in islice(_ARRAY_OF_OBJECTS.finditer(text), ARRAYS_TRIED):
        with suppress(json.JSONDecodeError, RecursionError):
            if _has_content(_scan(text, array.end())[0], mapping):
                return array.start(2)
    return None


def _has_content(names: Collection[str], mapping: FieldMapping) -> bool:
    paths = (*mapping.text, *mapping.features) or (*fields.TEXT_NAMES, "features")
    return bool(fields.present(paths, names))


def _has_labels(names: Collection[str], mapping: FieldMapping) -> bool:
    """A wrapper may list the set's labels, so it takes an id as well to make feedback of it."""
    return "id" in names and bool(fields.present(mapping.label_fields or ["labels"], names))


def read_wrapped(
    head: bytes, start: int, chunks: Iterator[bytes], mapping: FieldMapping
) -> Iterator[Rows]:
    pieces = codecs.iterdecode(chain([head[start:]], chunks), "utf-8", "surrogateescape")
    tail = yield from _read_items(pieces, 1 + head.count(b"\n", 0, start), one_array=True)
    for piece in chain([""], pieces):
        if _items_start(tail + piece, mapping) is not None:
            raise InputError("only the first array of items was read: give each a file of its own")
        tail = piece or tail


def read_json(chunks: Iterable[bytes]) -> Iterator[Rows]:
    return _read_items(codecs.iterdecode(chunks, "utf-8", "surrogateescape"), 1, one_array=False)


def _read_items(pieces: Iterator[str], line: int, one_array: bool) -> Generator[Rows, None, str]:
    """Number each item by its line, or by the next free number where items share a line.

    With `one_array`, stop where it closes, and return the text in hand after it.
    """
    text, number, open_arrays = "", 0, 0
    for piece in chain(pieces, [None]):
        text += piece or ""
        batch: Rows = []
        start, fault = 0, None
        while True:
            gap = _BETWEEN.match(text, start)[0]  # type: ignore[index]
            start += len(gap)
            line += gap.count("\n")
            open_arrays += gap.count("[") - gap.count("]")
            if one_array and "]" in gap:
                yield batch
                return text[start:]
            if start == len(text):
                break
            try:
                _, end = _scan(text, start)
            except json.JSONDecodeError as error:
                fault = line + text.count("\n", start, error.pos), f"not valid JSON: {error.msg}"
                break
            except RecursionError:
                fault = line, "nested too deeply"
                break
            number = max(line, number + 1)
            batch.append((number, text[start:end].encode(errors="surrogateescape"), None))
            line += text.count("\n", start, end)
            start = end
        yield batch
        text = text[start:]
        # Until then, the fault may be only that the rest of the item has yet to be read.
        if fault and (piece is None or len(text) > MAX_RECORD_BYTES):
            raise InputError(f"the item at line {fault[0]} is {fault[1]}")
    if open_arrays:
        raise InputError(f"the array is cut off at line {line}")
    return ""
