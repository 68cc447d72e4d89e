"""What the River classifiers share: a short ranking, in the shapes that River expects."""

import abc
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from river import base

from streamxml.errors import InputError

Labels = Mapping[Any, bool] | Iterable[Hashable]
"""River's mapping from label to truth, or just the true labels."""

_SPELLINGS = dict.fromkeys(["1", "1.0", "true", "yes"], True)
_SPELLINGS |= dict.fromkeys(["0", "0.0", "false", "no", ""], False)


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
    if isinstance(y, Mapping):
        y = [label for label, value in y.items() if _is_true(label, value)]
    return sorted({label for label in y if not _is_missing(label)}, key=str)


def _is_true(label: Hashable, value: Any) -> bool:
    """`stream.iter_csv` gives "0" and "1", and `iter_pandas` NaN, which `bool` takes for true."""
    if _is_missing(value):
        return False
    if not isinstance(value, str):
        return bool(value > 0)
    if (truth := _SPELLINGS.get(value.strip().lower())) is None:
        raise InputError(f"y[{label!r}] must be true or false, not {value!r}")
    return truth


def _is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA, which is neither equal nor unequal to itself."""
    return value is None or str(value == value) != "True"
