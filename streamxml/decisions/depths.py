"""Precision and coverage at each depth of a hierarchy."""

import msgspec
import numpy as np

from streamxml.decisions.calibration import calibrate
from streamxml.decisions.candidates import is_chosen
from streamxml.decisions.evidence import Evidence
from streamxml.kernels.types import Array


class Depth(msgspec.Struct, frozen=True):
    depth: int
    coverage: float
    """The share of items with an answer at least this deep."""
    precision: float | None
    """The share of the answers at this depth that is right."""


def by_depth(evidence: Evidence, knots: Array, threshold: float, k: int) -> list[Depth]:
    """Return how the threshold would answer the labelled items, at each depth of a hierarchy."""
    scores, floors = calibrate(knots, evidence.scores), calibrate(knots, evidence.floors)
    chosen = is_chosen(scores, floors, threshold) & (scores > 0)
    chosen &= chosen.cumsum(axis=1) <= k
    depths, weights = evidence.depths * chosen, evidence.weights.astype(np.float64)
    figures = []
    for depth in range(1, int(depths[weights > 0].max(initial=0)) + 1):
        answers = weights @ (depths == depth).sum(axis=1)
        right = weights @ ((depths == depth) & evidence.hits).sum(axis=1)
        coverage = weights @ (depths >= depth).any(axis=1) / weights.sum()
        figures.append(Depth(depth, float(coverage), float(right / answers) if answers else None))
    return figures
