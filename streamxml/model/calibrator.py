"""The last step of a model with one source: online Platt scaling, which keeps that source's order.

    logit = exp(a) · score + b

It learns as the blender does, from candidates that were scored before their labels were seen.
"""

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import kernel
from streamxml.kernels.maths import exp, sigmoid
from streamxml.kernels.types import Floats, f32
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, close_row, is_fair_sample, open_row, residual

_RATE = f32(0.1)
_SQUARES_KEPT = f32(0.9999)


class Calibrator:
    def __init__(self, space: Space, signals: int) -> None:
        self._signals = signals
        self._lines = space.by_tenant("line", np.float32, 2, 2)

    def step(self, batch: Minibatch, first: int) -> None:
        _calibrate(self._lines, batch, first + self._signals)


@kernel
def _calibrate(lines: Floats, batch: Minibatch, output: int) -> None:
    """Write each candidate's logit to the column `output` of `batch.signals`, and learn the row.

    lines: [tenant, 2, 2], with rows for a and b, each the value and its sum of squared gradients.
    """
    for i in range(batch.size):
        row = open_row(batch, i)
        line = lines[row.tenant]
        slope, by_slope, by_intercept = exp(line[0, 0]), f32(0), f32(0)
        for position in range(row.size):
            signals = batch.signals[i, position]
            signals[output] = slope * signals[batch.anchor] + line[1, 0]
            error = residual(batch, row, batch.candidates[i, position], sigmoid(signals[output]))
            by_slope += error * slope * signals[batch.anchor]
            by_intercept += error
        if is_fair_sample(batch, row):
            for j, gradient in enumerate((by_slope, by_intercept)):
                line[j, 1] = _SQUARES_KEPT * line[j, 1] + gradient * gradient
                line[j, 0] += adagrad.scaled(_RATE, gradient, line[j, 1], f32(1))
            line[0, 0] = min(max(line[0, 0], f32(-3)), f32(5))
        close_row(batch, i)
