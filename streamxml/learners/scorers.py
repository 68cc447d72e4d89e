"""A logistic scorer for each label, which corrects the odds that another method gave it."""

from typing import NamedTuple

import numpy as np

from streamxml.compiled.jit import routine
from streamxml.compiled.maths import sigmoid
from streamxml.compiled.types import Floats, Ids, Records, f32, record
from streamxml.learners import weights
from streamxml.learners.base import Space
from streamxml.learners.batch import PREDICT, Batch, is_true, lessons, residual

_BIAS = record(value=np.float32, squares=np.float32)
_NEGLIGIBLE = f32(0.01)
"""A smaller error moves no weight."""
_ADMITTED = f32(0.1)
"""A wrong label gets new weights when its error is larger."""


class Scorers(NamedTuple):
    weights: weights.Weights
    biases: Records
    taught: Ids
    logits: Floats
    rate: float
    trust: float
    bias_rate: float


def make_scorers(space: Space, rate: float, share: float, trust, bias_rate) -> Scorers:
    return Scorers(
        weights.make_weights(space, "scorers", share),
        space.array("biases", _BIAS, per=space.labels),
        space.scratch(np.uint32, per=space.labels),
        space.scratch(np.float32, per=space.labels),
        f32(rate),
        f32(trust),
        f32(bias_rate),
    )


@routine
def rescore(scorers: Scorers, batch: Batch, i: int, logits: Floats, unlisted: float) -> None:
    """Correct the logit of each of the open row's candidates, and then learn the row.

    `unlisted` is the logit of a label that is no candidate.
    """
    row = batch.rows[i]
    features, values = batch.features[row.start : row.stop], batch.values[row.start : row.stop]
    taught = scorers.taught[: lessons(batch, i, scorers.taught)]
    # All are scored before any learns, since a new weight can displace another label's.
    for j in range(row.size if row.mode == PREDICT else len(taught)):
        logit = scorers.trust * ((logits[j] if j < row.size else unlisted) + f32(4)) - f32(4)
        logit += scorers.biases[taught[j]].value
        scorers.logits[j] = logit + weights.margin(scorers.weights, taught[j], features, values)
    for j in range(row.size):
        logits[j] = scorers.logits[j]
    if row.mode == PREDICT:
        return
    for j in range(len(taught)):
        label, bias = taught[j], scorers.biases[taught[j]]
        error = residual(batch, row, label, sigmoid(scorers.logits[j]))
        bias.squares += error * error
        bias.value += scorers.bias_rate * error / np.sqrt(bias.squares + f32(1))
        if abs(error) > _NEGLIGIBLE:
            add = is_true(batch, label) or error < -_ADMITTED
            weights.update(scorers.weights, label, features, values, error, scorers.rate, add)
