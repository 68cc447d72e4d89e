"""Coverage against precision, at every threshold at once."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.types import Array, Flags

THRESHOLDS = np.array([*(hundredths / 100 for hundredths in range(100)), 0.995, 0.999])
MIN_LABELS = 20
"""A point is not recommended on fewer published labels than this."""


class OperatingPoint(NamedTuple):
    threshold: float
    coverage: float
    """The share of items that get a label."""
    precision: float
    """The share of the published labels that is right."""


class TradeOff:
    """Each histogram counts scores by the highest of THRESHOLDS that they reach."""

    def __init__(self) -> None:
        self._items = 0
        self._best, self._published, self._right = np.zeros((3, len(THRESHOLDS)), np.int64)

    def add(self, scores: Array, ranked: Flags, right: Flags) -> None:
        """Count rankings. Each array is [items, k], and `ranked` says where there is a label."""
        self._items += len(scores)
        self._best += _histogram(scores.max(axis=1)[ranked.any(axis=1)])
        self._published += _histogram(scores[ranked])
        self._right += _histogram(scores[right])

    def points(self, min_labels: int = 1) -> list[OperatingPoint]:
        """Return the thresholds at which this many labels are published, lowest first."""
        histograms = self._best, self._published, self._right
        reaching = [histogram[::-1].cumsum()[::-1].tolist() for histogram in histograms]
        return [
            OperatingPoint(threshold, answered / self._items, right / published)
            for threshold, answered, published, right in zip(
                THRESHOLDS.tolist(), *reaching, strict=True
            )
            if published >= min_labels
        ]

    def widest(self, precision: float) -> OperatingPoint | None:
        """Return the point with the most coverage that reaches this precision."""
        return next((x for x in self.points(MIN_LABELS) if x.precision >= precision), None)


def _histogram(scores: Array) -> Array:
    # In single precision, as the scores are, so that a score of 0.9 reaches the threshold 0.9.
    places = np.searchsorted(THRESHOLDS.astype(np.float32), scores, side="right") - 1
    return np.bincount(places, minlength=len(THRESHOLDS))
