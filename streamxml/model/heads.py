"""The last step of a model: signals to probabilities, written over each candidate's last column.

A head learns from candidates that were scored before the sources saw the event's labels, with no
true label forced in. That is what makes its output a probability.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp, sigmoid
from streamxml.kernels.simd import LANES, load, root, store, total, where_positive
from streamxml.kernels.types import Floats, Record, f32
from streamxml.learners import base
from streamxml.learners.minibatch import REJECTED, Minibatch, close_row, open_row, residual


@routine
def _teaches(batch: Minibatch, row: Record) -> bool:
    """Return whether a row is fair evidence of how often candidates are right."""
    if not row.trains_blender:
        return False
    has_negatives = not row.partial
    for annotation in batch.annotations[row.truths : row.last]:
        has_negatives |= annotation.kind & REJECTED != 0
    return has_negatives


class Calibrator:
    """Online Platt scaling of one learner's score. It keeps that learner's order."""

    def __init__(self, space: base.Space, anchor: int) -> None:
        self._anchor = anchor
        self._state = space.array("line", np.float32, 2, 2)

    def step(self, batch: Minibatch) -> None:
        _calibrate(self._state, batch, self._anchor)


_CALIBRATOR_RATE = f32(0.1)
_CALIBRATOR_MEMORY = f32(0.9999)


@kernel
def _calibrate(line: Floats, batch: Minibatch, anchor: int) -> None:
    """`line` holds the log of the slope and the intercept, each with its sum of squares."""
    for i in range(batch.size):
        row = open_row(batch, i)
        slope, by_slope, by_intercept = exp(line[0, 0]), f32(0), f32(0)
        for position in range(row.size):
            signals = batch.signals[i, position]
            signals[-1] = slope * signals[anchor] + line[1, 0]
            error = residual(batch, row, batch.candidates[i, position], sigmoid(signals[-1]))
            by_slope += error * slope * signals[anchor]
            by_intercept += error
        if _teaches(batch, row):
            for j, gradient in enumerate((by_slope, by_intercept)):
                line[j, 1] = _CALIBRATOR_MEMORY * line[j, 1] + gradient * gradient
                line[j, 0] += _CALIBRATOR_RATE * gradient / np.sqrt(line[j, 1] + f32(1))
            line[0, 0] = min(max(line[0, 0], f32(-3)), f32(5))
        close_row(batch, i)


_BLENDER_MEMORY = f32(0.99999)
_SPREAD = 0.35


class _Network(NamedTuple):
    weights: Floats
    """[input, LANES]: one row for each signal, then the hidden biases, then the output weights."""
    squares: Floats
    gradients: Floats
    hidden: Floats
    anchor: int
    rate: float


class Blender:
    """A network of one hidden layer that corrects one source's score, from all the signals."""

    class Settings(base.Settings, frozen=True):
        rate: base.Rate = 0.05

    def __init__(self, settings: Settings, space: base.Space, anchor: int, signals: int) -> None:
        self._network = _Network(
            space.array("weights", np.float32, signals + 2, LANES),
            space.array("squares", np.float32, signals + 2, LANES),
            space.scratch(np.float32, signals + 2, LANES),
            space.scratch(np.float32, LANES),
            anchor,
            f32(settings.rate),
        )
        if space.arena.fresh:
            draws = np.random.RandomState(space.seed % 2**32).standard_normal((signals + 1, LANES))
            self._network.weights[:-1] = _SPREAD * draws

    def step(self, batch: Minibatch) -> None:
        _blend(self._network, batch)


@kernel
def _blend(network: _Network, batch: Minibatch) -> None:
    weights, gradients = network.weights, network.gradients
    inputs = len(weights) - 2
    for i in range(batch.size):
        row = open_row(batch, i)
        teaches = _teaches(batch, row)
        output = load(weights[inputs + 1], 0)
        for position in range(row.size):
            signals = batch.signals[i, position]
            sums = load(weights[inputs], 0)
            for j in range(inputs):
                sums += signals[j] * load(weights[j], 0)
            hidden = where_positive(sums, sums)
            logit = signals[network.anchor] + total(hidden * output)
            signals[inputs] = logit
            if teaches:
                error = residual(batch, row, batch.candidates[i, position], sigmoid(logit))
                back = where_positive(sums, error * output)
                for j in range(inputs):
                    store(gradients[j], 0, load(gradients[j], 0) + signals[j] * back)
                store(gradients[inputs], 0, load(gradients[inputs], 0) + back)
                store(gradients[inputs + 1], 0, load(gradients[inputs + 1], 0) + error * hidden)
        if teaches:
            _descend(network)
        close_row(batch, i)


@routine
def _descend(network: _Network) -> None:
    """Take an AdaGrad step whose sums slowly fade, so that it never stops adapting."""
    for j in range(len(network.weights)):
        gradient = load(network.gradients[j], 0)
        squares = _BLENDER_MEMORY * load(network.squares[j], 0) + gradient * gradient
        step = network.rate * gradient / root(squares + f32(1))
        store(network.weights[j], 0, load(network.weights[j], 0) + step)
        store(network.squares[j], 0, squares)
        store(network.gradients[j], 0, 0)
