"""Extra credit for a rare label, from features that have come with that label alone.

A few gradient steps cannot outweigh thousands of examples of a common label, however telling the
rare label's words are. So a label with n of the N examples so far gets, on top of its margin,

    θ · evidence · max(0, log(N / 50 n))

where the evidence is the Euclidean length of its features' votes. θ is one number for a tenant.
It starts high, and is learned on the log loss, so it soon falls where such words are accidents.
"""

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import log
from streamxml.kernels.types import Floats, f32
from streamxml.learners.base import Space

_RARE = f32(50)
_RATE = f32(1)
_LEAST_WEIGHT = f32(1e-3)
WEIGHT, _SQUARES = range(2)


def make_keywords(space: Space) -> Floats:
    """Return θ and its AdaGrad sum, by tenant. A θ of 0, as in models of 0.1.0, stays 0."""
    if space.tenancy.extent:
        return space.by_tenant("keywords", np.float32, 2)
    return space.arena.optional(f"{space.name}.keywords", np.float32, 2)[np.newaxis]


@routine
def credit(evidence: float, examples: float, clock: int) -> float:
    """Return what θ multiplies."""
    return evidence * max(log(f32(clock + 1) / (_RARE * max(examples, f32(1)))), f32(0))


@routine
def step(keywords: Floats, gradient: float) -> None:
    keywords[_SQUARES] += gradient * gradient
    change = adagrad.scaled(_RATE, gradient, keywords[_SQUARES], f32(1))
    keywords[WEIGHT] = max(keywords[WEIGHT] + change, _LEAST_WEIGHT)
