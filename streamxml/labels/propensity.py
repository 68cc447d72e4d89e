"""The propensity model: the chance that a true label is reported, from how frequent it is.

Jain, Prabhu and Varma (2016), "Extreme Multi-label Loss Functions for Recommendation, Tagging,
Ranking & Other Missing Label Applications".
"""

import math

from streamxml.kernels.jit import routine
from streamxml.kernels.types import f32

A, B = 0.55, 1.5
"""The usual constants."""


@routine
def inverse_propensity(count: float, events: int, a: float, b: float) -> float:
    """Return 1 + (ln N - 1) ((b + 1) / (count + b))^a, for a label's count among N events."""
    return 1 + max(math.log(max(events, 1)) - 1, 0.0) * ((b + 1) / (count + b)) ** a


@routine
def propensity_weight(count: float, learned: int, power: float) -> float:
    """Return a power of the inverse propensity, for the event after `learned` others."""
    return f32(inverse_propensity(count, learned + 1, A, B) ** power if power else 1)
