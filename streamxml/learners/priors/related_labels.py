"""Labels that tend to come with the likeliest candidates, or with those that the item has."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.selection import item_of, pack, score_of, select
from streamxml.kernels.simd import prefetch
from streamxml.kernels.types import Flags, Longs, Records, f32, record, u64
from streamxml.learners import base
from streamxml.learners.minibatch import (
    KNOWN,
    LEARN,
    NOWHERE,
    Minibatch,
    close_row,
    open_row,
    position_of,
    propose,
    truths,
)

_SLOTS = 15
_PARTNER = record(label=np.uint32, count=np.float32)
"""A label's row is its most frequent partners, and in the last place its own count."""
_LEAST_VOTE = f32(0.05)
_MAX_LABELS = 64
"""Labels of one event that are paired."""


class _State(NamedTuple):
    partners: Records
    leaders: Longs
    most_leaders: int
    proposals: int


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
        self._state = _State(
            space.array("partners", _PARTNER, _SLOTS + 1, per=space.labels),
            space.scratch(np.int64, per=space.labels),
            settings.leaders,
            settings.proposals,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def forget_labels(self, gone: Flags) -> None:
        partners = self._state.partners[: len(gone), :_SLOTS]
        partners[gone[partners["label"]]] = 0


@kernel
def _step(state: _State, batch: Minibatch, column: int) -> None:
    for i in range(batch.size):
        row = open_row(batch, i)
        for position in range(row.size):
            logit = batch.signals[i, position, batch.anchor]
            state.leaders[position] = pack(logit, batch.candidates[i, position])
        size, room = select(state.leaders, row.size, state.most_leaders), row.size + state.proposals
        for leader in state.leaders[:size]:
            prefetch(state.partners, item_of(leader))
        for annotation in batch.annotations[row.truths : row.last]:
            if annotation.kind & KNOWN:
                _vote(state, batch, i, annotation.label, f32(1), room, column, column + 2)
        for leader in state.leaders[:size]:
            _vote(
                state,
                batch,
                i,
                item_of(leader),
                sigmoid(score_of(leader)),
                room,
                column,
                column + 1,
            )
        if row.mode == LEARN:
            annotations = truths(batch, row)[:_MAX_LABELS]
            for annotation in annotations:
                _pair(state.partners[annotation.label], annotation.label, annotations)
        close_row(batch, i)


@routine
def _vote(
    state: _State,
    batch: Minibatch,
    i: int,
    label: int,
    chance: float,
    room: int,
    column: int,
    best: int,
) -> None:
    partners = state.partners[label]
    scale = chance / (partners[_SLOTS].count + f32(1))
    for partner in partners[:_SLOTS]:
        vote, position = partner.count * scale, position_of(batch, partner.label)
        if position == NOWHERE and vote > _LEAST_VOTE and batch.rows[i].size < room:
            position = propose(batch, i, partner.label)
        if position != NOWHERE:
            signals = batch.signals[i, u64(position)]
            signals[column] += vote
            signals[best] = max(signals[best], vote)


@routine
def _pair(partners: Records, label: int, annotations: Records) -> None:
    """Count a label's partners in one event. A new one wears down the rarest, then replaces it."""
    partners[_SLOTS].count += f32(1)
    for annotation in annotations:
        if annotation.label != label:
            place, least = 0, f32(np.inf)
            for j in range(_SLOTS):
                count = f32(-1) if partners[j].label == annotation.label else partners[j].count
                place = j if count < least else place
                least = min(least, count)
            if least <= 1:
                partners[place].label = annotation.label
                partners[place].count = f32(1) + (partners[place].count if least < 0 else f32(0))
            else:
                partners[place].count -= f32(0.25)
