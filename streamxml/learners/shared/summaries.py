"""The most frequent labels of each node or cluster, in a fixed number of places.

Places are in order of falling count. As in Space-Saving (Metwally et al. 2005), a label without
one takes the last and inherits its count, c. It does so only with a chance of 1 / (c + 1) (Ben
Basat et al. 2017), or a long tail of rare labels would keep sweeping out all but the commonest.
`sure` leaves out what was inherited, and so is a lower bound on a label's events.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.arena import Extent
from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Flags, Ids, Ints, Keys, Record, Records, f32, i64, record
from streamxml.learners import minibatch
from streamxml.learners.base import Space
from streamxml.learners.minibatch import LEARN, TRUE, Minibatch
from streamxml.learners.shared import votes

_TOTALS = record(events=np.int32, mass=np.int32, size=np.int32)
"""Events counted, their labels, and places in use."""
_HORIZON = 1 << 16
"""Events at which all of a summary's counts halve, so that it follows a drift."""


class Summaries(NamedTuple):
    totals: Records
    labels: Ids
    """[owner, place]"""
    counts: Ints
    sure: Ints
    random: Keys


def make_summaries(space: Space, places: int, owners: Extent) -> Summaries:
    summaries = Summaries(
        space.array("summaries.totals", _TOTALS, per=owners),
        space.array("summaries.labels", np.uint32, places, per=owners),
        space.array("summaries.counts", np.int32, places, per=owners),
        space.array("summaries.sure", np.int32, places, per=owners),
        space.random("summaries.random"),
    )
    space.labels.on_clear(lambda gone: _forget(summaries, gone, owners.used[0]))
    return summaries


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
def vote(summaries: Summaries, owner: int, weight: float, mixture: votes.Votes, size: int) -> int:
    """Vote for each label by its share of the owner's events, times `weight`. Return the size."""
    totals = summaries.totals[owner]
    scale = weight / f32(max(totals.events, 1))
    for place in range(totals.size):
        share = scale * f32(summaries.sure[owner, place]) + f32(1e-20)  # A vote must be positive.
        size = votes.cast(mixture, size, summaries.labels[owner, place], share)
    return size


@routine
def propose(
    mixture: votes.Votes, size: int, batch: Minibatch, i: int, wanted: int, column: int
) -> int:
    """Propose a mixture's best labels, write every candidate's log odds, and empty the mixture.

    Return how many were proposed. They are at the front of `mixture.packed`.
    """
    count = votes.propose_most_voted(mixture, size, batch, i, wanted)
    for position in range(batch.rows[i].size):
        share = mixture.totals[batch.candidates[i, position]]
        batch.signals[i, position, column] = votes.log_odds(share)
    votes.reset(mixture, size)
    return count


@routine
def observe(summaries: Summaries, owner: int, batch: Minibatch, row: Record, places: int) -> int:
    """Count a row's labels. Return how many of the true ones were in the first `places`."""
    hits = 0
    totals = summaries.totals[owner]
    labels, counts, sure = summaries.labels[owner], summaries.counts[owner], summaries.sure[owner]
    for annotation in minibatch.recounted(batch, row):
        place = _place_of(summaries, owner, annotation.label)
        hits += 0 <= place < places and annotation.kind & TRUE != 0
        if minibatch.change(annotation.kind) < 0 and place >= 0:
            sure[place] = max(sure[place] - 1, 0)
        if minibatch.change(annotation.kind) <= 0:
            continue
        totals.mass += 1
        if place < 0:
            if random_below(summaries.random, counts[len(counts) - 1] + 1):
                continue
            totals.size = min(totals.size + 1, len(labels))
            place = totals.size - 1
            sure[place] = 0
        # Changing places with the first of equal count keeps the order.
        count, known, first, last = counts[place], sure[place], 0, place
        while first < last:
            middle = (first + last) >> 1
            first, last = (middle + 1, last) if counts[middle] > count else (first, middle)
        labels[place], sure[place] = labels[first], sure[first]
        labels[first], sure[first], counts[first] = annotation.label, known + 1, count + 1
    totals.events += row.mode == LEARN
    if totals.events == _HORIZON:
        totals.events >>= 1
        totals.mass >>= 1
        for place in range(totals.size):
            counts[place] >>= 1
            sure[place] >>= 1
    return hits


@kernel
def _forget(summaries: Summaries, gone: Flags, owners: int) -> None:
    """Remove from every summary the labels flagged in `gone`, and keep the others' order.

    gone: [labels]. summaries.labels, counts and sure: [owners, places].
    """
    for owner in range(owners):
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
