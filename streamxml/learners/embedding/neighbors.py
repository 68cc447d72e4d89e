"""Nearest neighbours in a learned embedding, after SLEEC (Bhatia et al. 2015).

Each cluster keeps its latest examples. Those in the clusters nearest to an event are compared with
it, and the closest vote for their labels.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import dot, exp, length, set_scaled
from streamxml.kernels.selection import item_of, pack, score_of, select
from streamxml.kernels.simd import LANES, prefetch
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import f32, i64, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import CORRECT, PREDICT, Minibatch, SparseVector
from streamxml.learners.shared import clusters, examples, neighbour_vote
from streamxml.learners.shared.clusters import Limit, Width

_MEMBERS = 128
_ROSTER = record(size=np.int32, turn=np.int32, members=(np.uint32, _MEMBERS))
"""A cluster's members, and which of them is replaced next once it is full."""
_MEMBER = record(example=np.int64, cluster=np.int64)
_AHEAD = 2


class Neighbors(base.Learner):
    """Signals: those of `neighbour_vote`."""

    class Settings(base.Settings, frozen=True):
        voters: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 64
        """Neighbours that vote."""
        width: Width = 192
        clusters: Limit = 512
        probes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 12
        """Clusters searched."""
        rate: base.Rate = 0.3
        proposals: base.Count = 10

    signals = neighbour_vote.SIGNALS

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        pool, members = space.extent("clusters", share=0.2), space.extent("members", share=1)
        self._state = make_state(
            clusters=clusters.make_clusters(
                space, pool, settings.clusters, settings.width, settings.rate
            ),
            examples=examples.make_examples(space, 2 * _MEMBERS * settings.clusters, share=1),
            vote=neighbour_vote.make_neighbour_vote(space, settings.proposals),
            rosters=space.array("rosters", _ROSTER, per=pool),
            # By member: its embedding, of unit length.
            places=space.array("places", np.float32, settings.width, per=members),
            members=space.array("members", _MEMBER, per=members),
            used=members.used,
            turn=space.array("turn", np.int64, 1),
            evicted=space.evicted,
            found=space.scratch(np.int64, settings.probes * _MEMBERS),
            neighbours=space.scratch(neighbour_vote.NEIGHBOUR, settings.voters),
            probes=settings.probes,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: embed it, let its neighbours in the nearest clusters vote, and store it.

    It writes three signals. state.places: [members, width]. state.rosters: [clusters].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        probes = clusters.locate(state.clusters, batch, row, state.probes)
        neighbours = state.neighbours[: _find_neighbours(state, probes)]
        neighbour_vote.score(state.vote, state.examples, neighbours, batch, i, column)
        if row.mode == CORRECT:
            neighbour_vote.withdraw(state.examples, neighbours, batch)
        annotations = batch.annotations[row.first : row.last]
        if row.mode != PREDICT and examples.is_worth_keeping(annotations):
            clusters.learn(state.clusters, batch, row)
            if minibatch.is_counted(row):
                no_features = SparseVector(batch.features[:0], batch.values[:0])
                example = examples.remember(state.examples, annotations, no_features)
                _add_member(state, clusters.join(state.clusters), example)
        minibatch.close_row(batch, i)


@routine
def _find_neighbours(state: State, probes: int) -> int:
    """List the closest members of the `probes` nearest clusters, with weights. Count them."""
    point, size = state.clusters.point, 0
    for entry in state.clusters.nearest[:probes]:
        roster = state.rosters[item_of(entry)]
        for j in range(roster.size):
            state.found[size] = roster.members[j]
            size += examples.is_kept(state.examples, state.members[roster.members[j]].example)
    scale, best = f32(1) / length(point), f32(-1)
    for j in range(size):
        ahead = state.places[state.found[min(j + _AHEAD, size - 1)]]
        for start in range(0, len(ahead), LANES // 2):
            prefetch(ahead, start)
        closeness = scale * dot(point, state.places[state.found[j]])
        state.found[j] = pack(closeness, state.found[j])
        best = max(best, closeness)
    count = select(state.found, size, len(state.neighbours))
    for j in range(count):
        neighbour = state.neighbours[j]
        neighbour.example = state.members[item_of(state.found[j])].example
        neighbour.closeness = score_of(state.found[j])
        neighbour.weight = exp(clusters.SHARPNESS * (neighbour.closeness - best))
    return count


@routine
def _add_member(state: State, cluster: int, example: int) -> None:
    """Add the joined row to its cluster. In a full one it replaces the oldest member."""
    roster = state.rosters[cluster]
    if roster.size == _MEMBERS:
        member = i64(roster.members[roster.turn])
        roster.turn = (roster.turn + 1) % _MEMBERS
    else:
        member = _new_member(state)
        roster.members[roster.size] = member
        roster.size += 1
    state.members[member].example, state.members[member].cluster = example, cluster
    set_scaled(state.places[member], f32(1), state.clusters.point)


@routine
def _new_member(state: State) -> int:
    """Return the number for a new member. When all are in use, they are taken over in turn."""
    if state.used[0] < len(state.members):
        state.used[0] += 1
        return state.used[0] - 1
    member = state.turn[0] = (state.turn[0] + 1) % state.used[0]
    roster = state.rosters[state.members[member].cluster]
    roster.size -= 1
    for j in range(roster.size):
        if roster.members[j] == member:
            roster.members[j] = roster.members[roster.size]
    state.evicted[0] += 1
    return member
