"""The latest learned events, kept in a ring, and the votes that they cast for their labels.

An example is a run of cells: a header, its labels, and its features. It is known by a ticket,
which holds the ring's lap above the header's place. Later examples have larger tickets, so a
ticket below the oldest one is void, and those who hold tickets need not be told.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.simd import prefetch
from streamxml.kernels.types import (
    Flags,
    Floats,
    Ids,
    Longs,
    Record,
    Records,
    f32,
    i64,
    record,
    u64,
)
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, consider, propose, propose_best
from streamxml.learners.shared.summaries import log_odds

_CELL = record(number=np.uint32, value=np.float32)
"""A label or a feature. Its value is 0 once that has been evicted."""
_HEADER = record(labels=np.uint16, size=np.uint16, ends_lap=np.uint32)
_RING = record(oldest=np.int64, next=np.int64, count=np.int64, in_lap=np.int64)
_TALLY = record(votes=np.float32, closest=np.float32)
VOTER = record(ticket=np.int64, weight=np.float32, closeness=np.float32)
"""An example that is kept, and the positive weight of its vote."""

_LAP = 1 << 32
_LONGEST = 256
"""Cells in an example. A longer event loses its last features."""
_MAX_LABELS = 64
_CELLS_PER_LINE = 8
_MAX_SCANNED = 256

SIGNALS = 3
"""The log odds of a label's share of the votes, its gap to the best, and its closest voter."""


class Examples(NamedTuple):
    cells: Records
    headers: Records
    """The same memory as `cells`."""
    used: Longs
    ring: Records
    evicted: Longs
    limit: int


class Ballot(NamedTuple):
    tallies: Records
    """By label, and 0 between rows."""
    touched: Ids
    packed: Longs
    proposals: int


def make_examples(space: Space, limit: int, share: float) -> Examples:
    pool = space.extent("cells", share)
    cells = space.array("cells", _CELL, per=pool)
    ring = space.array("ring", _RING, 1)
    return Examples(cells, cells.view(_HEADER), pool.used, ring, space.evicted, limit)


def make_ballot(space: Space, proposals: int) -> Ballot:
    return Ballot(
        space.scratch(_TALLY, per=space.labels),
        space.scratch(np.uint32, 2, per=space.labels).reshape(-1),
        space.scratch(np.int64, per=space.labels),
        proposals,
    )


@routine
def _place(ticket: int) -> int:
    return u64(ticket & (_LAP - 1))


@routine
def is_kept(examples: Examples, ticket: int) -> bool:
    return ticket >= examples.ring[0].oldest


@routine
def following(examples: Examples, ticket: int) -> int:
    header = examples.headers[_place(ticket)]
    return (ticket | (_LAP - 1)) + 1 if header.ends_lap else ticket + header.size


@view
def labels_of(examples: Examples, ticket: int) -> Records:
    at = _place(ticket)
    return examples.cells[at + u64(1) : at + u64(1) + examples.headers[at].labels]


@view
def features_of(examples: Examples, ticket: int) -> Records:
    at = _place(ticket)
    header = examples.headers[at]
    return examples.cells[at + u64(1) + header.labels : at + header.size]


@routine
def expect(examples: Examples, ticket: int) -> None:
    """Hint that this example is about to be read."""
    for line in range(4):
        prefetch(examples.cells, _place(ticket) + u64(line * _CELLS_PER_LINE))


@routine
def project(examples: Examples, ticket: int, by_feature: Floats) -> float:
    """Return the dot product of an example with a dense vector."""
    total = f32(0)
    for cell in features_of(examples, ticket):
        total += cell.value * by_feature[cell.number]
    return total


@routine
def remember(examples: Examples, batch: Minibatch, row: Record, stop: int) -> int:
    """Keep a row's true labels, and its features up to `stop`. Return the example's ticket."""
    ring, longest = examples.ring[0], min(_LONGEST, len(examples.cells) // 4)
    labels = min(i64(row.truths - row.first), _MAX_LABELS, longest // 2)
    size = min(1 + labels + i64(stop - row.start), longest)
    ticket = ring.next
    while ring.count >= examples.limit or ring.oldest < ticket + size - _LAP:
        examples.evicted[0] += examples.used[0] + longest > len(examples.cells)
        ring.oldest = following(examples, ring.oldest)
        ring.count -= 1

    at = ticket & (_LAP - 1)
    for j in range(labels):
        cell = examples.cells[at + 1 + j]
        cell.number, cell.value = batch.annotations[i64(row.first) + j].label, f32(1)
    for j in range(size - 1 - labels):
        cell, source = examples.cells[at + 1 + labels + j], i64(row.start) + j
        cell.number, cell.value = batch.features[source], batch.values[source]
    ring.count += 1
    ring.in_lap += 1
    header = examples.headers[at]
    header.labels, header.size = labels, size
    header.ends_lap = ring.in_lap >= examples.limit or at + size + longest > len(examples.cells)
    if header.ends_lap:
        ring.in_lap = 0
    ring.next = following(examples, ticket)
    # Room for the next example counts as used, so that a smaller budget cannot take it away.
    examples.used[0] = max(examples.used[0], at + size, (ring.next & (_LAP - 1)) + longest)
    return ticket


@kernel
def forget(examples: Examples, gone: Flags, labels: bool) -> None:
    """Blank the labels, or else the features, that are flagged in `gone`."""
    ticket = examples.ring[0].oldest
    for _ in range(examples.ring[0].count):
        for cell in labels_of(examples, ticket) if labels else features_of(examples, ticket):
            if gone[cell.number]:
                cell.value = 0
        ticket = following(examples, ticket)


@routine
def _top_up(examples: Examples, batch: Minibatch, i: int) -> None:
    """Fill a short sheet from other examples, for when the voters agree on a few labels."""
    ticket = examples.ring[0].oldest
    for _ in range(min(examples.ring[0].count, _MAX_SCANNED)):
        for cell in labels_of(examples, ticket):
            if batch.rows[i].size >= batch.depth:
                return
            if cell.value:
                propose(batch, i, cell.number)
        ticket = following(examples, ticket)


@routine
def elect(
    ballot: Ballot,
    examples: Examples,
    voters: Records,
    batch: Minibatch,
    i: int,
    column: int,
) -> None:
    """Count the voters' labels, propose the best, and write `SIGNALS` signals."""
    row = batch.rows[i]
    count, turnout = u64(0), f32(1e-12)
    for voter in voters:
        weight, closeness = voter.weight, voter.closeness
        turnout += weight
        for cell in labels_of(examples, voter.ticket):
            if cell.value:
                tally = ballot.tallies[cell.number]
                ballot.touched[count] = cell.number
                count += u64(tally.votes == 0)
                tally.votes += weight
                tally.closest = max(tally.closest, closeness)

    size, best = 0, f32(0)
    for label in ballot.touched[:count]:
        best = max(best, ballot.tallies[label].votes)
        size = consider(batch, row, ballot.packed, size, label, ballot.tallies[label].votes)
    propose_best(batch, i, ballot.packed, size, max(ballot.proposals, batch.depth))
    _top_up(examples, batch, i)

    for position in range(row.size):
        tally, signals = ballot.tallies[batch.candidates[i, position]], batch.signals[i, position]
        share = tally.votes / turnout
        signals[column] = log_odds(share)
        signals[column + 1] = share - best / turnout
        signals[column + 2] = tally.closest
    for label in ballot.touched[:count]:
        ballot.tallies[label].votes = ballot.tallies[label].closest = f32(0)
