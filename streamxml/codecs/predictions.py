"""Write a batch of predictions as JSON.

The lists of labels are written straight from arrays: an object for each label, made only to be
encoded and freed, would cost a tenth of what the model does.
"""

from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from streamxml.events.predictions import SCORE_DECIMALS, Prediction, PredictionBatch, Rankings
from streamxml.kernels.hashing import end_of_string
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Bytes, Longs, i64, u64

_encode = msgspec.json.Encoder().encode
_ONE = 10**SCORE_DECIMALS
_BEFORE_NAME, _BEFORE_SCORE = tuple(b'{"label":"'), tuple(b'","score":')
_BEFORE_CONTROL, _HEX = tuple(b"\\u00"), tuple(b"0123456789abcdef")
_QUOTE, _BACKSLASH, _SPACE, _POINT, _ZERO, _COMMA, _END_LABEL, _OPEN, _CLOSE = b'"\\ .0,}[]'
_FRAME_BYTES = len(b'[{"label":"","score":0.}]\0') + SCORE_DECIMALS


def to_json(batch: PredictionBatch) -> list[bytes]:
    """Return the published form of each prediction."""
    reasons = chain.from_iterable(batch.reasons or ())
    members = b"".join(b',"because":%s\0' % _encode(because) for because in reasons)
    labels: Any = map(msgspec.Raw, label_lists(batch.rankings, members))
    fields = batch.ids, labels, repeat(batch.model), batch.versions, batch.sources
    suggestions: Any = repeat(None)
    if batch.suggestions is not None:
        suggestions = map(msgspec.Raw, label_lists(batch.suggestions))
    tenants: Any = batch.tenants or repeat(None)
    return list(map(_encode, map(Prediction, *fields, suggestions, tenants)))


def label_lists(rankings: Rankings, members: bytes = b"") -> list[bytes]:
    """Return each event's labels as a JSON array.

    `members` is empty, or has more JSON for each label's object in turn, each followed by a NUL.
    """
    names = np.frombuffer(rankings.spelled, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(names == 0) + 1])[rankings.places.ravel()]
    starts = starts.reshape(rankings.places.shape)
    units = np.rint(rankings.scores * _ONE).astype(np.int64, order="C").clip(0, _ONE)
    escaped = 2 * len(names) + len(_BEFORE_CONTROL) * np.count_nonzero(names < _SPACE)
    out = np.empty(escaped + len(members) + _FRAME_BYTES * starts.size, np.uint8)
    counts = rankings.counts.astype(np.int64)
    size = _write_lists(names, starts, units, counts, np.frombuffer(members, np.uint8), out)
    return out[:size].tobytes().split(b"\0")[:-1]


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
def _write_lists(
    names: Bytes, starts: Longs, units: Longs, counts: Longs, members: Bytes, out: Bytes
) -> int:
    """Write each event's array and then a NUL to `out`. Return the number of bytes.

    starts: [n, k], where each label's name begins in `names`.
    units: [n, k], the scores in millionths.
    counts: [n], how many labels each event has.
    """
    at = member = 0
    for row in range(len(counts)):
        at = _put(out, at, (_OPEN,))
        for rank in range(counts[row]):
            if rank:
                at = _put(out, at, (_COMMA,))
            at = _put_name(out, _put(out, at, _BEFORE_NAME), names, starts[row, rank])
            at = _put_score(out, _put(out, at, _BEFORE_SCORE), units[row, rank])
            while member < len(members) and members[member]:
                at = _put(out, at, (members[member],))
                member += 1
            member += 1
            at = _put(out, at, (_END_LABEL,))
        at = _put(out, at, (_CLOSE, 0))
    return at
