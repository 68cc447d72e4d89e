"""Each event's set of labels, hashed once for the models and the metrics."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamxml.kernels.hashing import as_bytes, end_of_string, hash_bytes, pack_strings
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Bytes, Flags, Keys, Longs, i64, u64

NOT_FOUND = -1


class LabelSets(NamedTuple):
    keys: Keys
    """The hashes of all the events' labels, end to end. An event has each label once."""
    starts: Longs
    """[events + 1]: event i has `keys[starts[i] : starts[i + 1]]`."""
    names: Bytes
    """UTF-8, with a NUL after each name."""
    name_starts: Longs
    """Where each key's name begins."""

    def names_at(self, places: Longs) -> list[str]:
        """Return the names of some of `keys`."""
        names, starts = self.names.tobytes(), self.name_starts[places].tolist()
        return [names[start : names.index(0, start)].decode() for start in starts]

    def event_numbers(self) -> Longs:
        """Return the event that each key belongs to."""
        return np.arange(len(self.starts) - 1).repeat(self.starts[1:] - self.starts[:-1])

    def select(self, events: Flags, labels: Flags) -> "LabelSets":
        """Return the flagged events, each with its flagged labels alone."""
        if events.all() and labels.all():
            return self
        kept = labels & events[self.event_numbers()]
        before = np.concatenate([[0], kept.cumsum()])
        starts = before[self.starts[np.append(events, True)]]
        return LabelSets(self.keys[kept], starts, self.names, self.name_starts[kept])


NO_SETS = LabelSets(
    np.empty(0, np.uint64), np.zeros(1, np.int64), as_bytes(""), np.empty(0, np.int64)
)
"""Stands for an empty set for each of any number of events, in `has_label`."""


def no_labels(events: int) -> LabelSets:
    return LabelSets(NO_SETS.keys, np.zeros(events + 1, np.int64), *NO_SETS[2:])


def hash_labels(labels: Sequence[Collection[str] | None]) -> LabelSets:
    if not any(labels):
        return no_labels(len(labels))
    return _hashed([own or () for own in labels])


def _hashed(labels: Sequence[Collection[str]]) -> LabelSets:
    names = list(chain.from_iterable(labels))
    sets = LabelSets(
        np.empty(len(names), np.uint64),
        np.zeros(len(labels) + 1, np.int64),
        pack_strings(names),
        np.empty(len(names), np.int64),
    )
    latest = np.full(2 << len(names).bit_length(), NOT_FOUND, np.int64)
    size = _hash_distinct(np.fromiter(map(len, labels), np.int64, len(labels)), latest, sets)
    return LabelSets(sets.keys[:size], sets.starts, sets.names, sets.name_starts[:size])


@kernel
def _hash_distinct(sizes: Longs, latest: Longs, sets: LabelSets) -> int:
    """Fill `sets` from its names, leaving out repeats within an event. Return the number of keys.

    sizes: [events], how many names each has.
    latest: a hash table, of the last place in `sets.keys` that has each key.
    """
    size = start = 0
    for event in range(len(sizes)):
        for _ in range(sizes[event]):
            stop = end_of_string(sets.names, start)
            key = hash_bytes(sets.names, start, stop)
            slot = i64(key & u64(len(latest) - 1))
            while latest[slot] != NOT_FOUND and sets.keys[latest[slot]] != key:
                slot = (slot + 1) & (len(latest) - 1)
            if latest[slot] < sets.starts[event]:
                latest[slot], sets.keys[size], sets.name_starts[size] = size, key, start
                size += 1
            start = stop + 1
        sets.starts[event + 1] = size
    return size


@routine
def find_label(sets: LabelSets, event: int, key: int) -> int:
    """Return where in `sets.keys` the event has this label, or `NOT_FOUND`."""
    for at in range(sets.starts[event], sets.starts[event + 1]):
        if sets.keys[at] == key:
            return at
    return NOT_FOUND


@routine
def has_label(sets: LabelSets, event: int, key: int) -> bool:
    return len(sets.keys) > 0 and find_label(sets, event, key) != NOT_FOUND
