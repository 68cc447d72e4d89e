"""Counts of the pairs of labels that the published model confuses most."""

from collections.abc import Iterable

import numpy as np

from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Flags, Keys, Records, i64, record, u64
from streamxml.labels.sets import LabelSets, has_label
from streamxml.metrics.batch import Revisions, Truth

PAIR = record(true=np.uint64, predicted=np.uint64, count=np.int64)
"""Two labels' keys. A count of 0 marks a free place."""

MAX_PAIRS = 8192
MAX_TRUE_LABELS = 8
"""A mistake on an item with more labels than this says little about any one of them."""
_WAYS = 8


class Confusions:
    """When an item's best label is wrong, it is confused with each of the item's true labels.

    This is a set-associative summary after Misra and Gries (1982). A newcomer to a full set takes
    one from the rarest pair there, and its place once that has none. So counts are never too high,
    and those of frequent pairs are nearly exact.
    """

    def __init__(self, memory: int) -> None:
        sets = max(min(memory // PAIR.itemsize, MAX_PAIRS) // _WAYS, 1)
        self._pairs = np.zeros(sets * _WAYS, PAIR)

    @property
    def nbytes(self) -> int:
        return self._pairs.nbytes

    def update(self, truth: Truth, best: Keys, revisions: Revisions) -> None:
        """`best` has each event's best label, whether or not it was published, or 0."""
        earlier = revisions.receipts[:, 0]
        was_counted = earlier["ranked"] & ~earlier["partial"]
        _update(self._pairs, truth, np.ascontiguousarray(best), revisions.labels, was_counted)

    def forget(self, names: Iterable[str]) -> None:
        keys, pairs = label_keys(list(names)), self._pairs
        pairs["count"][np.isin(pairs["true"], keys) | np.isin(pairs["predicted"], keys)] = 0

    def counts(self, names: list[str]) -> dict[tuple[str, str], int]:
        """Return the count of each (true, predicted) pair among these labels."""
        name_of = dict(zip(label_keys(names).tolist(), names, strict=True))
        return {
            (name_of[true], name_of[predicted]): count
            for true, predicted, count in self._pairs.tolist()
            if count and true in name_of and predicted in name_of
        }

    def state(self) -> dict[str, Array]:
        return {"pairs": self._pairs.view(np.uint64).copy()}

    def restore(self, state: dict[str, Array]) -> None:
        saved = np.array(state["pairs"]).view(PAIR)
        if len(saved) == len(self._pairs):
            self._pairs[:] = saved
        else:
            _refill(self._pairs, np.sort(saved, order="count")[::-1].copy())


@routine
def _place(pairs: Records, true: int, predicted: int) -> int:
    """Return the place of this pair, or else of the rarest in the set that it belongs to."""
    first = i64((true ^ (predicted >> u64(1))) % u64(len(pairs) // _WAYS)) * _WAYS
    rarest = first
    for at in range(first, first + _WAYS):
        if pairs[at].true == true and pairs[at].predicted == predicted:
            return at
        if pairs[at].count < pairs[rarest].count:
            rarest = at
    return rarest


@routine
def _count(pairs: Records, labels: LabelSets, event: int, best: int, change: int) -> None:
    """Add an event's confusions if `change` is 1, or take them back if it is -1."""
    start, stop = labels.starts[event], labels.starts[event + 1]
    if stop - start > MAX_TRUE_LABELS or has_label(labels, event, best):
        return
    for at in range(start, stop):
        true = labels.keys[at]
        pair = pairs[_place(pairs, true, best)]
        if pair.true == true and pair.predicted == best:
            pair.count = max(pair.count + change, 0)
        elif change > 0 and pair.count:
            pair.count -= 1
        elif change > 0:
            pair.true, pair.predicted, pair.count = true, best, 1


@kernel
def _update(
    pairs: Records, truth: Truth, best: Keys, earlier: LabelSets, was_counted: Flags
) -> None:
    """Count the confusions of `best`, of shape [events].

    An event that `was_counted` is a correction, and first takes back its labels in `earlier`.
    """
    for event in range(len(best)):
        if best[event] == 0:
            continue
        if was_counted[event]:
            _count(pairs, earlier, event, best[event], -1)
        # A label that the verdict leaves open may still be right.
        if not (truth.partial[event] or has_label(truth.unstated, event, best[event])):
            _count(pairs, truth.labels, event, best[event], 1)


@kernel
def _refill(pairs: Records, saved: Records) -> None:
    """Fill an empty table from one of another size, whose pairs come most frequent first."""
    for old in saved:
        pair = pairs[_place(pairs, old.true, old.predicted)]
        if not pair.count:
            pair.true, pair.predicted, pair.count = old.true, old.predicted, old.count
