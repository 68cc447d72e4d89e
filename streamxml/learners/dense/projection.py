"""A learned linear map from an event's dense vector, for learners that embed its features too."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled
from streamxml.kernels.types import Floats, Record, f32
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch


class Projection(NamedTuple):
    matrix: Floats
    """[width, outputs]"""
    squares: Floats
    """One AdaGrad sum, for a typical coordinate."""
    rate: float


def make_projection(space: Space, outputs: int, rate: float) -> Projection:
    if not space.width:
        return Projection(np.zeros((0, outputs), np.float32), np.zeros(1, np.float32), f32(rate))
    matrix = space.array("projection", np.float32, space.width, outputs)
    return Projection(matrix, space.array("projection.squares", np.float32, 1), f32(rate))


@routine
def add(projection: Projection, batch: Minibatch, row: Record, out: Floats) -> None:
    """Add the image of the row's vector, if it has one, to `out`."""
    if row.has_vector:
        for j, value in enumerate(batch.vectors[row.vector]):
            add_scaled(out, value, projection.matrix[j])


@routine
def step(
    projection: Projection, batch: Minibatch, row: Record, direction: Floats, energy: float
) -> None:
    """Move that image along `direction`, as `embeddings.step` does an event's embedding."""
    if row.has_vector:
        projection.squares[0] += energy / f32(len(projection.matrix))
        scale = adagrad.scaled(projection.rate, f32(1), projection.squares[0], f32(0.5))
        for j, value in enumerate(batch.vectors[row.vector]):
            add_scaled(projection.matrix[j], scale * value, direction)
