"""Stored examples near an event vote for their true labels, and against their rejected ones."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.types import Floats, Records, f32, i64, record
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, is_own, propose
from streamxml.learners.shared import examples, votes
from streamxml.learners.shared.examples import Examples, following, labels_of

NEIGHBOUR = record(example=np.int64, weight=np.float32, closeness=np.float32)
"""The id of an example that is kept, the positive weight of its vote, and its cosine."""
SIGNALS = 3
"""The log odds of a label's share of the votes, that share's gap to the best, and the closeness of
the nearest example with the label."""
_MAX_SCANNED = 256
_LEAST_VOTES = f32(1e-20)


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
        labels = labels_of(store, neighbour.example)
        if not is_own(batch, batch.rows[i], labels[0].number):
            continue
        # One with rejected labels alone says nothing against the others.
        total_weight += neighbour.weight if labels[len(labels) - 1].value >= 0 else f32(0)
        for cell in labels:
            if cell.value > 0:
                size = votes.cast(vote.votes, size, cell.number, neighbour.weight)
                vote.closest[cell.number] = max(vote.closest[cell.number], neighbour.closeness)
    _subtract_rejections(totals, store, neighbours)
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
def _subtract_rejections(totals: Floats, store: Examples, neighbours: Records) -> None:
    for neighbour in neighbours:
        for cell in labels_of(store, neighbour.example):
            if cell.value > 0:
                break
            if cell.value and totals[cell.number]:
                totals[cell.number] = max(totals[cell.number] - neighbour.weight, _LEAST_VOTES)


@routine
def withdraw(store: Examples, neighbours: Records, batch: Minibatch) -> None:
    """Silence the example that the open row corrects: the nearest with just its former labels."""
    found, closest = i64(-1), examples.SAME_EVENT
    for neighbour in neighbours:
        is_closer = neighbour.closeness > closest
        if is_closer and examples.has_former_labels(store, neighbour.example, batch):
            found, closest = neighbour.example, neighbour.closeness
    if found >= 0:
        examples.silence(store, found)


@routine
def _top_up(store: Examples, batch: Minibatch, i: int) -> None:
    """Add the labels of other examples, where the neighbours have fewer than the caller wants."""
    example = store.ring[0].oldest
    for _ in range(min(store.ring[0].count, _MAX_SCANNED)):
        for cell in labels_of(store, example):
            if batch.rows[i].size >= batch.depth:
                return
            if cell.value > 0:
                propose(batch, i, cell.number)
        example = following(store, example)
