"""Predict a few landmark labels and rebuild the rest from them, after ML-CSSP (Bi and Kwok 2013).

With Y the stream's label matrix and C its landmark columns, Y is rebuilt as C (CᵀC + λI)⁻¹ CᵀY.
YᵀC, the counts of each label with each landmark, is all that this needs. It is also a Nyström
sketch of YᵀY. From it comes r, the part of a label's column that the other landmarks leave
unexplained, and so the label's ridge leverage r / (r + λ), by which landmarks are drawn.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.hashing import random_unit
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, clear, dot, sigmoid
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Record, f32, record
from streamxml.learners import base, minibatch
from streamxml.learners.embedding.compressed.decoders import soft_logit
from streamxml.learners.minibatch import PREDICT, Minibatch
from streamxml.learners.shared import embeddings, shortlist
from streamxml.learners.shared.shortlist import ShortlistSize

_LABEL = record(count=np.float32, slot=np.int32)
"""A label's examples, and its place among the landmarks plus one."""
_LANDMARK = record(
    label=np.uint32, taken=np.bool_, unexplained=np.float32, bias=np.float32, squares=np.float32
)

_NONE = -1
_RIDGE = f32(2)
_SWEEPS = 3
_FIRST_BIAS = f32(-4)
_BIAS_RATE = f32(0.5)
_INCUMBENT_ADVANTAGE = f32(1.5)
"""A label needs this many times a landmark's odds of leverage to have a chance at its slot."""
_LEAST_UNEXPLAINED = f32(0.1)
"""Above the 0 of an empty slot, so that those are filled first."""
_HALF_LIFE = 50_000
"""Events after which all counts are halved, so that the landmarks follow a drift."""


class LabelSelection(base.Learner):
    """Signals: the logit of the label's predicted or rebuilt probability."""

    class Settings(base.Settings, frozen=True):
        landmarks: Annotated[int, msgspec.Meta(ge=1, le=2048)] = 128
        rate: base.Rate = 3.0
        shortlist: ShortlistSize = 1024
        proposals: base.Count = 16
        """With 0 it only scores the candidates of earlier sources, and keeps no shortlist."""

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        width = embeddings.padded(settings.landmarks)
        self._state = make_state(
            embeddings=embeddings.make_embeddings(space, width, settings.rate, share=1),
            shortlist=shortlist.make_shortlist(space, settings.shortlist, settings.proposals),
            labels=space.array("labels", _LABEL, per=space.labels),
            landmarks=space.array("landmarks", _LANDMARK, settings.landmarks),
            # [label, slot]: events that had both the label and the landmark, since that became one.
            together=space.array("together", np.float32, width, per=space.labels),
            label_count=space.labels.used,
            random=space.random(),
            # [slot]: the landmarks' probabilities, and while the row is learned their residuals.
            amounts=space.scratch(np.float32, width),
            mixture=space.scratch(np.float32, width),
        )
        space.labels.on_clear(self._forget)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget(self, gone: Flags) -> None:
        landmarks = self._state.landmarks
        landmarks[gone[landmarks["label"]]] = 0


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: predict the landmarks, rebuild the shortlist's labels from them, and learn.

    It writes one signal. state.together: [labels, slots]. state.amounts and mixture: [slots].
    """
    listed, amounts = state.shortlist, state.amounts
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        vector = minibatch.vector_of(batch, row)
        embeddings.embed(state.embeddings, vector, amounts)
        for slot, landmark in enumerate(state.landmarks):
            amounts[slot] = landmark.taken * sigmoid(amounts[slot] + landmark.bias + _FIRST_BIAS)
        _solve(state, _NONE)
        size = shortlist.gather(listed, batch, i)
        for j in range(size):
            label = listed.labels[j]
            slot = state.labels[label].slot
            rebuilt = dot(state.together[label], state.mixture)
            listed.scores[j] = amounts[slot - 1] if slot else rebuilt
        shortlist.propose_scored(listed, batch, i, size, column)
        for position in range(row.size):
            batch.signals[i, position, column] = soft_logit(batch.signals[i, position, column])
        if row.mode != PREDICT:
            _take_residuals(state, batch, row)
            embeddings.step(state.embeddings, vector, amounts, dot(amounts, amounts), row.clock)
        if minibatch.is_counted(row):
            shortlist.observe(listed, batch, row)
            _count(state, batch, row)
        minibatch.close_row(batch, i)


@routine
def _solve(state: State, without: int) -> None:
    """Find the mixture that rebuilds the landmarks' amounts, by Gauss-Seidel sweeps.

    Any label's rebuilt amount is then its row of `together` times the mixture. A landmark's counts
    appear only in its own column, so landmarks of different ages mix correctly.
    """
    clear(state.mixture)
    for _ in range(_SWEEPS):
        for slot, landmark in enumerate(state.landmarks):
            if landmark.taken and slot != without:
                counts = state.together[landmark.label]
                error = state.amounts[slot] - dot(counts, state.mixture)
                error -= _RIDGE * state.mixture[slot]
                state.mixture[slot] += error / (counts[slot] + _RIDGE)


@routine
def _take_residuals(state: State, batch: Minibatch, row: Record) -> None:
    """Turn the landmarks' probabilities into their residuals, and step their biases."""
    for slot, landmark in enumerate(state.landmarks):
        if landmark.taken:
            error = minibatch.residual(batch, row, landmark.label, state.amounts[slot])
            state.amounts[slot] = error
            landmark.bias += adagrad.step(landmark, _BIAS_RATE, error)


@routine
def _count(state: State, batch: Minibatch, row: Record) -> None:
    """Let each true label try for a slot, and add the event to the sketch."""
    annotations = minibatch.recounted(batch, row)
    for annotation in annotations:
        label, change = state.labels[annotation.label], minibatch.change(annotation.kind)
        label.count = max(label.count + change, f32(0))
        if change > 0 and not label.slot:
            _try_as_landmark(state, annotation.label)
    for annotation in annotations:
        slot = state.labels[annotation.label].slot
        if slot:
            for other in annotations:
                counts = state.together[other.label]
                change = minibatch.change(annotation.kind & other.kind)
                counts[slot - 1] = max(counts[slot - 1] + change, f32(0))
    if row.clock % _HALF_LIFE == _HALF_LIFE - 1:
        for label in range(state.label_count[0]):
            state.labels[label].count /= f32(2)
            add_scaled(state.together[label], f32(-0.5), state.together[label])
        for landmark in state.landmarks:
            landmark.unexplained /= f32(2)


@routine
def _try_as_landmark(state: State, label: int) -> None:
    """Give a label the weakest landmark's slot, with a chance that grows with its leverage."""
    slot, least = 0, f32(np.inf)
    for other, landmark in enumerate(state.landmarks):
        slot = other if landmark.unexplained < least else slot
        least = min(least, landmark.unexplained)
    weakest, count = state.landmarks[slot], state.labels[label].count
    if weakest.taken:
        odds = _INCUMBENT_ADVANTAGE / (f32(1) - random_unit(state.random))
        # What is unexplained of a label is at most its count, so most need no more work.
        if count <= odds * weakest.unexplained:
            return
        weakest.unexplained = _unexplained(state, weakest.label, slot)
        if _unexplained(state, label, slot) <= odds * weakest.unexplained:
            return
        state.labels[weakest.label].slot = 0
    weakest.label, weakest.taken, weakest.unexplained = label, True, count
    weakest.bias = weakest.squares = f32(0)
    state.labels[label].slot = slot + 1
    for other in range(state.label_count[0]):
        state.together[other, slot] = 0
    for owned in range(state.embeddings.used[0]):
        state.embeddings.rows[owned, slot] = 0


@routine
def _unexplained(state: State, label: int, without: int) -> float:
    """Return r for a label, leaving out the landmark in the slot `without`."""
    counts, count = state.together[label], state.labels[label].count
    for slot, landmark in enumerate(state.landmarks):
        # A landmark's column counts only since it became one, so scale it up to all its examples.
        tenure = max(state.together[landmark.label, slot], f32(1))
        state.amounts[slot] = counts[slot] * state.labels[landmark.label].count / tenure
    _solve(state, without)
    return max(count - max(dot(counts, state.mixture), f32(0)), _LEAST_UNEXPLAINED)
