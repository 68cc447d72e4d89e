"""Rankings as they are published, held and scored."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamxml.codecs.predictions import SCORE_DECIMALS, fill
from streamxml.events.event import Event
from streamxml.events.predictions import ScoredLabel
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Array, Records
from streamxml.metrics.batch import RANKED, UNRANKED
from streamxml.model.model import Model

Rows = slice | list[int]


class Ranked:
    """One model's answers to some events, less the labels under the threshold."""

    def __init__(self, model: Model, events: Sequence[Event], k: int, threshold: float) -> None:
        self._ranking = model.step(events, k)
        self._keys, self._counts = self._ranking.keys, self._ranking.counts
        self._scores = self._ranking.scores.astype(np.float64).round(SCORE_DECIMALS)
        self._places: Array = np.arange(self._keys.size).reshape(-1, k)
        if threshold:
            # With the tail dial a ranking is not in order of score, so what stays is no prefix.
            stays = (self._scores >= threshold) & (self._keys != 0)
            self._places = self._places[:, :1] + np.argsort(~stays, axis=1, kind="stable")
            self._keys = (self._keys * stays).take(self._places)
            self._scores = self._scores.take(self._places)
            self._counts = stays.sum(axis=1)

    def copy_to(self, rankings: Records) -> None:
        rankings["key"] = self._keys
        rankings["score"] = self._scores * (self._keys != 0)

    def labels(self) -> list[list[ScoredLabel]]:
        names = self._ranking.names()
        names = [names[at] for at in self._places.ravel().tolist()]
        flat = list(map(ScoredLabel, names, self._scores.ravel().tolist()))
        starts = range(0, len(flat), self._keys.shape[1])
        return [flat[at : at + n] for at, n in zip(starts, self._counts.tolist(), strict=True)]

    def abstentions(self, rows: Rows) -> int:
        return int(np.count_nonzero(self._counts[rows] == 0))

    def as_json(self, rows: Rows, blanks: bytes) -> list[bytes]:
        """Return what `wire.blanks` gave for these rows, with their labels filled in."""
        names = b"\0".join([*self._ranking.spelled, b""])
        return fill(blanks, names, self._places[rows], self._scores[rows], self._counts[rows])


def ranking_bytes(models: int, k: int) -> int:
    return models * k * RANKED.itemsize


def pack_served(labels: Sequence[ScoredLabel], k: int) -> bytes:
    """Return the best k of a replica's labels as one model's ranking."""
    scores = {x.label: min(max(x.score, 0.0), 1.0) for x in labels if "\0" not in x.label}
    names = list(scores)[:k]
    ranking = np.zeros(k, RANKED)
    ranking["key"][: len(names)] = label_keys(names)
    ranking["score"][: len(names)] = [scores[name] for name in names]
    return ranking.tobytes()


def rekey(rankings: Records, changes: Mapping[int, int]) -> None:
    """Replace keys in place. One that becomes 0, or a repeat, leaves its ranking."""
    for ranking in rankings.reshape(-1, rankings.shape[-1]):
        if not changes.keys().isdisjoint(ranking["key"].tolist()):
            places: dict[int, float] = {}
            for key, score in ranking.tolist():
                places.setdefault(changes.get(key, key), score)
            places.pop(0, None)
            ranking[:] = [*places.items(), *[(0, 0.0)] * (len(ranking) - len(places))]


def reshape(packed: bytes, before: Sequence[str], after: Sequence[str], k: int) -> bytes:
    """Return held rankings for another list of models, or another k."""
    old = np.frombuffer(packed, RANKED).reshape(len(before), -1)[:, :k]
    new = np.zeros((len(after), k), RANKED)
    for row, name in zip(new, after, strict=True):
        if name in before:
            row[: old.shape[1]] = old[before.index(name)]
        else:
            row["score"][0] = UNRANKED
    return new.tobytes()
