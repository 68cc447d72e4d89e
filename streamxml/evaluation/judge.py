"""Score predictions against a file's own labels, whatever the engine was told of them."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamxml.decisions.evidence import find_hits
from streamxml.engine.engine import Engine
from streamxml.engine.rankings import stack
from streamxml.evaluation.repeats import Repeats
from streamxml.evaluation.trade_off import TradeOff
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import PredictionBatch
from streamxml.kernels.types import Records
from streamxml.metrics.batch import RANKED
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.metrics.settings import LabelCounts

BATCH = 1024
MAX_WAITING = 200_000
"""Items that wait for a file's own feedback. Beyond that, the oldest is judged as it stands."""


class _Answered(NamedTuple):
    item: Event
    rankings: bytes
    """What each model published, and then the first one's ranking before any threshold."""
    is_repeat: bool


class Judge:
    """For a held-out test, `frozen` has the label counts of the training file."""

    def __init__(self, engine: Engine, repeats: Repeats, frozen: LabelCounts | None = None) -> None:
        self._engine, self._repeats, self._learning = engine, repeats, frozen is None
        settings = engine.settings
        metrics = replace(settings.metrics, label_counts=frozen or settings.metrics.label_counts)
        models = list(settings.models())
        self.all_items = Scoreboard(metrics, models, settings.metrics_budget)
        self.new_items = Scoreboard(metrics, models, settings.metrics_budget)
        """Leaves out the items whose content was already learned."""
        self.trade_off = TradeOff()
        self._shape = len(models) + 1, settings.top_k
        self._waiting: OrderedDict[str, _Answered] = OrderedDict()
        self._ready: list[_Answered] = []

    def see(self, rows: EventBatch, predictions: PredictionBatch) -> None:
        """Take a file's rows, and the predictions that were made for them."""
        rankings = dict(zip(predictions.rows, _rankings(predictions), strict=True))
        for at, row in enumerate(rows):
            if row.has_content and at in rankings:
                is_repeat = self._repeats.see(row, self._learning)
                answered = _Answered(row, rankings[at].tobytes(), is_repeat)
                self._ready += [answered] if row.labels is not None else self._hold(answered)
            elif row.labels is not None and (held := self._waiting.get(str(row.id))):
                held.item.labels, held.item.partial = row.labels, row.partial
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
        packed = b"".join(x.rankings for x in items)
        rankings = np.frombuffer(packed, RANKED).reshape(-1, *self._shape)[scored]
        published, candidates = rankings[:, :-1].copy(), rankings[:, -1:].copy()
        self.all_items.score(truth, published)
        is_new = ~np.array([x.is_repeat for x in items])[scored]
        labels = truth.labels.select(is_new, np.ones(len(truth.labels.keys), np.bool_))
        new_truth = truth._replace(labels=labels, partial=truth.partial[is_new])
        self.new_items.score(new_truth, published[is_new])
        right = find_hits(truth.labels, candidates)[:, 0]
        self.trade_off.add(candidates["score"][:, 0], candidates["key"][:, 0] != 0, right)

    def _hold(self, answered: _Answered) -> list[_Answered]:
        """Keep an item for its feedback, and return any that it displaces."""
        if not self._learning:  # A frozen engine joins no feedback.
            return []
        id = str(answered.item.id)
        displaced = [self._waiting.pop(id)] if id in self._waiting else []
        self._waiting[id] = answered._replace(item=replace(answered.item, text="", features=None))
        if len(self._waiting) > MAX_WAITING:
            displaced.append(self._waiting.popitem(last=False)[1])
        return displaced


def _rankings(predictions: PredictionBatch) -> Records:
    """Return rankings of shape [predictions, models + 1, k]."""
    assert predictions.compared is not None and predictions.candidates is not None
    candidates = predictions.candidates.above(0)  # Rounded, as they would be published.
    return np.concatenate([predictions.compared, stack([candidates])], axis=1)
