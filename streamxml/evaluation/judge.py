"""Score predictions against a file's own labels, whatever the engine was told of them."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamxml.decisions.candidates import CANDIDATE, Candidates, best_labels
from streamxml.engine.engine import Engine
from streamxml.engine.settings import HIERARCHY_DEPTH
from streamxml.evaluation.repeats import Repeats, fingerprint
from streamxml.evaluation.trade_off import TradeOff
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import PredictionBatch
from streamxml.kernels.types import Records, record
from streamxml.metrics.batch import RANKED, UNRANKED
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.metrics.scoring import grade
from streamxml.metrics.settings import LabelCounts

BATCH = 1024
MAX_WAITING = 200_000
"""Items that wait for a file's own feedback. Beyond that, the oldest is judged as it stands."""

WITHOUT_REPEATS = "without repeats"
"""Is scored like a model: the published one, on the items that were not already learned."""


class _Answered(NamedTuple):
    item: Event
    result: bytes
    content: bytes
    is_repeat: bool


class Judge:
    """For a held-out test, `frozen` has the label counts of the training file."""

    def __init__(self, engine: Engine, repeats: Repeats, frozen: LabelCounts | None = None) -> None:
        self._engine, self._repeats, self._learning = engine, repeats, frozen is None
        settings, k = engine.settings, engine.settings.top_k
        metrics = replace(settings.metrics, label_counts=frozen or settings.metrics.label_counts)
        models = list(settings.models())
        self.scoreboard = Scoreboard(metrics, [*models, WITHOUT_REPEATS], settings.metrics_budget)
        self.trade_off = TradeOff(k)
        self._width = k + HIERARCHY_DEPTH if settings.hierarchy else k
        self._result = record(
            published=(RANKED, (len(models), k)), candidates=(CANDIDATE, (self._width,))
        )
        self._waiting: OrderedDict[tuple[str, str], _Answered] = OrderedDict()
        self._ready: list[_Answered] = []

    def see(self, rows: EventBatch, predictions: PredictionBatch) -> None:
        """Take a file's rows, and the predictions that were made for them."""
        results = dict(zip(predictions.rows, self._results(predictions), strict=True))
        for at, row in enumerate(rows):
            if row.has_content and at in results:
                content = fingerprint(row)
                answered = _Answered(row, results[at], content, content in self._repeats)
                self._ready += [answered] if row.labels is not None else self._hold(answered)
            elif row.labels is not None and (held := self._waiting.get(_key(row))):
                held.item.labels, held.item.partial = row.labels, row.partial
                content = held.content
            else:
                continue
            if self._learning and row.labels is not None:
                self._repeats.add(content)
        if len(self._ready) >= BATCH:
            self.catch_up()

    def finish(self) -> None:
        """Score the items that waited, each against its latest feedback."""
        self._ready += self._waiting.values()
        self._waiting.clear()
        self.catch_up()

    def catch_up(self) -> None:
        """Score the items whose labels are known. That is cheaper for many at once."""
        items, self._ready = self._ready, []
        scored, truth = self._engine.truth(EventBatch.of(x.item for x in items))
        if not len(scored):
            return
        results = np.frombuffer(b"".join(x.result for x in items), self._result)[scored]
        published, candidates = results["published"], results["candidates"]
        without_repeats = published[:, :1].copy()
        without_repeats["score"][np.array([x.is_repeat for x in items])[scored]] = UNRANKED
        rankings = np.concatenate([published, without_repeats], axis=1)
        self.scoreboard.score(truth, rankings, best=best_labels(candidates))
        self.trade_off.add(candidates, grade(truth, candidates["key"][:, np.newaxis])[:, 0])

    def _results(self, predictions: PredictionBatch) -> list[bytes]:
        """Return, for each item, what every model published and what a threshold could choose."""
        settings, labels = self._engine.settings, predictions.candidates
        assert labels is not None
        if not predictions:
            return []
        if settings.hierarchy:
            candidates = Candidates.with_ancestors(labels, settings.hierarchy, self._width)
        else:
            candidates = Candidates.flat(labels.first(self._width))
        results: Records = np.zeros(len(predictions), self._result)
        results["published"] = predictions.compared
        candidates.copy_to(results["candidates"])
        return [result.tobytes() for result in results]

    def _hold(self, answered: _Answered) -> list[_Answered]:
        """Keep an item for its feedback, and return any that it displaces."""
        if not self._learning:  # A frozen engine joins no feedback.
            return []
        id = _key(answered.item)
        displaced = [self._waiting.pop(id)] if id in self._waiting else []
        without_content = Event(text="", known=answered.item.known, tenant=answered.item.tenant)
        self._waiting[id] = answered._replace(item=without_content)
        if len(self._waiting) > MAX_WAITING:
            displaced.append(self._waiting.popitem(last=False)[1])
        return displaced


def _key(event: Event) -> tuple[str, str]:
    return str(event.tenant), str(event.id)
