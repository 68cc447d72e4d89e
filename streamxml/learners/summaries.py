"""The most frequent labels of each node or cluster, by Space-Saving (Metwally et al. 2005).

A summary has a fixed number of places, in order of falling count. A label without one takes the
last, and inherits its count. So a count is an upper bound on a label's events, and `sure`, which
leaves out what was inherited, is a lower bound. A label with more than its share of the places'
total is always listed.
"""

from typing import NamedTuple

import numpy as np

from streamxml.compiled.arena import Extent
from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.maths import log
from streamxml.compiled.types import Flags, Ids, Ints, Longs, Records, f32, i64, record
from streamxml.learners.base import Space

_TOTALS = record(events=np.int32, mass=np.int32, size=np.int32)
"""Events counted, their labels, and places in use."""
_HORIZON = 1 << 16
"""Events at which all of a summary's counts halve, so that it follows a drift."""
_PRIOR = f32(0.2)


class Summaries(NamedTuple):
    totals: Records
    labels: Ids
    """[owner, place]"""
    counts: Ints
    sure: Ints
    used: Longs


def make_summaries(space: Space, places: int, owners: Extent) -> Summaries:
    return Summaries(
        space.array("summaries.totals", _TOTALS, per=owners),
        space.array("summaries.labels", np.uint32, places, per=owners),
        space.array("summaries.counts", np.int32, places, per=owners),
        space.array("summaries.sure", np.int32, places, per=owners),
        owners.used,
    )


@routine
def _place_of(summaries: Summaries, owner: int, label: int) -> int:
    """Return a label's place, or -1. Scanning without a branch lets this use vectors."""
    labels, place = summaries.labels[owner], np.int32(0)
    for other in range(summaries.totals[owner].size):
        place = np.int32(place + (np.int32(other + 1) if labels[other] == label else np.int32(0)))
    return i64(place) - 1


@routine
def count_of(summaries: Summaries, owner: int, label: int) -> int:
    """Return how many of the owner's events surely had this label."""
    place = _place_of(summaries, owner, label)
    return summaries.sure[owner, place] if place >= 0 else 0


@routine
def covered(summaries: Summaries, owner: int, places: int) -> int:
    """Return how much of the owner's label mass the first places surely hold."""
    total = 0
    for place in range(min(places, summaries.totals[owner].size)):
        total += summaries.sure[owner, place]
    return total


@routine
def log_odds(count: float, events: float) -> float:
    """Return the log odds of a label that came with `count` of so many events."""
    return log((f32(count) + _PRIOR) / (max(f32(events) - f32(count), f32(0)) + f32(2)))


@routine
def observe(summaries: Summaries, owner: int, marks: Records) -> None:
    """Count an event with these labels."""
    totals = summaries.totals[owner]
    labels, counts, sure = summaries.labels[owner], summaries.counts[owner], summaries.sure[owner]
    for mark in marks:
        place = _place_of(summaries, owner, mark.label)
        if place < 0:
            totals.size = min(totals.size + 1, len(labels))
            place = totals.size - 1
            sure[place] = 0
        # Changing places with the first of equal count keeps the order.
        count, known, first, last = counts[place], sure[place], 0, place
        while first < last:
            middle = (first + last) >> 1
            first, last = (middle + 1, last) if counts[middle] > count else (first, middle)
        labels[place], sure[place] = labels[first], sure[first]
        labels[first], sure[first], counts[first] = mark.label, known + 1, count + 1
    totals.events += 1
    totals.mass += len(marks)
    if totals.events == _HORIZON:
        totals.events >>= 1
        totals.mass >>= 1
        for place in range(totals.size):
            counts[place] >>= 1
            sure[place] >>= 1


@kernel
def forget_labels(summaries: Summaries, gone: Flags) -> None:
    for owner in range(summaries.used[0]):
        totals, size = summaries.totals[owner], 0
        labels, counts = summaries.labels[owner], summaries.counts[owner]
        sure = summaries.sure[owner]
        for place in range(totals.size):
            if not gone[labels[place]]:
                labels[size], counts[size], sure[size] = labels[place], counts[place], sure[place]
                size += 1
        for place in range(size, totals.size):
            counts[place] = 0
        totals.size = size
