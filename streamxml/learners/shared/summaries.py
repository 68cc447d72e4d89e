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
from streamxml.kernels.maths import log
from streamxml.kernels.types import (
    Flags,
    Floats,
    Ids,
    Ints,
    Keys,
    Longs,
    Records,
    f32,
    i64,
    record,
    u64,
)
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, consider, propose_best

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
    used: Longs
    random: Keys


class Mixture(NamedTuple):
    """Working space for a weighted mean of several summaries."""

    shares: Floats
    """By label, and 0 between rows."""
    touched: Ids
    packed: Longs


def make_mixture(space: Space) -> Mixture:
    return Mixture(
        space.scratch(np.float32, per=space.labels),
        space.scratch(np.uint32, 2, per=space.labels).reshape(-1),
        space.scratch(np.int64, per=space.labels),
    )


def make_summaries(space: Space, places: int, owners: Extent) -> Summaries:
    return Summaries(
        space.array("summaries.totals", _TOTALS, per=owners),
        space.array("summaries.labels", np.uint32, places, per=owners),
        space.array("summaries.counts", np.int32, places, per=owners),
        space.array("summaries.sure", np.int32, places, per=owners),
        owners.used,
        space.random("summaries.random"),
    )


@routine
def log_odds(share: float) -> float:
    """Return the log odds of a share, kept finite at both ends."""
    return log((share + f32(0.001)) / (f32(1.05) - share))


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
def pour(mixture: Mixture, summaries: Summaries, owner: int, weight: float, size: int) -> int:
    """Add each label's share of the owner's events to a mixture of `size` labels. Count them."""
    totals, count = summaries.totals[owner], u64(size)
    scale = weight / f32(max(totals.events, 1))
    for place in range(totals.size):
        label = summaries.labels[owner, place]
        # The tiny floor annotations a label as touched, without a branch.
        mixture.touched[count] = label
        count += u64(mixture.shares[label] == 0)
        mixture.shares[label] += scale * f32(summaries.sure[owner, place]) + f32(1e-20)
    return i64(count)


@routine
def serve(mixture: Mixture, size: int, batch: Minibatch, i: int, wanted: int, column: int) -> int:
    """Propose a mixture's best labels, write every candidate's log odds, and empty the mixture.

    Return how many were proposed. They are at the front of `packed`.
    """
    row, count = batch.rows[i], 0
    for label in mixture.touched[:size]:
        count = consider(batch, row, mixture.packed, count, label, mixture.shares[label])
    count = propose_best(batch, i, mixture.packed, count, max(wanted, batch.depth))
    for position in range(row.size):
        share = mixture.shares[batch.candidates[i, position]]
        batch.signals[i, position, column] = log_odds(share)
    for label in mixture.touched[:size]:
        mixture.shares[label] = 0
    return count


@routine
def observe(summaries: Summaries, owner: int, annotations: Records, places: int) -> int:
    """Count an event with these labels. Return how many were in the first `places`."""
    hits = 0
    totals = summaries.totals[owner]
    labels, counts, sure = summaries.labels[owner], summaries.counts[owner], summaries.sure[owner]
    for annotation in annotations:
        place = _place_of(summaries, owner, annotation.label)
        hits += 0 <= place < places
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
    totals.events += 1
    totals.mass += len(annotations)
    if totals.events == _HORIZON:
        totals.events >>= 1
        totals.mass >>= 1
        for place in range(totals.size):
            counts[place] >>= 1
            sure[place] >>= 1
    return hits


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
