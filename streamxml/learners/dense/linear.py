"""Four linear scores of an event's vector x for each label.

With n the vector of the label's name, and S the sum of n and of the label's examples:

    centroid   = x · S / |S|
    name       = x · n
    regression = xᵀ P S          least squares, where `whitening` keeps P = (XᵀX + I)⁻¹
    logit      = x · w + b - 6   from w = 4 n, by AdaGrad on the candidates and the true labels

w steps mostly along Px in place of x. That is a Newton step with one curvature for all labels,
so it learns what tells similar labels apart, and not what all vectors have in common.

A label is proposed when its centroid is among the nearest in an index. It is entered there anew
each time that its examples double.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.maths import add_scaled, dot, length, log, set_scaled, sigmoid
from streamxml.kernels.selection import sort
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Floats, Record, f32, i64, record
from streamxml.learners import base, minibatch
from streamxml.learners.dense import index, learned_start, vectors, whitening
from streamxml.learners.minibatch import LEARN, PREDICT, Minibatch
from streamxml.learners.shared import embeddings

_LABEL = record(
    examples=np.float32,
    inverse_length=np.float32,
    bias=np.float32,
    squares=np.float32,
    has_name=np.bool_,
)
_SUM, _NAME, _WEIGHTS, _FEW_SHOT = range(4)
"""The vectors that a label has. The last is only for a learned start."""
_CENTROID, _SIMILARITY, _REGRESSION, _LOGIT, _EARLIER, _COUNT = range(0, 12, 2)
"""Where each signal is. All but the last are followed by their gaps to the best."""

_COSINE_SCALE, _REGRESSION_SCALE, _LOGIT_SCALE = f32(5), f32(4), f32(0.5)
"""These bring the signals to about one size, at which the blender learns quickly."""
_FIRST_BIAS = f32(-6)
_NAME_WEIGHT = f32(4)
_BIAS_RATE = f32(0.3)
_NEWTON_SHARE = f32(0.7)
_LEAST_ERROR = f32(0.01)
_CELLS, _PROBES = 1024, 8
_ENTRIES_PER_PROPOSAL = 3
"""Entries fetched from the index, where a label has several, for each label wanted."""


class DenseLinear(base.Learner):
    """Signals: the four scores and the earlier sources' logit, each with its gap to the best, and
    the log of the label's examples. It also adds the centroid's gap to the earlier logit, which is
    what ranks labels before the blender has learned anything."""

    class Settings(base.Settings, frozen=True):
        rate: base.Rate = 6.0
        proposals: base.Count = 8
        trust: Annotated[float, msgspec.Meta(ge=0, le=100)] = 20.0
        """Logits that a label loses for each unit of cosine by which its centroid trails."""
        learned_start: base.Share = 0.0
        """How much of the weights that `learned_start` foresees a new label begins with."""

    signals = _COUNT + 1

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        width, parts = space.width, 4 if settings.learned_start else 3
        pool = embeddings.make_embeddings(space, parts * width, 1, share=2.5, keys=space.labels)
        start = np.zeros((0, width), np.float32)
        if settings.learned_start:
            start = space.array("start", np.float32, width, width)
        self._state = make_state(
            pool=pool,
            rows=pool.rows.reshape(-1, parts, width),
            labels=space.array("labels", _LABEL, per=space.labels),
            index=index.make_index(space, _CELLS, _PROBES, share=0.4),
            whitening=whitening.make_whitening(space),
            start=start,
            taught=space.scratch(np.uint32, per=space.labels),
            direction=space.scratch(np.float32, width),
            settings=settings.as_record(),
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row with a vector: propose the nearest centroids, write the signals, and learn.

    batch.vectors: [vectors, width]. state.rows: [row of the pool, 3 or 4, width].
    """
    for i in range(batch.size):
        if not batch.rows[i].has_vector:
            continue
        row = minibatch.open_row(batch, i)
        vector = batch.vectors[row.vector]
        _propose(state, batch, i, vector)
        _write_signals(state, batch, i, column, vector)
        for annotation in minibatch.recounted(batch, row):
            _count(state, batch, row, annotation, vector)
        if row.mode == LEARN:
            whitening.observe(state.whitening, vector)
        if row.mode != PREDICT:
            _learn(state, batch, i, vector)
        minibatch.close_row(batch, i)


@routine
def _has_vectors(state: State, label: int) -> bool:
    return state.pool.headers[label].row != 0


@view
def _vectors_of(state: State, label: int) -> Floats:
    return state.rows[state.pool.headers[label].row - 1]


@routine
def _logit(state: State, label: int, vector: Floats) -> float:
    return dot(_vectors_of(state, label)[_WEIGHTS], vector) + state.labels[label].bias + _FIRST_BIAS


@routine
def _propose(state: State, batch: Minibatch, i: int, vector: Floats) -> None:
    wanted = max(state.settings.proposals, batch.depth)
    index.project(state.index, vector)
    size = index.search(state.index, _ENTRIES_PER_PROPOSAL * wanted)
    sort(state.index.found, size)
    room = batch.rows[i].size + wanted
    for found in state.index.found[:size]:
        label = index.payload_of(state.index, found)
        if _has_vectors(state, label) and batch.rows[i].size < room:
            minibatch.propose(batch, i, label)


@routine
def _write_signals(state: State, batch: Minibatch, i: int, column: int, vector: Floats) -> None:
    scale = _REGRESSION_SCALE * whitening.solve(state.whitening, vector)
    signals = batch.signals[i, : batch.rows[i].size]
    for position in range(len(signals)):
        label, out = batch.candidates[i, position], signals[position, column:]
        out[_EARLIER] = _LOGIT_SCALE * signals[position, batch.anchor]
        out[_LOGIT] = _LOGIT_SCALE * _FIRST_BIAS
        if _has_vectors(state, label):
            own, known = _vectors_of(state, label), state.labels[label]
            out[_CENTROID] = _COSINE_SCALE * dot(own[_SUM], vector) * known.inverse_length
            out[_SIMILARITY] = _COSINE_SCALE * dot(own[_NAME], vector)
            out[_REGRESSION] = scale * dot(own[_SUM], state.whitening.direction)
            out[_LOGIT] = _LOGIT_SCALE * _logit(state, label, vector)
            out[_COUNT] = _LOGIT_SCALE * log(known.examples + f32(1))
    for score in range(0, _COUNT, 2):
        minibatch.write_gaps(batch, i, column + score, f32(-np.inf))
    for position in range(len(signals)):
        gap = signals[position, column + _CENTROID + 1] / _COSINE_SCALE
        signals[position, batch.anchor] += state.settings.trust * gap


@routine
def _count(state: State, batch: Minibatch, row: Record, annotation: Record, vector: Floats) -> None:
    """Add the open row to a label's sum, or take it out if the label is withdrawn."""
    change, label = minibatch.change(annotation.kind), annotation.label
    known = state.labels[label]
    if not _has_vectors(state, label):
        known.examples = known.bias = known.squares = f32(0)
        known.has_name = False
    if change == 0 or known.examples + change < 0:
        return
    embeddings.touch(state.pool, label, row.clock)
    own = _vectors_of(state, label)
    if change > 0 and annotation.name_vector and not known.has_name:
        name = batch.name_vectors[annotation.name_vector - 1]
        known.has_name = vectors.fit(name, own[_NAME], row.tenant)
        add_scaled(own[_SUM], f32(1), own[_NAME])
        add_scaled(own[_WEIGHTS], _NAME_WEIGHT, own[_NAME])
    add_scaled(own[_SUM], change, vector)
    known.examples += change
    known.inverse_length = f32(1) / max(length(own[_SUM]), f32(0.1))
    examples = i64(known.examples)
    if change > 0 and examples & (examples - 1) == 0:
        index.project(state.index, own[_SUM])
        index.insert(state.index, label)
        if state.settings.learned_start:
            _transfer(state, own, examples)


@routine
def _transfer(state: State, own: Floats, examples: int) -> None:
    """Give a new label its learned start, or teach that from a frequent label."""
    if examples == 1:
        set_scaled(own[_FEW_SHOT], f32(1) / length(own[_SUM]), own[_SUM])
        learned_start.apply(
            state.start, own[_FEW_SHOT], state.settings.learned_start, own[_WEIGHTS]
        )
    elif examples >= learned_start.FREQUENT:
        set_scaled(state.direction, f32(1), own[_WEIGHTS])
        add_scaled(state.direction, -_NAME_WEIGHT, own[_NAME])
        learned_start.regress(state.start, own[_FEW_SHOT], state.direction)


@routine
def _learn(state: State, batch: Minibatch, i: int, vector: Floats) -> None:
    """Step the candidates' and the true labels' weights, along a direction d with x · d = 1."""
    newton = state.whitening.direction
    set_scaled(state.direction, f32(1) - _NEWTON_SHARE, vector)
    add_scaled(state.direction, _NEWTON_SHARE / max(dot(vector, newton), f32(1e-5)), newton)
    for label in state.taught[: minibatch.training_labels(batch, i, state.taught)]:
        if not _has_vectors(state, label):
            continue
        probability = sigmoid(_logit(state, label, vector))
        error = minibatch.residual(batch, batch.rows[i], label, probability)
        if abs(error) > _LEAST_ERROR:
            step = adagrad.step(state.labels[label], f32(1), error)
            weights = _vectors_of(state, label)[_WEIGHTS]
            add_scaled(weights, state.settings.rate * step, state.direction)
            state.labels[label].bias += _BIAS_RATE * step
