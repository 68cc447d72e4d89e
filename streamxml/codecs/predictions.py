"""Predictions as JSON, with their labels written straight from arrays.

An object for each label, made only to be encoded and freed, costs a tenth of what the model does.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamxml.events.event import Event
from streamxml.events.predictions import Prediction
from streamxml.kernels.hashing import end_of_string
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Bytes, Longs, i64, u64

SCORE_DECIMALS = 6

_encode_lines = msgspec.json.Encoder().encode_lines
_BLANK: Any = msgspec.Raw(b"\0")
"""JSON escapes the NULs and line breaks in its strings, so neither can be mistaken."""
_ONE = 10**SCORE_DECIMALS
_BEFORE_NAME, _BEFORE_SCORE = tuple(b'{"label":"'), tuple(b'","score":')
_BEFORE_CONTROL, _HEX = tuple(b"\\u00"), tuple(b"0123456789abcdef")
_QUOTE, _BACKSLASH, _SPACE, _POINT, _ZERO, _COMMA, _END_LABEL, _OPEN, _CLOSE = b'"\\ .0,}[]'
_FRAME_BYTES = len(b'[{"label":"","score":0.}]') + SCORE_DECIMALS


def blanks(events: Sequence[Event], model: str, versions: Iterable[int]) -> bytes:
    """Return a line for each event: its `Prediction`, with a NUL in place of the labels."""
    ids, sources = [event.id for event in events], [event.source for event in events]
    return _encode_lines(map(Prediction, ids, repeat(_BLANK), repeat(model), versions, sources))


def fill(lines: bytes, names: bytes, places: Array, scores: Array, counts: Array) -> list[bytes]:
    """Return the lines, with the first `counts[i]` places and scores of row i in line i's blank.

    `names` is UTF-8 with a NUL after each name. `places` are numbers of names, each used once at
    most, and `scores` are probabilities.
    """
    text = np.frombuffer(names, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(text == 0) + 1])[places]
    units = np.rint(scores * _ONE).astype(np.int64).clip(0, _ONE)
    escaped = 2 * len(text) + len(_BEFORE_CONTROL) * np.count_nonzero(text < _SPACE)
    out = np.empty(len(lines) + escaped + _FRAME_BYTES * places.size, np.uint8)
    size = _fill(np.frombuffer(lines, np.uint8), text, starts, units, counts.astype(np.int64), out)
    return out[: size - 1].tobytes().split(b"\n") if size else []


@routine
def _put(out: Bytes, at: int, fragment: tuple[int, ...]) -> int:
    for byte in fragment:
        out[u64(at)] = byte
        at += 1
    return at


@routine
def _put_name(out: Bytes, at: int, text: Bytes, start: int) -> int:
    for source in range(start, end_of_string(text, start)):
        byte = i64(text[source])
        if byte < _SPACE:
            at = _put(out, at, _BEFORE_CONTROL)
            at = _put(out, at, (_HEX[byte >> 4], _HEX[byte & 15]))
        elif byte in (_QUOTE, _BACKSLASH):
            at = _put(out, at, (_BACKSLASH, byte))
        else:
            at = _put(out, at, (byte,))
    return at


@routine
def _put_score(out: Bytes, at: int, units: int) -> int:
    point = _put(out, at, (_ZERO + units // _ONE, _POINT)) - 1
    for digit in range(point + SCORE_DECIMALS, point, -1):
        out[digit] = _ZERO + units % 10
        units //= 10
    last = point + SCORE_DECIMALS
    while last > point + 1 and out[last] == _ZERO:
        last -= 1
    return last + 1


@kernel
def _fill(lines: Bytes, text: Bytes, starts: Longs, units: Longs, counts: Longs, out: Bytes) -> int:
    at = row = 0
    for byte in lines:
        if byte:
            out[u64(at)] = byte
            at += 1
            continue
        at = _put(out, at, (_OPEN,))
        for rank in range(counts[row]):
            if rank:
                at = _put(out, at, (_COMMA,))
            at = _put_name(out, _put(out, at, _BEFORE_NAME), text, starts[row, rank])
            at = _put_score(out, _put(out, at, _BEFORE_SCORE), units[row, rank])
            at = _put(out, at, (_END_LABEL,))
        at = _put(out, at, (_CLOSE,))
        row += 1
    return at
