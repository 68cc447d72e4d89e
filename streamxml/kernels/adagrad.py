"""AdaGrad: each parameter's step shrinks with the root of its summed squared gradients.

    squares += gradient²
    parameter += rate · gradient / √(squares + prior)

A gradient here points the way that the parameter should go. The prior bounds the first steps.
"""

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.simd import LANES, load, root, store
from streamxml.kernels.types import Floats, Record, f32


@routine
def scaled(rate: float, gradient: float, squares: float, prior: float) -> float:
    """Return the step for a gradient, given a sum of squares that the caller keeps."""
    return rate * gradient / np.sqrt(squares + prior)


@routine
def step(parameter: Record, rate: float, gradient: float) -> float:
    """Add a gradient to a record's `squares`, and return the step, with a prior of 1."""
    parameter.squares += gradient * gradient
    return scaled(rate, gradient, parameter.squares, f32(1))


@routine
def step_row(weights: Floats, squares: Floats, gradients: Floats, rate: float, kept: float) -> None:
    """Step a row of weights, whose length is a multiple of `LANES`, and zero its gradients.

    The sums are first multiplied by `kept`. Below 1, the weights never stop adapting.
    """
    for j in range(0, len(weights), LANES):
        gradient = load(gradients, j)
        sums = kept * load(squares, j) + gradient * gradient
        store(weights, j, load(weights, j) + rate * gradient / root(sums + f32(1)))
        store(squares, j, sums)
        store(gradients, j, 0)
