"""A JSON array of events, or indented objects one after another, read an object at a time."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.files import Rows

_BETWEEN = re.compile(r"[\s,\[\]\x1a]*")
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def read_json(chunks: Iterable[bytes]) -> Iterator[Rows]:
    """Number each item by its line, or by the next free number where items share a line."""
    text, line, number, open_arrays = "", 1, 0, 0
    for piece in chain(codecs.iterdecode(chunks, "utf-8", "surrogateescape"), [None]):
        text += piece or ""
        batch: Rows = []
        start, fault = 0, None
        while True:
            gap = _BETWEEN.match(text, start)[0]  # type: ignore[index]
            start += len(gap)
            line += gap.count("\n")
            open_arrays += gap.count("[") - gap.count("]")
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
