"""The evidence as a weighted sample of scored candidates, in which newer ones count more."""

from typing import NamedTuple

import numpy as np

from streamxml.decisions.evidence import Evidence
from streamxml.kernels.types import Array, Flags

HALF_LIFE = 1024
"""An item counts half as much for each so many that were labelled after it."""

_NEWTON_STEPS = 4
_RIDGE = np.diag([0.1, 1.0, 10.0])
_MARGIN = 1e-6


class Sample(NamedTuple):
    scores: Array
    floors: Array
    hits: Flags
    weights: Array


def sample_of(evidence: Evidence) -> Sample:
    items, columns = np.nonzero(evidence.weights[:, np.newaxis] * evidence.scores)
    scores, floors = evidence.scores[items, columns], evidence.floors[items, columns]
    hits = evidence.hits[items, columns]
    ages = (evidence.counts[0] - items) % len(evidence.weights) / HALF_LIFE
    if evidence.is_audited:
        # An audit's evidence spans many items, over which a young model's scores change meaning.
        shift = _trend(_logit(scores), ages, hits) * ages
        scores, floors = (
            _sigmoid(_logit(scores) + shift),
            _sigmoid(_logit(floors) + shift) * (floors > 0),
        )
    return Sample(scores, floors, hits, evidence.weights[items] * 0.5**ages)


def _trend(logits: Array, ages: Array, hits: Flags) -> float:
    """Return what to add to a logit, for each unit of its age, to state it in today's terms.

    This is c / b in the logistic regression P(right) = sigmoid(a + b logit + c age).
    """
    inputs = np.stack([np.ones(len(ages)), logits, ages], axis=1)
    start = fit = np.array([0.0, 1.0, 0.0])
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(inputs @ fit)
        gradient = inputs.T @ (hits - chances) - _RIDGE @ (fit - start)
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + _RIDGE
        fit = fit + np.linalg.solve(curvature, gradient).clip(-1, 1)
    return float(fit[2] / max(fit[1], 0.5))


def _logit(scores: Array) -> Array:
    inside = scores.astype(np.float64).clip(_MARGIN, 1 - _MARGIN)
    return np.log(inside / (1 - inside))


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))
