"""What the River classifiers share: a short ranking, in the shapes that River expects."""

import abc
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from river import base

from streamxml.errors import InputError

Labels = Mapping[Any, bool] | Iterable[Hashable]
"""River's mapping from label to truth, or just the true labels."""


class TopK(dict[Any, bool]):
    """The best labels, best first. River's metrics look up others too, and those are False."""

    def __missing__(self, label: Hashable) -> bool:
        return False


class RankingClassifier(base.MultiLabelClassifier):
    """A classifier that answers with its best labels only, as there may be millions."""

    threshold: float

    @abc.abstractmethod
    def _rank(self, x: Any) -> Iterable[tuple[Hashable, float]]:
        """Return the best labels and their scores from 0 to 1."""

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Any, dict[bool, float]]:
        return {label: {False: 1 - score, True: score} for label, score in self._rank(x)}

    def predict_one(self, x: Any, **kwargs: Any) -> TopK:
        return TopK((label, score >= self.threshold) for label, score in self._rank(x))


def true_labels(y: Labels) -> list[Any]:
    """Return the true labels once each, in an order that does not depend on how they were given."""
    if isinstance(y, str):
        raise InputError(f"y must be a mapping or a collection of labels, not the string {y!r}")
    return sorted({label for label in y if not isinstance(y, Mapping) or y[label]}, key=str)
