"""Events and labels embedded in one small space, after LEML (Yu et al. 2014).

A label's logit is the dot product of its code with the event's embedding. Both are learned, on
the true labels and the candidates. An unknown label of a partial event is not taught.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.compiled.hashing import random_bits, random_unit
from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.machine import LANES, load, prefetch, store, where_positive
from streamxml.compiled.maths import add_scaled, clear, dot, sigmoid
from streamxml.compiled.types import Floats, Ids, Keys, Records, f32, record, u64
from streamxml.learners import base, embeddings
from streamxml.learners.batch import PREDICT, Batch, close_row, lessons, open_row, residual

_LABEL = record(bias=np.float32, squares=np.float32)


class _State(NamedTuple):
    embeddings: embeddings.Embeddings
    codes: Floats
    labels: Records
    random: Keys
    hidden: Floats
    direction: Floats
    taught: Ids
    rate: float
    code_rate: float
    bias_rate: float
    spread: float
    leak: float
    first_bias: float
    dropout: float
    plain: bool
    kept: Floats


class LowRank(base.Learner):
    """Signals: the logit, and its gap to the best."""

    class Settings(base.Settings):
        rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 64
        rate: base.Rate = 0.5
        code_rate: base.Rate = 0.3
        bias_rate: float = 0.3
        spread: float = 0.3
        leak: float = 1.0
        first_bias: float = -2.0
        dropout: float = 0.0
        plain: bool = True
        patience: int = 1

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        width = embeddings.padded(settings.rank)
        self._state = _State(
            embeddings.make_embeddings(space, width, share=1, patience=settings.patience),
            space.array("codes", np.float32, width, per=space.labels),
            space.array("labels", _LABEL, per=space.labels),
            space.random(),
            space.scratch(np.float32, width),
            space.scratch(np.float32, width),
            space.scratch(np.uint32, per=space.labels),
            f32(settings.rate),
            f32(settings.code_rate),
            f32(settings.bias_rate),
            f32(settings.spread),
            f32(settings.leak),
            f32(settings.first_bias),
            f32(settings.dropout),
            settings.plain,
            space.scratch(np.float32, width),
        )

    def step(self, batch: Batch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: _State, batch: Batch, column: int) -> None:
    for i in range(batch.size):
        row = open_row(batch, i)
        stop = row.plain if state.plain else row.stop
        features, values = batch.features[row.start : stop], batch.values[row.start : stop]
        for label in batch.candidates[i, : row.size]:
            prefetch(state.codes, label)
        embeddings.embed(state.embeddings, features, values, state.hidden)
        for j in range(0, len(state.hidden), LANES):
            sums = load(state.hidden, j) + 0.01
            store(
                state.hidden, j, state.leak * sums + where_positive(sums, (1 - state.leak) * sums)
            )
        best = f32(-30)
        for position in range(row.size):
            logit = _logit(state, batch.candidates[i, position])
            batch.signals[i, position, column] = logit
            best = max(best, logit)
        for position in range(row.size):
            batch.signals[i, position, column + 1] = batch.signals[i, position, column] - best
        if row.mode != PREDICT:
            energy = _learn_codes(state, batch, i, column)
            embeddings.move(
                state.embeddings, features, values, state.direction, state.rate, energy, row.clock
            )
        close_row(batch, i)


@routine
def _logit(state: _State, label: int) -> float:
    return dot(state.hidden, state.codes[label]) + state.labels[label].bias + state.first_bias


@routine
def _learn_codes(state: _State, batch: Batch, i: int, column: int) -> float:
    """Step the codes, and set the direction for the embedding. Return its squared length."""
    row = batch.rows[i]
    clear(state.direction)
    size = dot(state.hidden, state.hidden)
    for j in range(lessons(batch, i, state.taught)):
        label = state.taught[j]
        code, sums = state.codes[label], state.labels[label]
        logit = batch.signals[i, j, column] if j < row.size else _logit(state, label)
        error = residual(batch, row, label, sigmoid(logit))
        if abs(error) < 0.01:
            continue
        if sums.squares == 0:
            for d in range(len(code)):
                code[d] = state.spread * (f32(2) * random_unit(state.random) - f32(1))
        add_scaled(state.direction, error, code)
        sums.squares += error * error * (f32(1) + state.dropout * size)
        step = error / np.sqrt(sums.squares + f32(1))
        add_scaled(code, state.code_rate * step, state.hidden)
        sums.bias += state.bias_rate * step
    for j in range(0, len(state.hidden), LANES):
        direction = load(state.direction, j)
        rectified = where_positive(load(state.hidden, j), (1 - state.leak) * direction)
        store(state.direction, j, state.leak * direction + rectified)
    return dot(state.direction, state.direction)
