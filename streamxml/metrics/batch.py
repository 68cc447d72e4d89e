"""Rankings and true labels, in the form that the kernels read."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Flags, Keys, Longs

RANKED = np.dtype([("key", "<u8"), ("score", "<f4")])
"""One place in a ranking. Rankings have the shape (events, models, k), and end in keys of 0."""
UNRANKED = -1.0
"""The first score of a model that never saw the item, and so is not scored on it."""
NOT_FOUND = -1


class Truth(NamedTuple):
    keys: Keys
    """The distinct true labels of all the events, end to end."""
    starts: Longs
    """Event i has `keys[starts[i] : starts[i + 1]]`."""
    partial: Flags


def pack_truth(
    labels: Sequence[Collection[str]], partial: Sequence[bool]
) -> tuple[Truth, list[str]]:
    """Return the events' labels packed, and the name of each key."""
    truth, names = _pack(labels, partial)
    # Repeats are rare, and one sort finds them faster than a set for each event does.
    tagged = np.sort(truth.keys + events_of(truth).view(np.uint64))
    if (tagged[1:] == tagged[:-1]).any():
        return _pack([dict.fromkeys(y) for y in labels], partial)
    return truth, names


def _pack(labels: Sequence[Collection[str]], partial: Sequence[bool]) -> tuple[Truth, list[str]]:
    starts = np.zeros(len(labels) + 1, np.int64)
    np.fromiter(map(len, labels), np.int64, len(labels)).cumsum(out=starts[1:])
    names = list(chain.from_iterable(labels))
    return Truth(label_keys(names), starts, np.array(partial, np.bool_)), names


def events_of(truth: Truth) -> Longs:
    """Return the event that each key belongs to."""
    return np.arange(len(truth.partial), dtype=np.int64).repeat(
        truth.starts[1:] - truth.starts[:-1]
    )


@routine
def find_true(truth: Truth, event: int, key: int) -> int:
    """Return where in `truth.keys` the event has this label, or `NOT_FOUND`."""
    for at in range(truth.starts[event], truth.starts[event + 1]):
        if truth.keys[at] == key:
            return at
    return NOT_FOUND
