"""Platt scaling that is fitted to each event's best few candidates, which are all that users see.

    logit' = slope · logit + intercept

A young blender can be right on average over all candidates, and yet too shy about the third best
and too sure of the first. The line mends that and keeps the order. It takes a Newton step on the
log loss at each event, with a curvature that forgets all but the latest share of the events.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.selection import item_of, pack, score_of, sort
from streamxml.kernels.types import Floats, Longs, f32
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, residual

_TOP = 5
_SLOPE, _INTERCEPT, _EVENTS, _BY_SLOPE, _BY_BOTH, _BY_INTERCEPT = range(6)
"""The line, the events that it has learned, and the second derivatives of their loss."""
_REMEMBERED_SHARE, _LEAST_MEMORY, _MOST_MEMORY = f32(0.3), f32(20), f32(3000)
_SLOPE_PRIOR, _INTERCEPT_PRIOR = f32(40), f32(10)
"""Added to the curvature, which is next to none at first, and while every answer is sure."""
_LEAST_SLOPE, _MOST_SLOPE, _MOST_INTERCEPT = f32(0.5), f32(2), f32(2)


class TopScaling(NamedTuple):
    fit: Floats
    """All 0 in a model saved by 0.1.0, whose scores stay as they are."""
    best: Longs


def make_top_scaling(space: Space) -> TopScaling:
    fit = space.arena.optional(f"{space.name}.top_scaling", np.float32, _BY_INTERCEPT + 1)
    if space.arena.fresh:
        fit[_SLOPE] = 1
    return TopScaling(fit, np.zeros(_TOP + 1, np.int64))


@routine
def scale(scaling: TopScaling, batch: Minibatch, i: int, column: int, learns: bool) -> None:
    """Scale the open row's logits, which are in `column`, and then learn the row if it `learns`."""
    slope, intercept = scaling.fit[_SLOPE], scaling.fit[_INTERCEPT]
    if not slope:
        return
    if learns:
        _learn(scaling.fit, batch, i, scaling.best[: _find_best(scaling.best, batch, i, column)])
    for position in range(batch.rows[i].size):
        batch.signals[i, position, column] = slope * batch.signals[i, position, column] + intercept


@routine
def _find_best(best: Longs, batch: Minibatch, i: int, column: int) -> int:
    """List the best candidates' logits and positions. Return how many."""
    size = 0
    for position in range(batch.rows[i].size):
        best[size] = pack(batch.signals[i, position, column], position)
        if size < _TOP or best[_TOP] > best[_TOP - 1]:
            sort(best, size + 1)
        size = min(size + 1, _TOP)
    return size


@routine
def _learn(fit: Floats, batch: Minibatch, i: int, best: Longs) -> None:
    memory = min(_LEAST_MEMORY + _REMEMBERED_SHARE * fit[_EVENTS], _MOST_MEMORY)
    fit[_EVENTS] += f32(1)
    for part in (_BY_SLOPE, _BY_BOTH, _BY_INTERCEPT):
        fit[part] -= fit[part] / memory
    up_slope = up_intercept = f32(0)
    for entry in best:
        logit, label = score_of(entry), batch.candidates[i, item_of(entry)]
        probability = sigmoid(fit[_SLOPE] * logit + fit[_INTERCEPT])
        error = residual(batch, batch.rows[i], label, probability)
        up_slope += error * logit
        up_intercept += error
        # This is p (1 - p) times the error's weight, which is 0 if the event says nothing.
        variance = error * (probability if error > 0 else probability - f32(1))
        fit[_BY_SLOPE] += variance * logit * logit
        fit[_BY_BOTH] += variance * logit
        fit[_BY_INTERCEPT] += variance

    a, b, c = fit[_BY_SLOPE] + _SLOPE_PRIOR, fit[_BY_BOTH], fit[_BY_INTERCEPT] + _INTERCEPT_PRIOR
    slope = fit[_SLOPE] + (c * up_slope - b * up_intercept) / (a * c - b * b)
    intercept = fit[_INTERCEPT] + (a * up_intercept - b * up_slope) / (a * c - b * b)
    fit[_SLOPE] = min(max(slope, _LEAST_SLOPE), _MOST_SLOPE)
    fit[_INTERCEPT] = min(max(intercept, -_MOST_INTERCEPT), _MOST_INTERCEPT)
