"""A last step on the scores, for when the blender has learned from an unfair sample.

It learns from first verdicts, and a gradient step cannot be taken back: if a tenth of them are
wrong, it learns that no label is more than 90% likely. Taught by reviews, it meets mostly the
hardest items, and doubts itself too much. Isotonic regression on the evidence (Zadrozny and Elkan
2002) undoes both. With neither corrections nor an audit, scores stay as they are.
"""

import numpy as np

from streamxml.decisions.evidence import Evidence
from streamxml.decisions.sample import sample_of
from streamxml.kernels.types import Array

NO_KNOTS = np.empty((2, 0))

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
    revised = evidence.revised[evidence.weights > 0]
    if not (evidence.is_audited or revised.any()):
        return NO_KNOTS
    scores, _, hits, weights = sample_of(evidence)
    if not len(scores):
        return NO_KNOTS
    from scipy.optimize import isotonic_regression

    pools = np.searchsorted(_EDGES, scores)
    sums = np.array([np.bincount(pools, weights * x) for x in (1, scores, hits)])
    mass, score_sums, hit_sums = sums[:, sums[0] > 0]
    means = score_sums / mass
    rates = isotonic_regression((hit_sums + _PRIOR * means) / (mass + _PRIOR), weights=mass).x
    trust = (1 - _KEPT) * (1 if evidence.is_audited else min(revised.mean() / _FULL_SHARE, 1))
    return np.array([[0, *means, 1], [0, *(means + trust * (rates - means)), 1]])


def calibrate(knots: Array, scores: Array) -> Array:
    return np.interp(scores, *knots) if knots.size else scores
