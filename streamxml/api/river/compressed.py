"""Compressed-sensing label regression, as a reduction to any River regressor."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from river import base, linear_model

from streamxml.api.inputs import checked_k
from streamxml.api.river.base import Labels, RankingClassifier, true_labels
from streamxml.learners.embedding.compressed.codes import expand, label_codes
from streamxml.learners.embedding.compressed.decoders import decode


class CompressedClassifier(RankingClassifier):
    """Regresses onto a random sketch of the labels, and recovers the labels from the sketch.

    It takes `code_length` regressors however many labels there are. The scores are recovered
    amounts clipped to the range from 0 to 1, and are not calibrated. `TopKClassifier("compressed")`
    is the same method with a compiled linear regressor, and is far faster.

    Parameters
    ----------
    regressor
        Cloned for each number of the code. A multi-target regressor is cloned once.
    code_length
        A multiple of 32.
    decoder
        One of correlation, omp, cosamp, foba and lasso.
    k
        How many labels a prediction ranks, and the sparsity that the decoder aims at.
    threshold
        The score from which `predict_one` marks a ranked label True.
    seed
        For the codes.

    Examples
    --------
    >>> from river import linear_model
    >>> model = CompressedClassifier(linear_model.PARegressor(eps=0.0))
    >>> model.learn_one({"yeast": 1}, {"bread": True})
    >>> model.learn_one({"cod": 1}, {"fish": True})
    >>> next(iter(model.predict_one({"cod": 1})))
    'fish'

    References
    ----------
    Hsu, Kakade, Langford and Zhang 2009. Multi-label prediction via compressed sensing.
    """

    def __init__(
        self,
        regressor: base.Regressor | base.MultiTargetRegressor,
        code_length: int = 64,
        decoder: str = "omp",
        k: int = 5,
        threshold: float = 0.5,
        seed: int | None = None,
    ) -> None:
        self.regressor = regressor
        self.code_length = code_length
        self.decoder = decoder
        self.k = checked_k(k)
        self.threshold = threshold
        self.seed = seed
        self._joint = isinstance(regressor, base.MultiTargetRegressor)
        clones = 1 if self._joint else code_length
        self._regressors: list[Any] = [regressor.clone() for _ in range(clones)]
        self._codes = label_codes([], code_length)
        self._rows: dict[Hashable, int] = {}
        self._labels: list[Hashable] = []
        decode(np.zeros(code_length), label_codes([""], code_length), decoder)  # Checks its name.

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"regressor": linear_model.LinearRegression(), "code_length": 32}

    def learn_one(self, x: Any, y: Labels) -> None:
        labels = true_labels(y)
        if new := [label for label in labels if label not in self._rows]:
            codes = label_codes([repr(label) for label in new], self.code_length, self.seed or 0)
            self._codes = np.vstack([self._codes, codes])
            self._rows.update((label, row) for row, label in enumerate(new, len(self._labels)))
            self._labels += new
        sketch = expand(self._codes[[self._rows[label] for label in labels]]).sum(axis=0)
        # Each label adds ±1 to a target: the scale that regressors' defaults are made for.
        targets = np.rint(sketch * np.sqrt(self.code_length)).tolist()
        if self._joint:
            self._regressors[0].learn_one(x, dict(enumerate(targets)))
        else:
            for regressor, target in zip(self._regressors, targets, strict=True):
                regressor.learn_one(x, target)

    def _rank(self, x: Any) -> Iterable[tuple[Hashable, float]]:
        if not self._labels:
            return []
        if self._joint:
            answer = self._regressors[0].predict_one(x)
            outputs = [answer.get(at) for at in range(self.code_length)]
        else:
            outputs = [regressor.predict_one(x) for regressor in self._regressors]
        sketch = np.nan_to_num(np.array(outputs, float), posinf=0, neginf=0)
        scores = decode(sketch / np.sqrt(self.code_length), self._codes, self.decoder, self.k)
        best = np.argsort(-scores, kind="stable")[: self.k]
        return [(self._labels[row], float(scores[row].clip(0, 1))) for row in best]
