"""Label counts over a fixed horizon, and the weights of Jain et al. (2016) that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamxml.kernels.arena import lazy_zeros
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Flags, Ints, Keys, Longs, Records, i64, u64
from streamxml.labels.propensity import inverse_propensity
from streamxml.labels.sets import LabelSets
from streamxml.metrics.batch import Truth
from streamxml.metrics.quality import DEPTH
from streamxml.metrics.settings import MetricSettings

_END = u64(0)
"""Closes an event in the ring. No label has this key."""
_WITHDRAWN = u64(1)
"""Takes the place of a label that a correction took back."""
_MAX_LABELS_PER_EVENT = 64
"""The ring has room for a horizon of events with this many labels, if memory allows."""
_MIN_RING = 1024
_MAX_HEAD_COUNT = 1 << 16
_HEAD_INTERVAL = 256
"""Events between updates of the count at which the head begins."""
_FIRST_SLOTS = 4096
_FIRST, _LAST, _EVENTS, _DISTINCT, _MASS, _HEAD, _SEEN, _SLOTS, _SIZES = range(9)


class Weights(NamedTuple):
    true: Array
    """The inverse propensity of each key of the truth."""
    true_tail: Flags
    """Whether it is a tail label."""
    ranked_tail: Flags
    """The same for the rankings, of shape (events, models, DEPTH)."""


class Replaced(NamedTuple):
    """For each event, the verdict that it corrects."""

    labels: LabelSets
    ages: Longs
    """How many items have been counted from the corrected one on, or 0 for a new item."""


class _Counts(NamedTuple):
    ring: Keys
    """The labels of the events in the horizon, from `_FIRST` to `_LAST`."""
    keys: Keys
    """A table with linear probing over the first `sizes[_SLOTS]`, at most half full."""
    counts: Longs
    labels_by_count: Ints
    sizes: Longs


class Propensities:
    """Counts labels over the latest events: the horizon, or fewer if `memory` cannot hold that.

    The head is the most frequent labels that together make up half of all occurrences.
    """

    def __init__(self, settings: MetricSettings, memory: int) -> None:
        self._settings = settings
        table = settings.label_counts
        # Each place in the ring takes 8 bytes there and 8 in the table, and the first ones 4 more.
        fits = max(memory // 20, (memory - 4 * _MAX_HEAD_COUNT) // 16) - _SIZES
        ring = max(min(fits, settings.horizon * _MAX_LABELS_PER_EVENT), _MIN_RING)
        slots = ring // 2 if table is None else 2 * len(table.labels) + 2
        self._counts = _Counts(
            lazy_zeros((ring if table is None else 0,), np.uint64),
            lazy_zeros((slots,), np.uint64),
            lazy_zeros((slots,), np.int64),
            lazy_zeros((min(ring, _MAX_HEAD_COUNT),), np.int32),
            np.zeros(_SIZES, np.int64),
        )
        self._counts.sizes[_HEAD] = 1
        self._counts.sizes[_SLOTS] = min(slots, _FIRST_SLOTS) if table is None else slots
        if table is not None:
            self._counts.sizes[_EVENTS] = table.events
            counts = np.array(list(table.labels.values()), np.int64)
            _fill(self._counts, label_keys(list(table.labels)), counts)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._counts)

    @property
    def events(self) -> int:
        """The number of events whose labels are counted: N in the propensity model."""
        return int(self._counts.sizes[_EVENTS])

    def weigh(self, truth: Truth, rankings: Records, replaced: Replaced | None = None) -> Weights:
        """Weigh each event's labels by the events before it, and then count them."""
        replaced = replaced or Replaced(truth.labels, np.zeros(len(rankings), np.int64))
        weights = Weights(
            np.empty(len(truth.labels.keys)),
            np.empty(len(truth.labels.keys), np.bool_),
            np.zeros((*rankings.shape[:2], DEPTH), np.bool_),
        )
        a, b = float(self._settings.propensity_a), float(self._settings.propensity_b)
        _weigh(self._counts, self._settings.horizon, a, b, truth, replaced, rankings, weights)
        return weights

    def rename(self, moves: Sequence[tuple[str, str]]) -> None:
        """Count each label's past as that of its new name. A frozen table stays as it is."""
        finally_named: dict[str, str] = {}
        for old, new in reversed(moves):
            finally_named[old] = finally_named.get(new, new)
        olds, news = label_keys(list(finally_named)), label_keys(list(finally_named.values()))
        order = np.argsort(olds)
        _rename(self._counts, olds[order], news[order])

    def state(self) -> dict[str, Array]:
        ring, sizes = self._counts.ring, self._counts.sizes
        first, size = sizes[_FIRST] % max(len(ring), 1), sizes[_LAST] - sizes[_FIRST]
        before_wrap = ring[first : first + size]
        history = np.concatenate([before_wrap, ring[: size - len(before_wrap)]])
        return {"history": history, "head": sizes[[_HEAD, _SEEN]]}

    def restore(self, state: dict[str, Array]) -> None:
        if self._settings.label_counts is None:
            _replay(self._counts, self._settings.horizon, np.array(state["history"], np.uint64))
            self._counts.sizes[[_HEAD, _SEEN]] = state["head"]


@routine
def _home(table: _Counts, key: int) -> int:
    return i64(((key >> u64(32)) * u64(table.sizes[_SLOTS])) >> u64(32))


@routine
def _next(table: _Counts, slot: int) -> int:
    return slot + 1 if slot + 1 < table.sizes[_SLOTS] else 0


@routine
def _slot(table: _Counts, key: int) -> int:
    """Return the key's slot, or the empty one where it would go."""
    slot = _home(table, key)
    while table.keys[slot] and table.keys[slot] != key:
        slot = _next(table, slot)
    return slot


@routine
def _vacate(table: _Counts, hole: int) -> None:
    """Empty a slot, and move back the keys that probed past it."""
    size = table.sizes[_SLOTS]
    slot = _next(table, hole)
    while table.keys[slot]:
        if (slot - _home(table, table.keys[slot])) % size >= (slot - hole) % size:
            table.keys[hole], table.counts[hole] = table.keys[slot], table.counts[slot]
            hole = slot
        slot = _next(table, slot)
    table.keys[hole] = 0
    table.counts[hole] = 0


@routine
def _add(table: _Counts, key: int, change: int) -> None:
    slot = _slot(table, key)
    before = table.counts[slot]
    after = before + change
    table.keys[slot], table.counts[slot] = key, after
    top = len(table.labels_by_count) - 1
    table.labels_by_count[min(before, top)] -= 1
    table.labels_by_count[min(after, top)] += 1
    table.sizes[_MASS] += change
    table.sizes[_DISTINCT] += i64(after > 0) - i64(before > 0)
    if after == 0:
        _vacate(table, slot)


@routine
def _grow(table: _Counts, labels: int) -> None:
    """Use enough slots for this many more labels. Few slots stay in the cache, and in few pages."""
    sizes = table.sizes
    if 2 * (sizes[_DISTINCT] + labels) <= sizes[_SLOTS]:
        return
    for slot in range(sizes[_SLOTS]):
        table.keys[slot] = table.counts[slot] = 0
    sizes[_SLOTS] = min(8 * (sizes[_DISTINCT] + labels), len(table.keys))
    for at in range(sizes[_FIRST], sizes[_LAST]):
        key = table.ring[at % len(table.ring)]
        if key != _END and key != _WITHDRAWN:
            slot = _slot(table, key)
            table.keys[slot] = key
            table.counts[slot] += 1


@routine
def _find_head(table: _Counts) -> None:
    count, mass = 0, 0
    while 2 * mass <= table.sizes[_MASS] and count < len(table.labels_by_count) - 1:
        count += 1
        mass += count * table.labels_by_count[count]
    table.sizes[_HEAD] = count if table.sizes[_MASS] else 1


@routine
def _drop_oldest(table: _Counts) -> None:
    while True:
        key = table.ring[table.sizes[_FIRST] % len(table.ring)]
        table.sizes[_FIRST] += 1
        if key == _END:
            break
        if key != _WITHDRAWN:
            _add(table, key, -1)
    table.sizes[_EVENTS] -= 1


@routine
def _has_room(table: _Counts, labels: int) -> bool:
    in_ring = table.sizes[_LAST] - table.sizes[_FIRST] + labels < len(table.ring)
    return in_ring and table.sizes[_DISTINCT] + labels <= len(table.keys) // 2


@routine
def _push(table: _Counts, horizon: int, labels: Keys) -> None:
    """Count one event, after dropping the oldest ones to make room."""
    ring, sizes = table.ring, table.sizes
    size = min(len(labels), len(table.keys) // 2)
    while sizes[_EVENTS] >= horizon or not _has_room(table, size):
        _drop_oldest(table)
    _grow(table, size)
    for at in range(size):
        ring[(sizes[_LAST] + at) % len(ring)] = labels[at]
        if labels[at] != _WITHDRAWN:
            _add(table, labels[at], 1)
    ring[(sizes[_LAST] + size) % len(ring)] = _END
    sizes[_LAST] += size + 1
    sizes[_EVENTS] += 1
    sizes[_SEEN] += 1
    if sizes[_SEEN] % _HEAD_INTERVAL == 0 or sizes[_SEEN] < _HEAD_INTERVAL:
        _find_head(table)


@routine
def _withdraw(table: _Counts, key: int) -> None:
    """Take back a label's latest occurrence."""
    if table.counts[_slot(table, key)]:
        at = table.sizes[_LAST] - 1
        while table.ring[at % len(table.ring)] != key:
            at -= 1
        table.ring[at % len(table.ring)] = _WITHDRAWN
        _add(table, key, -1)


@routine
def _extend_newest(table: _Counts, labels: Keys) -> None:
    """Count a correction's labels as part of the newest event, as far as there is room."""
    ring, sizes = table.ring, table.sizes
    for key in labels:
        while sizes[_EVENTS] > 1 and not _has_room(table, 1):
            _drop_oldest(table)
        if _has_room(table, 1):
            _grow(table, 1)
            ring[(sizes[_LAST] - 1) % len(ring)], ring[sizes[_LAST] % len(ring)] = key, _END
            sizes[_LAST] += 1
            _add(table, key, 1)


@kernel
def _weigh(
    table: _Counts,
    horizon: int,
    a: float,
    b: float,
    truth: Truth,
    replaced: Replaced,
    rankings: Records,
    out: Weights,
) -> None:
    """Fill `out` for each event from the counts before it, and then count its labels.

    rankings: [events, models, k].
    """
    for event in range(len(rankings)):
        age = replaced.ages[event]
        revises = 0 < age <= table.sizes[_EVENTS] and len(table.ring) > 0
        if revises:
            for at in range(replaced.labels.starts[event], replaced.labels.starts[event + 1]):
                _withdraw(table, replaced.labels.keys[at])
        head = table.sizes[_HEAD]
        start, stop = truth.labels.starts[event], truth.labels.starts[event + 1]
        for at in range(start, stop):
            count = table.counts[_slot(table, truth.labels.keys[at])]
            out.true[at] = inverse_propensity(count, table.sizes[_EVENTS], a, b)
            out.true_tail[at] = count < head
        for model in range(rankings.shape[1]):
            for rank in range(min(rankings.shape[2], DEPTH)):
                count = table.counts[_slot(table, rankings[event, model, rank].key)]
                out.ranked_tail[event, model, rank] = count < head
        if revises:
            _extend_newest(table, truth.labels.keys[start:stop])
        elif len(table.ring) and not age:
            _push(table, horizon, truth.labels.keys[start:stop])


@kernel
def _fill(table: _Counts, keys: Keys, counts: Longs) -> None:
    """Set up a frozen table, from labels' keys and their counts, both of shape [labels]."""
    for at in range(len(keys)):
        _add(table, keys[at], counts[at])
    _find_head(table)


@kernel
def _replay(table: _Counts, horizon: int, history: Keys) -> None:
    """Count the events in `history`: the keys of each one's labels, and then `_END`."""
    start = 0
    for at in range(len(history)):
        if history[at] == _END:
            _push(table, horizon, history[start:at])
            start = at + 1


@kernel
def _rename(table: _Counts, olds: Keys, news: Keys) -> None:
    """Replace each of `olds`, which is sorted, by the key at its place in `news`."""
    for at in range(table.sizes[_FIRST], table.sizes[_LAST]):
        key, low, high = table.ring[at % len(table.ring)], 0, len(olds)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if olds[middle] < key else (low, middle)
        if low < len(olds) and olds[low] == key:
            _add(table, key, -1)
            _add(table, news[low], 1)
            table.ring[at % len(table.ring)] = news[low]
