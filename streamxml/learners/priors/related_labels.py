"""Labels that tend to come with the likeliest candidates, or with those that the item has."""

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.selection import item_of, pack, score_of, select
from streamxml.kernels.simd import prefetch
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Record, Records, f32, u64
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import KNOWN, NOWHERE, Minibatch
from streamxml.learners.shared import counts

_SLOTS = 15
_LEAST_VOTE = f32(0.05)
_MAX_LABELS = 64
"""Labels of one event that are paired."""


class RelatedLabels(base.Learner):
    """Signals: the summed chance of coming with the likely and known labels, the largest with a
    likely one, and the largest with a known one."""

    class Settings(base.Settings, frozen=True):
        leaders: base.Count = 4
        """The likeliest candidates, whose partners are scored."""
        proposals: base.Count = 8

    signals = 3

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        self._state = make_state(
            # [label, _SLOTS + 1]: its most frequent partners, and in the last place its own count.
            partners=space.array("partners", counts.COUNTER, _SLOTS + 1, per=space.labels),
            leaders=space.scratch(np.int64, per=space.labels),
            settings=settings.as_record(),
        )
        space.labels.on_clear(self._forget)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget(self, gone: Flags) -> None:
        partners = self._state.partners[: len(gone), :_SLOTS]
        partners[gone[partners["label"]]] = 0


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: let the known and the likeliest labels vote, and count pairs of true labels.

    It writes three signals. state.partners: [labels, _SLOTS + 1].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        for position in range(row.size):
            logit = batch.signals[i, position, batch.anchor]
            state.leaders[position] = pack(logit, batch.candidates[i, position])
        size = select(state.leaders, row.size, state.settings.leaders)
        room = row.size + state.settings.proposals
        for leader in state.leaders[:size]:
            prefetch(state.partners, item_of(leader))
        for annotation in batch.annotations[row.truths : row.last]:
            if annotation.kind & KNOWN:
                _vote(state.partners[annotation.label], f32(1), batch, i, room, column, column + 2)
        for leader in state.leaders[:size]:
            chance = sigmoid(score_of(leader))
            _vote(state.partners[item_of(leader)], chance, batch, i, room, column, column + 1)
        annotations = minibatch.recounted(batch, row)[:_MAX_LABELS]
        for annotation in annotations:
            _pair(state.partners[annotation.label], annotation, annotations)
        minibatch.close_row(batch, i)


@routine
def _vote(
    partners: Records, chance: float, batch: Minibatch, i: int, room: int, column: int, best: int
) -> None:
    """Give each of a label's partners its chance of coming with the label, times `chance`.

    Votes are summed in `column`, and their maximum is kept in the column `best`. Partners are
    proposed until the row has `room` candidates.
    """
    scale = chance / (partners[_SLOTS].count + f32(1))
    for partner in partners[:_SLOTS]:
        vote, position = partner.count * scale, minibatch.position_of(batch, partner.label)
        if position == NOWHERE and vote > _LEAST_VOTE and batch.rows[i].size < room:
            position = minibatch.propose(batch, i, partner.label)
        if position != NOWHERE:
            signals = batch.signals[i, u64(position)]
            signals[column] += vote
            signals[best] = max(signals[best], vote)


@routine
def _pair(partners: Records, own: Record, annotations: Records) -> None:
    """Count a label's partners in one event. A new one wears down the rarest, then replaces it."""
    partners[_SLOTS].count = max(partners[_SLOTS].count + minibatch.change(own.kind), f32(0))
    for other in annotations:
        change = minibatch.change(own.kind & other.kind)
        if other.label == own.label or change == 0:
            continue
        place, least = counts.find_counter(partners, _SLOTS, other.label)
        if least == counts.OWN:
            partners[place].count = max(partners[place].count + change, f32(0))
        elif change > 0 and least <= 1:
            partners[place].label, partners[place].count = other.label, f32(1)
        elif change > 0:
            partners[place].count -= f32(0.25)
