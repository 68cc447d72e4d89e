"""The precision that each threshold would give, and the lowest threshold that holds a target.

Scores are probabilities, so the mean score of what a threshold lets through of the latest items
says how much of it is right, even as the model improves. The labelled items say how far off that
is. With w the inverse of an item's chance of being labelled, this is the difference estimator of
survey sampling:

    precision = mean(score) + sum(w (right - score)) / sum(w)
"""

from typing import NamedTuple

import numpy as np

from streamxml.decisions.calibration import calibrate
from streamxml.decisions.evidence import Evidence
from streamxml.decisions.sample import sample_of
from streamxml.kernels.types import Array

THRESHOLDS = (1 / (1 + np.exp(-np.arange(-5, 9, 0.025)))).round(6)
MIN_ITEMS = 50
"""With fewer labelled items than this, nothing is estimated."""
_ROUNDING = 1e-6
MARGIN = 0.5
"""The target must be met by this many standard errors."""


class Curve(NamedTuple):
    """By threshold. NaN where it lets nothing through."""

    precision: Array
    error: Array


def estimate(evidence: Evidence, knots: Array, thresholds: Array = THRESHOLDS) -> Curve | None:
    """Return the curve at these rising thresholds, or None if there is too little evidence."""
    if np.count_nonzero(evidence.weights) < MIN_ITEMS:
        return None
    seen = evidence.recent_scores > 0
    scores, floors = (
        calibrate(knots, x[seen]) for x in (evidence.recent_scores, evidence.recent_floors)
    )
    count, expected = _sums(thresholds, scores, floors, np.ones(len(scores)), scores)

    sample = sample_of(evidence)
    scores, floors = calibrate(knots, sample.scores), calibrate(knots, sample.floors)
    w = sample.weights
    misses: Array = sample.hits - scores
    mass, off, squared_mass, spread = _sums(
        thresholds, scores, floors, w, w * misses, w**2, (w * misses) ** 2
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        # One more wrong label is allowed for, as a run of right ones does not prove there are none.
        error = np.sqrt(spread + (squared_mass / mass) ** 2) / mass
        precision = np.where(
            (count > 0.5) & (mass > _ROUNDING), expected / count + off / mass, np.nan
        )
    return Curve(precision.clip(0, 1), error)


def lowest_threshold(curve: Curve | None, target: float) -> float:
    """Return the lowest of `THRESHOLDS` that holds the target, or infinity."""
    holding = THRESHOLDS[curve.precision - MARGIN * curve.error >= target] if curve else ()
    return float(min(holding, default=np.inf))


def _sums(thresholds: Array, scores: Array, floors: Array, *values: Array) -> list[Array]:
    """Sum each of `values` over the candidates that each threshold chooses."""
    first = np.searchsorted(thresholds, floors, "right") * (floors > 0)
    stop = np.maximum(np.searchsorted(thresholds, scores, "right"), first)
    size = len(thresholds) + 1
    steps = (np.bincount(first, x, size) - np.bincount(stop, x, size) for x in values)
    return [step.cumsum()[:-1] for step in steps]
