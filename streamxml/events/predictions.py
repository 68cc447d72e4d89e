"""What the engine answers: as one object for an item, and as arrays for a batch."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from streamxml.kernels.types import Array, Flags, Keys, Longs, Records

SCORE_DECIMALS = 6


class Reason(msgspec.Struct, gc=False):
    """A word or feature behind a label."""

    name: str
    weight: float
    """How far the label's score falls without it."""


class ScoredLabel(msgspec.Struct, gc=False, omit_defaults=True):
    label: str
    score: float
    because: list[Reason] | None = None


class Prediction(msgspec.Struct, gc=False, omit_defaults=True):
    """The labels for one item, best first. It encodes to the published JSON."""

    id: str | int | None
    predictions: list[ScoredLabel]
    model: str
    model_version: int
    """The number of events learned before this prediction."""
    source: str
    suggestions: list[ScoredLabel] | None = None
    """With `--suggestions`, the best labels that fell short of the threshold."""
    tenant: str | int | None = None


class Review(msgspec.Struct, gc=False, omit_defaults=True):
    """An item that is worth a person's label. It encodes to the JSON on the review topic."""

    id: str | int | None
    text: str | None
    features: dict[str, float] | None
    predictions: list[ScoredLabel]
    suggestions: list[ScoredLabel]
    reason: str
    """`uncertain`, or `audit` for one that was drawn at random."""
    model_version: int
    source: str
    tenant: str | int | None = None


class Served(msgspec.Struct, gc=False):
    """What a replica published. It decodes from a prediction's JSON."""

    id: str | int
    predictions: list[ScoredLabel]
    tenant: str | int | None = None


class Rankings(NamedTuple):
    """Up to k labels for each of n events, best first."""

    counts: Array
    """[n]: how many labels each event has."""
    scores: Array
    """[n, k]: probabilities, and 0 past the count."""
    keys: Keys
    """[n, k]: the hashes of the labels' names, and 0 past the count."""
    places: Longs
    """[n, k]: which of the names in `spelled` each label has."""
    spelled: bytes
    """Names in UTF-8, each followed by a NUL."""

    def names(self) -> list[str]:
        """Return the n × k names in one list. Those past an event's count mean nothing."""
        names = self.spelled.decode().split("\0")
        return [names[place] for place in self.places.ravel().tolist()]

    def labels(self) -> list[list[ScoredLabel]]:
        flat = list(map(ScoredLabel, self.names(), self.scores.ravel().tolist()))
        starts = range(0, len(flat), self.keys.shape[1])
        return [flat[at : at + n] for at, n in zip(starts, self.counts.tolist(), strict=True)]

    def take(self, rows: Array) -> "Rankings":
        return Rankings._make([*(column.take(rows, axis=0) for column in self[:-1]), self.spelled])

    @classmethod
    def concatenate(cls, parts: Sequence["Rankings"]) -> "Rankings":
        firsts = accumulate((part.spelled.count(0) for part in parts[:-1]), initial=0)
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.places + n for part, n in zip(parts, firsts, strict=True)]),
            b"".join(part.spelled for part in parts),
        )

    def first(self, k: int) -> "Rankings":
        if k >= self.keys.shape[1]:
            return self
        columns = self.scores[:, :k], self.keys[:, :k], self.places[:, :k]
        scores, keys, places = map(np.ascontiguousarray, columns)
        return Rankings(np.minimum(self.counts, k), scores, keys, places, self.spelled)

    def keep(self, wanted: Flags) -> "Rankings":
        """Return the flagged labels alone, in their order."""
        stays = wanted & (self.keys != 0)
        order = np.argsort(~stays, axis=1, kind="stable")
        order += np.arange(0, stays.size, stays.shape[1])[:, np.newaxis]
        kept = (self.scores * stays).take(order), (self.keys * stays).take(order)
        return Rankings(stays.sum(axis=1), *kept, self.places.take(order), self.spelled)

    def above(self, threshold: float) -> "Rankings":
        """Return the labels that reach the threshold, with their scores rounded for publishing."""
        scores = self.scores.astype(np.float64).round(SCORE_DECIMALS)
        return self._replace(scores=scores).keep(scores >= threshold)


class PredictionBatch(msgspec.Struct, frozen=True):
    """The predictions for the items of an `EventBatch`, in order."""

    rows: Sequence[int]
    """Which event of that batch each answers."""
    ids: Sequence[str | int | None]
    sources: Sequence[str]
    model: str
    versions: Sequence[int]
    rankings: Rankings
    reasons: list[list[list[Reason]]] | None = None
    """By prediction and label, if they were asked for."""
    compared: Records | None = None
    """[predictions, models, k]: what each model published or would have, as hashes and scores."""
    candidates: Rankings | None = None
    """The best labels, whether or not they reach the threshold. Each name has its namespace."""
    suggestions: Rankings | None = None
    reviews: Sequence[tuple[int, Review]] = ()
    """Each with the row of its item, in order. A learner behind replicas has these too."""
    tenants: Sequence[str | int | None] | None = None
    refusals: dict[int, str] = {}
    """The reason for each event that the engine could not take, by its row."""

    def __len__(self) -> int:
        return len(self.rows)

    def labels(self) -> list[list[ScoredLabel]]:
        """Return each prediction's labels as objects, for callers in Python."""
        predictions = self.rankings.labels()
        for labels, reasons in zip(predictions, self.reasons, strict=True) if self.reasons else ():
            for label, because in zip(labels, reasons, strict=True):
                label.because = because
        return predictions
