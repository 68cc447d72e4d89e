"""Coverage against precision, at every threshold at once."""

from typing import NamedTuple

import numpy as np

from streamxml.decisions.candidates import is_chosen
from streamxml.kernels.types import Array, Records
from streamxml.metrics.batch import RIGHT, UNKNOWN

THRESHOLDS = [*(hundredths / 100 for hundredths in range(100)), 0.995, 0.999]
MIN_LABELS = 20
"""A point is not recommended on fewer published labels than this."""


class OperatingPoint(NamedTuple):
    threshold: float
    coverage: float
    """The share of items that get a label."""
    precision: float
    """The share of the published labels that is right."""


class TradeOff:
    def __init__(self, k: int) -> None:
        self._k = k
        self._items = 0
        self._counts = np.zeros((len(THRESHOLDS), 3), np.int64)
        """By threshold: items answered, labels published, and labels right."""

    def add(self, candidates: Records, grades: Array) -> None:
        """Count what each threshold would publish. Both arrays are [items, width]."""
        self._items += len(candidates)
        # Items go along the last axis, where NumPy is quick.
        scores, floors, keys = (candidates[x].T.copy() for x in ("score", "floor", "key"))
        exists, is_known, is_right = keys != 0, grades.T != UNKNOWN, grades.T == RIGHT
        for counts, threshold in zip(self._counts, THRESHOLDS, strict=True):
            chosen = is_chosen(scores, floors, threshold) & exists
            if len(chosen) > self._k:
                chosen &= chosen.cumsum(axis=0) <= self._k
            parts = chosen.any(axis=0), chosen & is_known, chosen & is_right
            counts += list(map(np.count_nonzero, parts))

    def points(self, min_labels: int = 1) -> list[OperatingPoint]:
        """Return the thresholds at which this many labels are published, lowest first."""
        rows = zip(THRESHOLDS, self._counts.tolist(), strict=True)
        return [
            OperatingPoint(threshold, answered / self._items, right / published)
            for threshold, (answered, published, right) in rows
            if published >= min_labels
        ]

    def widest(self, precision: float) -> OperatingPoint | None:
        """Return the point with the most coverage that reaches this precision."""
        return next((x for x in self.points(MIN_LABELS) if x.precision >= precision), None)
