"""Rankings as they are held for feedback and scored: the labels' hashes, and their scores."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamxml.events.predictions import Rankings, ScoredLabel
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Records
from streamxml.metrics.batch import RANKED, UNRANKED


def stack(by_model: Sequence[Rankings]) -> Records:
    """Return several models' rankings as one array, of shape [events, models, k]."""
    events, k = by_model[0].keys.shape
    stacked = np.empty((events, len(by_model), k), RANKED)
    for model, rankings in enumerate(by_model):
        stacked["key"][:, model], stacked["score"][:, model] = rankings.keys, rankings.scores
    return stacked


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
