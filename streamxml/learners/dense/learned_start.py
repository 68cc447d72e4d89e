"""First weights for a new label, from what labels that began alike have come to.

This is model regression (Wang and Hebert 2016), or head-to-tail transfer (Wang, Ramanan and Hebert
2017). A label's few-shot model is the unit vector c along its name plus its first example. Each
time that a frequent label doubles its examples, a matrix M takes a least-mean-squares step from
that label's c towards the weights that it has learned since. A new label starts with a share of Mc.
"""

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, dot
from streamxml.kernels.types import Floats, f32

FREQUENT = 16
"""Examples from which a label teaches the map."""
_RATE = f32(0.3)


@routine
def apply(matrix: Floats, few_shot: Floats, share: float, weights: Floats) -> None:
    for j in range(len(weights)):
        weights[j] += share * dot(matrix[j], few_shot)


@routine
def regress(matrix: Floats, few_shot: Floats, learned: Floats) -> None:
    for j in range(len(learned)):
        add_scaled(matrix[j], _RATE * (learned[j] - dot(matrix[j], few_shot)), few_shot)
