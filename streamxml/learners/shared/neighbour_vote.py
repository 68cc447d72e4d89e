"""Stored examples near an event vote for their labels."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.types import Floats, Records, f32, i64, record
from streamxml.learners.base import Space
from streamxml.learners.minibatch import FORMER, Minibatch, propose
from streamxml.learners.shared import votes
from streamxml.learners.shared.examples import Examples, following, labels_of

NEIGHBOUR = record(example=np.int64, weight=np.float32, closeness=np.float32)
"""The id of an example that is kept, the positive weight of its vote, and its cosine."""
SIGNALS = 3
"""The log odds of a label's share of the votes, that share's gap to the best, and the closeness of
the nearest example with the label."""
_MAX_SCANNED = 256
_SAME_EVENT = f32(0.5)
"""An event's cosine with its own stored example stays above this, though weights drift."""


class NeighbourVote(NamedTuple):
    votes: votes.Votes
    closest: Floats
    """[label], and 0 between rows."""
    proposals: int


def make_neighbour_vote(space: Space, proposals: int) -> NeighbourVote:
    closest = space.scratch(np.float32, per=space.labels)
    return NeighbourVote(votes.make_votes(space), closest, proposals)


@routine
def score(
    vote: NeighbourVote, store: Examples, neighbours: Records, batch: Minibatch, i: int, column: int
) -> None:
    """Sum the neighbours' votes, propose the best labels, and write `SIGNALS` signals."""
    totals, size, total_weight = vote.votes.totals, i64(0), f32(1e-12)
    for neighbour in neighbours:
        total_weight += neighbour.weight
        for cell in labels_of(store, neighbour.example):
            if cell.value:
                size = votes.cast(vote.votes, size, cell.number, neighbour.weight)
                vote.closest[cell.number] = max(vote.closest[cell.number], neighbour.closeness)
    votes.propose_most_voted(vote.votes, size, batch, i, vote.proposals)
    _top_up(store, batch, i)

    best = f32(0)
    for label in vote.votes.voted[:size]:
        best = max(best, totals[label])
    for position in range(batch.rows[i].size):
        label, signals = batch.candidates[i, position], batch.signals[i, position]
        share = totals[label] / total_weight
        signals[column] = votes.log_odds(share)
        signals[column + 1] = share - best / total_weight
        signals[column + 2] = vote.closest[label]
    for label in vote.votes.voted[:size]:
        totals[label] = vote.closest[label] = f32(0)


@routine
def withdraw(store: Examples, neighbours: Records, batch: Minibatch) -> None:
    """Silence the example that the open row corrects: the nearest with just its former labels."""
    found, closest = i64(-1), _SAME_EVENT
    for neighbour in neighbours:
        same = neighbour.closeness > closest
        for cell in labels_of(store, neighbour.example):
            same &= cell.value > 0 and batch.notes[cell.number].kinds & FORMER != 0
        if same:
            found, closest = neighbour.example, neighbour.closeness
    if found >= 0:
        for cell in labels_of(store, found):
            cell.value = 0


@routine
def _top_up(store: Examples, batch: Minibatch, i: int) -> None:
    """Add the labels of other examples, where the neighbours have fewer than the caller wants."""
    example = store.ring[0].oldest
    for _ in range(min(store.ring[0].count, _MAX_SCANNED)):
        for cell in labels_of(store, example):
            if batch.rows[i].size >= batch.depth:
                return
            if cell.value:
                propose(batch, i, cell.number)
        example = following(store, example)
