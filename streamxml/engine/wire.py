"""Ranked labels as JSON, written straight from arrays.

An object for each label, made only to be encoded and freed, costs a tenth of what the model does.
"""

import numpy as np

from streamxml.compiled.hashing import end_of_string
from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.types import Array, Bytes, Longs, i64

SCORE_DECIMALS = 6

_ONE = 10**SCORE_DECIMALS
_BEFORE_NAME, _BEFORE_SCORE = tuple(b'{"label":"'), tuple(b'","score":')
_BEFORE_CONTROL, _HEX = tuple(b"\\u00"), tuple(b"0123456789abcdef")
_QUOTE, _BACKSLASH, _SPACE, _POINT, _ZERO, _COMMA, _END_LABEL, _OPEN, _CLOSE = b'"\\ .0,}[]'
_FRAME_BYTES = len(b'[{"label":"","score":0.}]\0') + SCORE_DECIMALS


def label_lists(names: bytes, places: Array, scores: Array, counts: Array) -> list[bytes]:
    """Return a JSON array of `ScoredLabel` for each row, of its first `counts[row]` places.

    `names` is UTF-8 with a NUL after each name. `places` are numbers of names, each used once at
    most, and `scores` are probabilities.
    """
    text = np.frombuffer(names, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(text == 0) + 1])
    units = np.rint(scores * _ONE).astype(np.int64).clip(0, _ONE)
    escaped = 2 * len(text) + len(_BEFORE_CONTROL) * np.count_nonzero(text < _SPACE)
    out = np.empty(escaped + _FRAME_BYTES * places.size, np.uint8)
    size = _write_lists(text, starts[places], units, counts.astype(np.int64), out)
    return out[:size].tobytes().split(b"\0")[:-1]


@routine
def _put(out: Bytes, at: int, fragment: tuple[int, ...]) -> int:
    for byte in fragment:
        out[at] = byte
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
def _write_lists(text: Bytes, starts: Longs, units: Longs, counts: Longs, out: Bytes) -> int:
    at = 0
    for row in range(len(counts)):
        at = _put(out, at, (_OPEN,))
        for rank in range(counts[row]):
            if rank:
                at = _put(out, at, (_COMMA,))
            at = _put_name(out, _put(out, at, _BEFORE_NAME), text, starts[row, rank])
            at = _put_score(out, _put(out, at, _BEFORE_SCORE), units[row, rank])
            at = _put(out, at, (_END_LABEL,))
        at = _put(out, at, (_CLOSE, 0))
    return at
