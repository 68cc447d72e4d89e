"""Any of streamxml's models as a scikit-learn classifier."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from streamxml.api.inputs import BATCH, checked_k
from streamxml.api.matrices import scores_matrix
from streamxml.api.sklearn.samples import Kind, read_samples
from streamxml.api.sklearn.targets import Form, Targets, names_of, read_targets
from streamxml.engine.engine import Engine
from streamxml.engine.quantities import parse_size
from streamxml.engine.settings import EngineSettings
from streamxml.errors import InputError, SettingsError
from streamxml.events.event import EventBatch
from streamxml.events.predictions import SCORE_DECIMALS, ScoredLabel
from streamxml.kernels.types import Array
from streamxml.model.settings import ModelSettings

_LEAST = 10.0**-SCORE_DECIMALS
"""Scores are rounded to this, and no probability is certain."""


class TopKClassifier(ClassifierMixin, BaseEstimator):
    """An online classifier for one label a row or many, which scores only its best `k`.

    X is texts, a data frame, or a dense or sparse matrix. y is one label a row, lists of labels,
    or an indicator matrix, and `predict` answers in the same form.

    Parameters
    ----------
    model
        A name that `--model` takes.
    k
        How many labels are ranked for each row.
    threshold
        With many labels a row, the probability from which `predict` gives a label.
    memory
        The budget, in bytes or like "256MiB".
    tail
        From 0 to 1, how far the ranking favours rare labels.
    options
        The model's own settings, as `--set` takes them.
    encoder
        For X's text: "minilm", "static", a Hugging Face repository or a folder.
    vectors
        Whether each row of X is an embedding, as opposed to features.
    shuffle
        Whether `fit` learns the rows in a random order. `partial_fit` keeps theirs.
    sparse_output
        Whether `predict_proba` returns a sparse matrix.
    random_state
        For the shuffle and the model's random choices.

    Examples
    --------
    >>> model = TopKClassifier().fit(["sourdough will not rise", "poached cod"], ["bread", "fish"])
    >>> model.predict(["sourdough starter"]).tolist()
    ['bread']
    """

    def __init__(
        self,
        model: str = "ensemble",
        *,
        k: int = 5,
        threshold: float = 0.5,
        memory: int | str = "1GiB",
        tail: float = 0.0,
        options: dict[str, Any] | None = None,
        encoder: str | None = None,
        vectors: bool = False,
        shuffle: bool = True,
        sparse_output: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.k = k
        self.threshold = threshold
        self.memory = memory
        self.tail = tail
        self.options = options
        self.encoder = encoder
        self.vectors = vectors
        self.shuffle = shuffle
        self.sparse_output = sparse_output
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn each row once."""
        for name in "_engine", "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
        events = self._prepare(X, y, None)
        if self.shuffle:
            order = check_random_state(self.random_state).permutation(len(events))
            events = events.take(order.tolist())
        return self._learn(events)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more rows, in order. New labels join `classes_`, so `classes` is optional."""
        return self._learn(self._prepare(X, y, classes))

    def predict(self, X: Any) -> Any:
        """Return each row's best label, or with many a row, those that reach `threshold`."""
        rankings = self._rank(X)
        if self._targets.form is Form.ONE:
            place_of = {name: place for place, name in enumerate(self._targets.names)}
            return self.classes_[[place_of[x[0].label] if x else 0 for x in rankings]]
        chosen = [[x for x in ranking if x.score >= self.threshold] for ranking in rankings]
        if self._targets.form is Form.LISTS:
            class_of = dict(zip(self._targets.names, self.classes_.tolist(), strict=True))
            return [[class_of[x.label] for x in ranking] for ranking in chosen]
        ones = scores_matrix(chosen, self._targets.names)
        ones.data[:] = 1
        ones = ones.astype(np.int64 if self._targets.dtype == object else self._targets.dtype)
        return ones if self._targets.is_sparse else ones.toarray()

    def predict_proba(self, X: Any) -> Array | sparse.csr_array:
        """Return a column for each of `classes_`, which is 0 outside a row's best `k`.

        With one label a row, each row is scaled to sum to 1.
        """
        scores = scores_matrix(self._rank(X), self._targets.names)
        scores.data = scores.data.clip(_LEAST, 1 - _LEAST)
        if self._targets.form is Form.ONE:
            scores.data /= scores.sum(axis=1).repeat(np.diff(scores.indptr))
        return scores if self.sparse_output else scores.toarray()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return P@1: the share of rows whose best label is true. For one label, the accuracy."""
        rankings, targets = self._rank(X), read_targets(y)
        _check_lengths(len(rankings), targets)
        self._check_like_fitted(targets)
        pairs = zip(rankings, targets.labels, strict=True)
        hits = [bool(ranking) and ranking[0].label in true for ranking, true in pairs]
        return float(np.average(hits, weights=sample_weight))

    def _prepare(self, X: Any, y: Any, classes: Any) -> EventBatch:
        """Check X and y, make room for their labels, and return them as events."""
        is_fitted = self.__sklearn_is_fitted__()
        kind, events = read_samples(self, X, self._kind if is_fitted else None)
        targets = read_targets(y)
        _check_lengths(len(events), targets)
        if is_fitted:
            self._check_like_fitted(targets)
        else:
            self._engine = Engine(self._settings())
            self.classes_ = targets.classes
        if targets.form is not Form.INDICATOR:
            known = self.classes_, targets.classes, np.asarray([] if classes is None else classes)
            self.classes_ = _union(known)
            targets = targets._replace(names=names_of(self.classes_))
        self._kind: Kind = kind
        self._targets: Targets = targets._replace(labels=[])
        return replace(events, labels=targets.labels)

    def _check_like_fitted(self, targets: Targets) -> None:
        fitted = self._targets
        if targets.form is not fitted.form:
            raise InputError(f"y was {fitted.form.value}, and is now {targets.form.value}")
        if targets.form is Form.INDICATOR and targets.names != fitted.names:
            raise InputError("y does not have the columns that it had at the first fit")

    def _settings(self) -> EngineSettings:
        if not 0 <= self.threshold <= 1:
            raise SettingsError(f"threshold must be from 0 to 1, not {self.threshold}")
        seed = int(check_random_state(self.random_state).randint(2**31))
        options = dict(self.options or {})
        model = ModelSettings(
            self.model, seed=seed, tail=self.tail, options=options, vectors=self.vectors
        )
        return EngineSettings(
            model=model,
            memory=parse_size(self.memory),
            top_k=checked_k(self.k),
            encoder=self.encoder,
        )

    def _learn(self, events: EventBatch) -> Self:
        for batch in _in_batches(events):
            self._engine.process(batch)
        return self

    def _rank(self, X: Any) -> list[list[ScoredLabel]]:
        check_is_fitted(self)
        _, events = read_samples(self, X, self._kind)
        answers = (self._engine.predict(x, k=checked_k(self.k)) for x in _in_batches(events))
        return [ranking for answer in answers for ranking in answer.labels()]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_engine")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_engine": self._engine.state()} if "_engine" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_engine" in state:
            self._engine = Engine.from_state(*state["_engine"])


def _check_lengths(rows: int, targets: Targets) -> None:
    if not rows or rows != len(targets.labels):
        raise InputError(f"X has {rows:,} rows and y {len(targets.labels):,}")


def _union(classes: tuple[Array, ...]) -> Array:
    """An empty array's type says nothing, and must not turn strings or integers into floats."""
    return np.unique(np.concatenate([part for part in classes if len(part)] or classes))


def _in_batches(events: EventBatch) -> Iterator[EventBatch]:
    return (events.slice(start, start + BATCH) for start in range(0, len(events), BATCH))
