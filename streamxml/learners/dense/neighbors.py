"""The past events whose vectors are nearest to an event's vote for their labels."""

from typing import Annotated

import msgspec

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp
from streamxml.kernels.selection import score_of
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Floats, f32
from streamxml.learners import base, minibatch
from streamxml.learners.dense import index
from streamxml.learners.minibatch import CORRECT, Minibatch, SparseVector
from streamxml.learners.shared import examples, neighbour_vote, votes

_SHARPNESS = f32(2.5)
"""The nearest neighbour weighs e to this power times as much as the farthest."""


class DenseNeighbors(base.Learner):
    """Signals: those of `neighbour_vote`, scaled so that all are 0 for a label with no vote."""

    class Settings(base.Settings, frozen=True):
        voters: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 32
        cells: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)] = 1024
        """Each holds up to 128 events."""
        probes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
        """Cells searched."""
        proposals: base.Count = 8

    signals = neighbour_vote.SIGNALS

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        self._state = make_state(
            index=index.make_index(space, settings.cells, settings.probes, share=0.4),
            examples=examples.make_examples(space, 2 * index.CELL_SIZE * settings.cells, share=0.2),
            vote=neighbour_vote.make_neighbour_vote(space, settings.proposals),
            neighbours=space.scratch(neighbour_vote.NEIGHBOUR, settings.voters),
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row with a vector: let its neighbours vote, write three signals, and store it.

    batch.vectors: [vectors, width]. state.neighbours: [voters].
    """
    for i in range(batch.size):
        if not batch.rows[i].has_vector:
            continue
        row = minibatch.open_row(batch, i)
        index.project(state.index, batch.vectors[row.vector])
        neighbours = state.neighbours[: _find_neighbours(state)]
        neighbour_vote.score(state.vote, state.examples, neighbours, batch, i, column)
        _rescale(batch.signals[i, : row.size], column)
        if row.mode == CORRECT:
            neighbour_vote.withdraw(state.examples, neighbours, batch)
        if minibatch.is_counted(row) and row.truths > row.first:
            labels = minibatch.truths(batch, row)
            no_features = SparseVector(batch.features[:0], batch.values[:0])
            index.insert(state.index, examples.remember(state.examples, labels, no_features))
        minibatch.close_row(batch, i)


@routine
def _find_neighbours(state: State) -> int:
    """List the nearest examples that are still kept, with their weights. Count them."""
    count, nearest, farthest = 0, f32(-2), f32(2)
    for found in state.index.found[: index.search(state.index, len(state.neighbours))]:
        neighbour = state.neighbours[count]
        neighbour.example, neighbour.closeness = (
            index.payload_of(state.index, found),
            score_of(found),
        )
        examples.prefetch_example(state.examples, neighbour.example)
        count += examples.is_kept(state.examples, neighbour.example)
        nearest, farthest = max(nearest, score_of(found)), min(farthest, score_of(found))
    # Encoders differ in how widely their cosines spread, so weights go by the spread that is here.
    sharpness = _SHARPNESS / (nearest - farthest + f32(0.02))
    for neighbour in state.neighbours[:count]:
        neighbour.weight = exp(sharpness * (neighbour.closeness - nearest))
    return count


@routine
def _rescale(signals: Floats, column: int) -> None:
    for position in range(len(signals)):
        own = signals[position, column:]
        own[0] = f32(0.5) * (own[0] - votes.log_odds(f32(0)))
        own[1] = max(f32(2) + f32(4) * own[1], f32(0)) if own[2] else f32(0)
        own[2] *= f32(2)
