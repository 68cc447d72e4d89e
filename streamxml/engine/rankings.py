"""Rankings as they are held for feedback and scored: the labels' hashes, and their scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from streamxml.engine.settings import EngineSettings
from streamxml.events.predictions import Rankings, ScoredLabel
from streamxml.items.entry import Entry
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Records
from streamxml.metrics.batch import RANKED, RECEIPT, UNRANKED


def stack(by_model: Sequence[Rankings]) -> Records:
    """Return several models' rankings as one array, of shape [events, models, k]."""
    events, k = by_model[0].keys.shape
    stacked = np.empty((events, len(by_model), k), RANKED)
    for model, rankings in enumerate(by_model):
        stacked["key"][:, model], stacked["score"][:, model] = rankings.keys, rankings.scores
    return stacked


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


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The shape of an entry's results."""

    models: tuple[str, ...]
    k: int


class Layouts:
    """Models and `top_k` may change at a restart. An entry catches up when it is next used."""

    def __init__(self, settings: EngineSettings) -> None:
        self._history = [Layout(tuple(settings.models()), settings.top_k)]
        self.current = 0

    def result_bytes(self) -> int:
        models, k = astuple(self._history[-1])
        return len(models) * (2 * k * RANKED.itemsize + RECEIPT.itemsize)

    def update(self, entry: Entry) -> Entry:
        while entry.layout < self.current:
            _reshape(entry, *self._history[entry.layout : entry.layout + 2])
            entry.layout += 1
        return entry

    def state(self) -> Any:
        return msgspec.json.decode(msgspec.json.encode(self._history))

    def restore(self, state: Any) -> None:
        saved = msgspec.convert(state, list[Layout])
        self._history = saved if saved[-1:] == self._history else saved + self._history
        self.current = len(self._history) - 1


def _reshape(entry: Entry, before: Layout, after: Layout) -> None:
    """A model that is new did not rank the item, and so is not scored on it."""
    new = [at for at, name in enumerate(after.models) if name in before.models]
    old = [before.models.index(after.models[at]) for at in new]
    k = min(before.k, after.k)
    if entry.rankings:
        held = np.frombuffer(entry.rankings, RANKED).reshape(2, len(before.models), before.k)
        rankings = np.zeros((2, len(after.models), after.k), RANKED)
        rankings["score"][:, :, 0] = UNRANKED
        rankings[:, new, :k] = held[:, old, :k]
        entry.rankings = rankings.tobytes()
    if entry.receipt:
        receipts = np.zeros(len(after.models), RECEIPT)
        receipts[new] = np.frombuffer(entry.receipt, RECEIPT)[old]
        entry.receipt = receipts.tobytes()
    if entry.served:
        entry.served = entry.served[: k * RANKED.itemsize].ljust(after.k * RANKED.itemsize, b"\0")
