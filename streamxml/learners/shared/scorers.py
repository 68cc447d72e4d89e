"""A logistic scorer for each label, which corrects the odds that another method gave it."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.types import Floats, Ids, Records, f32, record
from streamxml.learners import minibatch
from streamxml.learners.base import Space
from streamxml.learners.minibatch import PREDICT, Minibatch, is_true, residual, vector_of
from streamxml.learners.shared import weights

_BIAS = record(value=np.float32, squares=np.float32)
_FIRST_BIAS = f32(-2)
_TRUST = f32(0.5)
"""The weight of the given log odds."""
_UNLISTED = f32(-7)
"""The log odds of a label that is no candidate."""
_BIAS_RATE = f32(0.3)
_NEGLIGIBLE, _ADMITTED = f32(0.01), f32(0.1)
"""Errors above which weights move, and a wrong label takes on new ones."""
_MISSED = f32(0.3)
"""The weight that all of a row's labels outside the candidates share. Such labels are taught only
when true, so at full weight the rare ones would come to outscore the candidates."""


class Scorers(NamedTuple):
    weights: weights.Weights
    biases: Records
    taught: Ids
    logits: Floats
    rate: float


def make_scorers(space: Space, rate: float, share: float) -> Scorers:
    return Scorers(
        weights.make_weights(space, "scorers", share, owners=space.labels),
        space.array("biases", _BIAS, per=space.labels),
        space.scratch(np.uint32, per=space.labels),
        space.scratch(np.float32, per=space.labels),
        f32(rate),
    )


@routine
def rescore(scorers: Scorers, batch: Minibatch, i: int, column: int) -> None:
    """Write each candidate's logit to `column`, given its log odds in the next. Then learn."""
    row = batch.rows[i]
    vector = vector_of(batch, row)
    taught = scorers.taught[: minibatch.training_labels(batch, i, scorers.taught)]
    # All are scored before any learns, since a new weight can displace another label's.
    for j in range(len(taught)):
        odds = batch.signals[i, j, column + 1] if j < row.size else _UNLISTED
        offset = _FIRST_BIAS + _TRUST * odds + scorers.biases[taught[j]].value
        scorers.logits[j] = offset + weights.margin(scorers.weights, taught[j], vector)
    for j in range(row.size):
        batch.signals[i, j, column] = scorers.logits[j]
    if row.mode == PREDICT:
        return
    for j in range(len(taught)):
        label, bias = taught[j], scorers.biases[taught[j]]
        error = residual(batch, row, label, sigmoid(scorers.logits[j]))
        if j < row.size:
            bias.value += adagrad.step(bias, _BIAS_RATE, error)
        else:
            error *= _MISSED / f32(len(taught) - row.size)
        if abs(error) > _NEGLIGIBLE:
            add = is_true(batch, label) or error < -_ADMITTED
            weights.update(scorers.weights, label, vector, error, scorers.rate, add)
