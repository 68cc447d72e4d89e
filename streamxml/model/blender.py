"""The last step of an ensemble: a small network turns each candidate's signals into one logit.

With s the signals that all the sources wrote for a candidate, and s_a the anchor's logit:

    h = max(0, W s + b)        32 hidden units
    logit = s_a + v · h        v starts at 0, so a new model ranks as its anchor does

W, b and v take one AdaGrad step for each event, on the log loss summed over its candidates. Those
were scored before the sources saw the event's labels, and no true label is forced in among them.
That is what makes the sigmoid of the logit a probability.

Each step moves all scores together, by enough to leave them too high after one event and too low
after the next. So the logit that is published comes from a running average of the weights over
the latest tenth of their steps, and then passes through `top_scaling`.

A model that takes vectors has a second blender, for the dense sources' signals, whose anchor is the
first one's logit. An event with no vector skips it, and so is scored as if there were no vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.simd import LANES, load, store, total, where_positive
from streamxml.kernels.types import Floats, f32
from streamxml.learners import base
from streamxml.learners.minibatch import Minibatch, close_row, is_fair_sample, open_row, residual
from streamxml.model import own_copies, top_scaling

_SQUARES_KEPT = f32(0.99999)
_INITIAL_SPREAD = 0.35
_AVERAGED_SHARE = f32(0.1)
_LONGEST_SPAN = f32(200)
"""Steps in the average at most, so that it follows a drift."""


class _Network(NamedTuple):
    weights: Floats
    """[signals + 2, LANES]: a row of W for each signal, then b, then v."""
    squares: Floats
    gradients: Floats
    average: Floats
    """Of `weights`."""
    span: Floats
    """One number: the steps in the average. It stays 0 in a model saved by 0.1.0."""
    scaling: top_scaling.TopScaling
    rate: float


class Blender:
    class Settings(base.Settings, frozen=True):
        rate: base.Rate = 0.1

    def __init__(self, settings: Settings, space: base.Space, signals: int) -> None:
        shape = signals + 2, LANES
        size = math.prod(shape)
        self._network = network = _Network(
            space.array("weights", np.float32, *shape),
            space.array("squares", np.float32, *shape),
            space.scratch(np.float32, *shape),
            space.arena.optional(f"{space.name}.average", np.float32, size).reshape(shape),
            space.arena.optional(f"{space.name}.span", np.float32, 1),
            top_scaling.make_top_scaling(space),
            f32(settings.rate),
        )
        learned = network.weights, network.squares, network.average, network.span
        self._own = own_copies.make_own_copies(space, [*learned, network.scaling.fit])
        # Unused. Without it a budget would divide otherwise than in 0.1.0, and evictions differ.
        space.scratch(np.float32, LANES)
        if space.arena.fresh:
            draws = np.random.RandomState(space.seed % 2**32).standard_normal((signals + 1, LANES))
            network.weights[:-1] = _INITIAL_SPREAD * draws
            network.span[0] = 1

    def step(self, batch: Minibatch, first: int) -> None:
        _blend(self._network, self._own, batch, first)


@kernel
def _blend(network: _Network, own: own_copies.OwnCopies, batch: Minibatch, first: int) -> None:
    """Read each candidate's signals from the column `first` on, write its logit next, and learn.

    batch.signals: [row, position, first + signals + 1 or more].
    """
    output = first + len(network.weights) - 2
    published = network.average if network.span[0] else network.weights
    for i in range(batch.size):
        if first and not batch.rows[i].has_vector:
            for position in range(batch.rows[i].size):
                batch.signals[i, position, output] = batch.signals[i, position, batch.anchor]
            continue
        row = open_row(batch, i)
        own_copies.swap_in(own, row)
        for position in range(row.size):
            signals = batch.signals[i, position]
            hidden = _hidden(published, signals[first:])
            signals[output] = signals[batch.anchor] + _correction(published, hidden)
        learns = is_fair_sample(batch, row)
        top_scaling.scale(network.scaling, batch, i, output, learns)
        if learns:
            _sum_gradients(network, batch, i, first)
            _step(network)
        own_copies.swap_out(own, row)
        close_row(batch, i)


@routine
def _hidden(weights: Floats, signals: Floats) -> Any:
    """Return h, with a unit in each lane."""
    inputs = len(weights) - 2
    sums = load(weights[inputs], 0)
    for j in range(inputs):
        sums += signals[j] * load(weights[j], 0)
    return where_positive(sums, sums)


@routine
def _correction(weights: Floats, hidden: Any) -> float:
    """Return v · h."""
    return total(hidden * load(weights[len(weights) - 1], 0))


@routine
def _sum_gradients(network: _Network, batch: Minibatch, i: int, first: int) -> None:
    weights, gradients, row = network.weights, network.gradients, batch.rows[i]
    inputs = len(weights) - 2
    for position in range(row.size):
        signals = batch.signals[i, position, first:]
        hidden = _hidden(weights, signals)
        logit = batch.signals[i, position, batch.anchor] + _correction(weights, hidden)
        error = residual(batch, row, batch.candidates[i, position], sigmoid(logit))
        back = where_positive(hidden, error * load(weights[inputs + 1], 0))
        for j in range(inputs):
            store(gradients[j], 0, load(gradients[j], 0) + signals[j] * back)
        store(gradients[inputs], 0, load(gradients[inputs], 0) + back)
        store(gradients[inputs + 1], 0, load(gradients[inputs + 1], 0) + error * hidden)


@routine
def _step(network: _Network) -> None:
    """Step the weights, and move their average after them."""
    weights, average, span = network.weights, network.average, network.span[0]
    for j in range(len(weights)):
        squares, gradients = network.squares[j], network.gradients[j]
        adagrad.step_row(weights[j], squares, gradients, network.rate, _SQUARES_KEPT)
    if span:
        for j in range(len(weights)):
            mean = load(average[j], 0)
            store(average[j], 0, mean + (f32(1) / span) * (load(weights[j], 0) - mean))
        network.span[0] = min(span + _AVERAGED_SHARE, _LONGEST_SPAN)
