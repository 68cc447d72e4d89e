"""What the models made of an item, as it is held for feedback: filled in, recalled and reshaped."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np

from streamxml.decisions.candidates import CANDIDATE
from streamxml.engine.plan import Plan
from streamxml.engine.settings import EngineSettings
from streamxml.events.predictions import Rankings, ScoredLabel
from streamxml.items.entry import Entry
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Longs, Records
from streamxml.labels.sets import hash_labels
from streamxml.metrics.batch import RANKED, RECEIPT, UNRANKED, Revisions


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The shape of an entry's results."""

    models: tuple[str, ...]
    k: int
    width: int
    """Candidates for each model."""

    @classmethod
    def of(cls, settings: EngineSettings) -> "Layout":
        return cls(tuple(settings.models()), settings.top_k, settings.width(settings.top_k))

    @property
    def nbytes(self) -> int:
        each = self.k * RANKED.itemsize + self.width * CANDIDATE.itemsize + RECEIPT.itemsize
        return len(self.models) * each


class Results:
    """Tables with a row for each step of a plan, and then for each older item that it scores."""

    def __init__(self, plan: Plan, layout: Layout, key_changes: Mapping[int, int]) -> None:
        self._plan, self._models = plan, len(layout.models)
        step_of = dict(zip(map(id, plan.kept.values()), plan.kept, strict=True))
        held = [entry for entry in plan.scoring.values() if id(entry) not in step_of]
        step_of |= zip(map(id, held), count(len(plan)), strict=False)
        self.places: Longs = np.arange(len(plan))
        """The row of the item that each step scores."""
        self.places[list(plan.scoring)] = [step_of[id(entry)] for entry in plan.scoring.values()]
        self.published = self._table([x.rankings for x in held], RANKED, layout.k)
        """[rows, models, k]"""
        self.candidates = self._table([x.candidates for x in held], CANDIDATE, layout.width)
        """[rows, models, width]"""
        self._key_changes = key_changes
        if key_changes:
            _rekey(self.published[len(plan) :], key_changes)
            keys = self.candidates["key"][len(plan) :]
            keys.flat[:] = [key_changes.get(key, key) for key in keys.ravel().tolist()]
            self.candidates["score"][len(plan) :] *= keys != 0

    def _table(self, held: list[bytes], dtype: np.dtype, columns: int) -> Records:
        size = self._models * columns * dtype.itemsize
        table = bytearray(len(self._plan) * size) + b"".join([x.ljust(size, b"\0") for x in held])
        return np.frombuffer(table, dtype).reshape(-1, self._models, columns)

    def publish(self, model: int, rankings: Rankings) -> None:
        rows = self.published[: len(self._plan), model]
        rows["key"], rows["score"] = rankings.keys, rankings.scores

    def weights(self, scored: Longs) -> Records:
        """Return how much each scored step counts as evidence."""
        weights = np.ones(len(self._plan))
        weights[list(self._plan.weights)] = list(self._plan.weights.values())
        return weights[scored]

    def judged(self, scored: Longs) -> Records:
        """Return the candidates that the scored steps' items had."""
        return self.candidates.take(self.places[scored], axis=0)

    def revisions(self, scored: Longs) -> Revisions:
        revisions = Revisions.none(len(scored), self._models)
        corrections = self._plan.corrections
        if not corrections:
            return revisions
        packed = b"".join(x.receipt for x in corrections.values())
        receipts = np.frombuffer(packed, RECEIPT).reshape(len(corrections), -1)
        revisions.receipts[np.searchsorted(scored, list(corrections))] = receipts
        labels = [corrections[n].labels if n in corrections else () for n in scored.tolist()]
        earlier = revisions.receipts["number"].max(axis=1)
        return Revisions(hash_labels(labels), revisions.receipts, earlier)

    def shown(self, scored: Longs) -> Records:
        """Return what was published for the scored steps, by a replica where one did."""
        rankings = self.published.take(self.places[scored], axis=0)
        for step, served in self._plan.served.items():
            first = rankings[np.searchsorted(scored, step), :1]
            first[0] = np.frombuffer(served, RANKED)
            _rekey(first, self._key_changes)
        return rankings

    def hold(self, published: Rankings, scored: Longs, receipts: Records) -> None:
        """Give the plan's entries their results."""
        kept, scoring = self._plan.kept, self._plan.scoring
        if not (kept or scoring):
            return
        rows = (
            _rows(table.take(list(kept), axis=0)) for table in (self.published, self.candidates)
        )
        for entry, rankings, candidates in zip(kept.values(), *rows, strict=True):
            entry.rankings, entry.candidates = rankings, candidates
        own = _rows(receipts.take(np.searchsorted(scored, list(scoring)), axis=0))
        for entry, receipt in zip(scoring.values(), own, strict=True):
            entry.receipt = receipt
        if steps := [step for step, entry in kept.items() if entry.published is None]:
            for step, labels in zip(steps, published.take(np.array(steps)).labels(), strict=True):
                kept[step].published = tuple(scored.label for scored in labels)


class Layouts:
    """Models and `top_k` may change at a restart. An entry catches up when it is next used."""

    def __init__(self, settings: EngineSettings) -> None:
        self._history = [Layout.of(settings)]
        self.current = 0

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


def pack_served(labels: Sequence[ScoredLabel], k: int) -> bytes:
    """Return the best k of a replica's labels as one model's ranking."""
    scores = {x.label: min(max(x.score, 0.0), 1.0) for x in labels if "\0" not in x.label}
    names = list(scores)[:k]
    ranking = np.zeros(k, RANKED)
    ranking["key"][: len(names)] = label_keys(names)
    ranking["score"][: len(names)] = [scores[name] for name in names]
    return ranking.tobytes()


def _rows(table: Records) -> Iterable[bytes]:
    """Return the bytes of each row."""
    size = math.prod(table.shape[1:]) * table.itemsize
    return np.frombuffer(table.tobytes(), f"V{size}").tolist()


def _rekey(rankings: Records, changes: Mapping[int, int]) -> None:
    """Replace keys in place. One that becomes 0, or a repeat, leaves its ranking."""
    for ranking in rankings.reshape(-1, rankings.shape[-1]):
        if not changes.keys().isdisjoint(ranking["key"].tolist()):
            places: dict[int, float] = {}
            for key, score in ranking.tolist():
                places.setdefault(changes.get(key, key), score)
            places.pop(0, None)
            ranking[:] = [*places.items(), *[(0, 0.0)] * (len(ranking) - len(places))]


def _reshape(entry: Entry, before: Layout, after: Layout) -> None:
    stayed = [name in before.models for name in after.models]
    old_rows = [before.models.index(name) for name in after.models if name in before.models]

    def fitted(packed: bytes, dtype: np.dtype, columns: int) -> Records:
        table = np.zeros((len(after.models), columns), dtype)
        if packed:
            old = np.frombuffer(packed, dtype).reshape(len(before.models), -1)[:, :columns]
            table[stayed, : old.shape[1]] = old[old_rows]
        return table

    if entry.rankings:
        rankings = fitted(entry.rankings, RANKED, after.k)
        # A model that is new did not rank the item, and so is not scored on it.
        rankings["score"][np.logical_not(stayed), 0] = UNRANKED
        entry.rankings = rankings.tobytes()
        entry.candidates = fitted(entry.candidates, CANDIDATE, after.width).tobytes()
    if entry.receipt:
        entry.receipt = fitted(entry.receipt, RECEIPT, 1).tobytes()
    if entry.served:
        size = after.k * RANKED.itemsize
        entry.served = entry.served[:size].ljust(size, b"\0")
