"""The last step of an ensemble: a small network turns each candidate's signals into one logit.

With s the signals that all the sources wrote for a candidate, and s_a the anchor's logit:

    h = max(0, W s + b)        32 hidden units
    logit = s_a + v · h        v starts at 0, so a new model ranks as its anchor does

W, b and v take one AdaGrad step for each event, on the log loss summed over its candidates. Those
were scored before the sources saw the event's labels, and no true label is forced in among them.
That is what makes the sigmoid of the logit a probability.

A model that takes vectors has a second blender, for the dense sources' signals, whose anchor is the
first one's logit. An event with no vector skips it, and so is scored as if there were no vectors.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import kernel
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.simd import LANES, load, store, total, where_positive
from streamxml.kernels.types import Floats, f32
from streamxml.learners import base
from streamxml.learners.minibatch import Minibatch, close_row, is_fair_sample, open_row, residual

_SQUARES_KEPT = f32(0.99999)
_INITIAL_SPREAD = 0.35


class _Network(NamedTuple):
    weights: Floats
    """[signals + 2, LANES]: a row of W for each signal, then b, then v."""
    squares: Floats
    gradients: Floats
    rate: float


class Blender:
    class Settings(base.Settings, frozen=True):
        rate: base.Rate = 0.05

    def __init__(self, settings: Settings, space: base.Space, signals: int) -> None:
        self._network = _Network(
            space.array("weights", np.float32, signals + 2, LANES),
            space.array("squares", np.float32, signals + 2, LANES),
            space.scratch(np.float32, signals + 2, LANES),
            f32(settings.rate),
        )
        # Unused. Without it a budget would divide otherwise than in 0.1.0, and evictions differ.
        space.scratch(np.float32, LANES)
        if space.arena.fresh:
            draws = np.random.RandomState(space.seed % 2**32).standard_normal((signals + 1, LANES))
            self._network.weights[:-1] = _INITIAL_SPREAD * draws

    def step(self, batch: Minibatch, first: int) -> None:
        _blend(self._network, batch, first)


@kernel
def _blend(network: _Network, batch: Minibatch, first: int) -> None:
    """Read each candidate's signals from the column `first` on, write its logit next, and learn.

    batch.signals: [row, position, first + signals + 1 or more].
    """
    weights, gradients = network.weights, network.gradients
    inputs = len(weights) - 2
    for i in range(batch.size):
        if first and not batch.rows[i].has_vector:
            for position in range(batch.rows[i].size):
                batch.signals[i, position, first + inputs] = batch.signals[
                    i, position, batch.anchor
                ]
            continue
        row = open_row(batch, i)
        learns = is_fair_sample(batch, row)
        output = load(weights[inputs + 1], 0)
        for position in range(row.size):
            signals = batch.signals[i, position, first:]
            sums = load(weights[inputs], 0)
            for j in range(inputs):
                sums += signals[j] * load(weights[j], 0)
            hidden = where_positive(sums, sums)
            logit = batch.signals[i, position, batch.anchor] + total(hidden * output)
            signals[inputs] = logit
            if learns:
                error = residual(batch, row, batch.candidates[i, position], sigmoid(logit))
                back = where_positive(sums, error * output)
                for j in range(inputs):
                    store(gradients[j], 0, load(gradients[j], 0) + signals[j] * back)
                store(gradients[inputs], 0, load(gradients[inputs], 0) + back)
                store(gradients[inputs + 1], 0, load(gradients[inputs + 1], 0) + error * hidden)
        if learns:
            for j in range(len(weights)):
                squares = network.squares[j]
                adagrad.step_row(weights[j], squares, gradients[j], network.rate, _SQUARES_KEPT)
        close_row(batch, i)
