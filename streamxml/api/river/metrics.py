"""P@k and PSP@k as River metrics."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from river import base, metrics

from streamxml.api.inputs import checked_k
from streamxml.api.river.base import Labels, TopK, true_labels
from streamxml.engine.settings import MAX_METRICS_MEMORY
from streamxml.labels.sets import hash_labels
from streamxml.metrics.batch import RANKED, Truth
from streamxml.metrics.propensities import Propensities
from streamxml.metrics.settings import LabelCounts, MetricSettings


class _RatioAtK(metrics.base.Metric):
    _fmt = ".2%"

    def __init__(self, k: int = 1) -> None:
        self.k = checked_k(k)
        self._found = self._possible = 0.0

    def get(self) -> float:
        return self._found / self._possible if self._possible > 0 else 0.0

    @property
    def bigger_is_better(self) -> bool:
        return True

    @property
    def requires_labels(self) -> bool:
        return True

    def works_with(self, model: base.Estimator) -> bool:
        return isinstance(model, base.MultiLabelClassifier)

    def _best(self, y_pred: Any) -> list[Hashable]:
        """Read a ranking from `predict_one`, from `predict_proba_one`, or from a list."""
        if isinstance(y_pred, Mapping) and not isinstance(y_pred, TopK):
            scores = {y: p.get(True, 0) if isinstance(p, Mapping) else p for y, p in y_pred.items()}
            y_pred = sorted((y for y in scores if scores[y]), key=scores.__getitem__, reverse=True)
        return list(dict.fromkeys(y_pred))[: self.k]

    def __repr__(self) -> str:
        return f"{type(self).__name__.removesuffix('AtK')}@{self.k}: {self.get():{self._fmt}}"


class PrecisionAtK(_RatioAtK):
    """The share of the best k labels that is true. Fewer than k still count as k.

    >>> metric = PrecisionAtK(2)
    >>> metric.update({"a": True, "b": False}, ["a", "b"])
    >>> metric
    Precision@2: 50.00%
    """

    def update(self, y_true: Labels, y_pred: Any, w: float = 1.0) -> None:
        self._found += w * len(set(true_labels(y_true)).intersection(self._best(y_pred)))
        self._possible += w * self.k

    def revert(self, y_true: Labels, y_pred: Any, w: float = 1.0) -> None:
        self.update(y_true, y_pred, -w)


class PSPrecisionAtK(_RatioAtK):
    """Propensity-scored precision (Jain, Prabhu and Varma 2016), over the best that is possible.

    Parameters
    ----------
    k
        How many of the best labels count.
    a, b
        A and B of the propensity model.
    horizon
        Labels are counted over this many latest updates.
    counts, events
        A frozen table in place of that: in how many of `events` events each label was true.
        `revert`, and so `utils.Rolling`, needs one.
    """

    def __init__(
        self,
        k: int = 1,
        a: float = 0.55,
        b: float = 1.5,
        horizon: int = 100_000,
        counts: Mapping[Any, int] | None = None,
        events: int = 0,
    ) -> None:
        super().__init__(k)
        self.a, self.b, self.horizon, self.counts, self.events = a, b, horizon, counts, events
        table = None if counts is None else LabelCounts(events, {str(y): counts[y] for y in counts})
        settings = MetricSettings(
            horizon=horizon, propensity_a=a, propensity_b=b, label_counts=table
        )
        self._propensities = Propensities(settings, MAX_METRICS_MEMORY)

    def update(self, y_true: Labels, y_pred: Any, w: float = 1.0) -> None:
        names = dict.fromkeys(map(str, true_labels(y_true)))
        truth = Truth(hash_labels([names]), np.array([False]))
        weights = self._propensities.weigh(truth, np.zeros((1, 0, 0), RANKED)).true.tolist()
        best = set(map(str, self._best(y_pred)))
        self._found += w * sum(x for name, x in zip(names, weights, strict=True) if name in best)
        self._possible += w * sum(sorted(weights)[-self.k :])

    def revert(self, y_true: Labels, y_pred: Any, w: float = 1.0) -> None:
        if self.counts is None:
            raise NotImplementedError("weights move with the stream: give `counts` to revert")
        self.update(y_true, y_pred, -w)
