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
from streamxml.kernels.arena import lazy_zeros
from streamxml.kernels.arguments import typed
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.simd import LANES, load, splat, store, total, where_positive
from streamxml.kernels.types import Floats, f32
from streamxml.learners import base
from streamxml.learners.minibatch import Minibatch, close_row, is_fair_sample, open_row, residual
from streamxml.model import own_copies, top_scaling

_SQUARES_KEPT = f32(0.99999)
_INITIAL_SPREAD = 0.35
_AVERAGED_SHARE = f32(0.1)
_LONGEST_SPAN = f32(200)
"""Steps in the average at most, so that it follows a drift."""
_MOST_CANDIDATES = 1 << 15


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
    units: Floats
    """[position, LANES]: each candidate's h under `weights`, and then the gradient of W s + b."""
    chances: Floats
    """[position]: its logit under `weights`, and then its probability."""


class Blender:
    class Settings(base.Settings, frozen=True):
        rate: base.Rate = 0.1

    def __init__(self, settings: Settings, space: base.Space, signals: int) -> None:
        shape = signals + 2, LANES
        size = math.prod(shape)
        network = _Network(
            space.array("weights", np.float32, *shape),
            space.array("squares", np.float32, *shape),
            space.scratch(np.float32, *shape),
            space.arena.optional(f"{space.name}.average", np.float32, size).reshape(shape),
            space.arena.optional(f"{space.name}.span", np.float32, 1),
            top_scaling.make_top_scaling(space),
            f32(settings.rate),
            lazy_zeros((_MOST_CANDIDATES, LANES), np.float32),
            lazy_zeros((_MOST_CANDIDATES,), np.float32),
        )
        learned = network.weights, network.squares, network.average, network.span
        self._network = typed(network)
        self._own = typed(own_copies.make_own_copies(space, [*learned, network.scaling.fit]))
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
            hidden, learning = _hidden(published, network.weights, signals[first:])
            store(network.units[position], 0, learning)
            signals[output] = signals[batch.anchor] + _correction(published, hidden)
        learns = is_fair_sample(batch, row)
        top_scaling.scale(network.scaling, batch, i, output, learns)
        if learns:
            _sum_gradients(network, batch, i, first)
            _step(network)
        own_copies.swap_out(own, row)
        close_row(batch, i)


@routine
def _hidden(first: Floats, second: Floats, signals: Floats) -> tuple[Any, Any]:
    """Return h under two sets of weights, with a unit in each lane.

    Each addition waits for the one before, so two sums take hardly longer than one.
    """
    inputs = len(first) - 2
    one, other = load(first[inputs], 0), load(second[inputs], 0)
    for j in range(inputs):
        one += signals[j] * load(first[j], 0)
        other += signals[j] * load(second[j], 0)
    return where_positive(one, one), where_positive(other, other)


@routine
def _correction(weights: Floats, hidden: Any) -> float:
    """Return v · h."""
    return total(hidden * load(weights[len(weights) - 1], 0))


@routine
def _sum_gradients(network: _Network, batch: Minibatch, i: int, first: int) -> None:
    """Fill `network.gradients`, in short loops whose sums stay in registers."""
    weights, gradients, row = network.weights, network.gradients, batch.rows[i]
    inputs, units, chances = len(weights) - 2, network.units, network.chances
    for position in range(row.size):
        correction = _correction(weights, load(units[position], 0))
        chances[position] = batch.signals[i, position, batch.anchor] + correction
    for position in range(row.size):
        chances[position] = sigmoid(chances[position])
    by_bias = by_output = splat(0)
    for position in range(row.size):
        error = residual(batch, row, batch.candidates[i, position], chances[position])
        hidden = load(units[position], 0)
        back = where_positive(hidden, error * load(weights[inputs + 1], 0))
        store(units[position], 0, back)
        by_bias, by_output = by_bias + back, by_output + error * hidden
    # Two inputs at a time. With an odd number, the sum too many lands on b's row, which comes next.
    for j in range(0, inputs, 2):
        one = other = splat(0)
        for position in range(row.size):
            signals, back = batch.signals[i, position, first:], load(units[position], 0)
            one, other = one + signals[j] * back, other + signals[j + 1] * back
        store(gradients[j], 0, one)
        store(gradients[j + 1], 0, other)
    store(gradients[inputs], 0, by_bias)
    store(gradients[inputs + 1], 0, by_output)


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
