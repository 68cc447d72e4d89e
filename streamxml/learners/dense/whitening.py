"""The inverse that least squares needs, P = (XᵀX + I)⁻¹, kept by rank-one updates.

With S the sum of a label's vectors, xᵀPS is the ridge regression of that label on x. So one matrix
serves every label. It settles early, and is then updated from an ever sparser sample of events,
which saves half the work and keeps rounding errors from piling up.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, dot
from streamxml.kernels.types import Floats, Longs, f32
from streamxml.learners.base import Space

_SETTLED = 4096
"""The nth event is sampled with a stride of 1 + n / this."""
_SEEN, _SAMPLED = range(2)


class Whitening(NamedTuple):
    shrinkage: Floats
    """[width, width]: I - P, so that zeros are the untrained value."""
    counts: Longs
    direction: Floats
    """[width]: Px, for the last vector given to `solve`."""


def make_whitening(space: Space) -> Whitening:
    return Whitening(
        space.array("shrinkage", np.float32, space.width, space.width),
        space.array("counts", np.int64, 2),
        space.scratch(np.float32, space.width),
    )


@routine
def solve(whitening: Whitening, vector: Floats) -> float:
    """Set `direction`. Return the factor that makes up for the events that were not sampled."""
    for j in range(len(vector)):
        whitening.direction[j] = vector[j] - dot(whitening.shrinkage[j], vector)
    return f32(whitening.counts[_SAMPLED] + 1) / f32(whitening.counts[_SEEN] + 1)


@routine
def observe(whitening: Whitening, vector: Floats) -> None:
    """Count the vector that was last solved for, by the Sherman-Morrison formula."""
    seen, direction = whitening.counts[_SEEN], whitening.direction
    whitening.counts[_SEEN] += 1
    if seen % (1 + seen // _SETTLED) == 0:
        whitening.counts[_SAMPLED] += 1
        scale = f32(1) / (f32(1) + dot(direction, vector))
        for j in range(len(vector)):
            add_scaled(whitening.shrinkage[j], scale * direction[j], direction)
