"""A last step on the scores, which makes them follow each item's latest verdict.

The blender learns from first verdicts, and a gradient step cannot be taken back. If a tenth of them
are wrong, it learns that no label is more than 90% likely. Isotonic regression on the evidence
(Zadrozny and Elkan 2002) undoes that. Without corrections, scores stay as they are.
"""

import numpy as np

from streamxml.decisions.evidence import Evidence
from streamxml.kernels.types import Array

_EDGES = 1 / (1 + np.exp(-np.arange(-6, 6.5, 0.5)))
"""Scores are pooled between these."""
_PRIOR = 2.0
"""A pool starts with this many labels that were right as often as their score says."""
_FULL_SHARE = 0.02
"""The fit counts wholly once this share of the items were corrected, and in proportion below."""
_KEPT = 0.01
"""The share of the model's own score that always stays, so that no two scores become equal."""


def fit(evidence: Evidence) -> Array:
    """Return the knots of a rising line from the model's score to the published one: [2, knots]."""
    counted = evidence.weights > 0
    if not (evidence.revised & counted).any():
        return np.empty((2, 0))
    from scipy.optimize import isotonic_regression

    scores, hits, weights = evidence.labels()
    pools = np.searchsorted(_EDGES, scores)
    mass, score_sums, hit_sums = (np.bincount(pools, weights * x) for x in (1, scores, hits))
    filled = mass > 0
    mass, means = mass[filled], score_sums[filled] / mass[filled]
    rates = isotonic_regression((hit_sums[filled] + _PRIOR * means) / (mass + _PRIOR), weights=mass)
    trust = min(evidence.revised[counted].mean() / _FULL_SHARE, 1 - _KEPT)
    return np.array([[0, *means, 1], [0, *(means + trust * (rates.x - means)), 1]])


def calibrate(knots: Array, scores: Array) -> Array:
    return np.interp(scores, *knots) if knots.size else scores
