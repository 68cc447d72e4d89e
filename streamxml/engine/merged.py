"""The frozen engines of a whole set of label shards, which answer as one."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from streamxml.decisions import calibration
from streamxml.decisions.candidates import Candidates
from streamxml.decisions.policy import Rule, decide
from streamxml.engine.counts import Counts
from streamxml.engine.engine import Engine
from streamxml.engine.report import Report
from streamxml.engine.settings import HIERARCHY_DEPTH
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch, Rankings, ScoredLabel
from streamxml.kernels.hashing import label_keys

_NO_LABEL = ScoredLabel("", 0.0)


class MergedEngine:
    """Scores are probabilities, so rankings merge by score.

    The threshold and a hierarchy's nodes come after the merge, since a node's labels are in every
    shard.
    """

    def __init__(self, shards: Sequence[Engine]) -> None:
        self.shards = shards
        self._counts = Counts()
        self.settings = replace(shards[0].settings, label_shard=None)
        self.tenants = shards[0].tenants
        self.learned = min(shard.learned for shard in shards)
        """Every shard has learned at least this many verdicts."""
        self.first_report = self.report()

    def process(self, events: EventBatch, now: float = math.nan) -> PredictionBatch:
        """Predict each item. Nothing is learned or scored."""
        accepted, refusals = self.tenants.qualify(events, admit=False)
        self._counts.add(accepted)
        rows = np.flatnonzero(accepted.has_content()).tolist()
        predictions = self.predict(events.take(rows))
        self._counts.abstained += int(np.count_nonzero(predictions.rankings.counts == 0))
        return replace(predictions, rows=rows, refusals=refusals)

    def predict(
        self,
        events: EventBatch,
        *,
        k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> PredictionBatch:
        settings = self.settings
        k = k or settings.top_k
        threshold = settings.threshold if threshold is None else threshold
        depth = settings.depth(k)
        events = self.shards[0].with_vectors(events)
        parts = [x.predict(events, k=depth, threshold=0, explain=explain) for x in self.shards]
        by_item = zip(*(part.labels() for part in parts), strict=True)
        best = [_best(chain.from_iterable(rankings))[:depth] for rankings in by_item]

        labels = _as_rankings(best, depth)
        candidates = Candidates.flat(labels.first(k))
        if settings.hierarchy and threshold:
            candidates = Candidates.with_ancestors(labels, settings.hierarchy, k + HIERARCHY_DEPTH)
        decisions = decide(labels, candidates, [(0, Rule(calibration.NO_KNOTS, threshold))], k)
        merged = replace(
            parts[0],
            versions=[self.learned] * len(events),
            rankings=decisions.published,
            candidates=decisions.labels,
            suggestions=decisions.suggestions() if settings.suggestions else None,
        )
        if not explain:
            return merged
        reasons = []
        for published, explained in zip(decisions.published.labels(), best, strict=True):
            because = {scored.label: scored.because for scored in explained}
            reasons.append([because.get(scored.label) or [] for scored in published])
        return replace(merged, reasons=reasons)

    def report(self, now: float = math.nan) -> Report:
        """Return this object's own counts, and the shards' sizes added up."""
        reports = [shard.report(now) for shard in self.shards]
        models = [report.published for report in reports]
        model = replace(
            models[0],
            labels=sum(model.labels for model in models),
            memory=_added(model.memory for model in models),
            evictions=_added(model.evictions for model in models),
        )
        return replace(
            reports[0],
            models=[model],
            learned=self.learned,
            events=dict(self._counts.events),
            abstained=self._counts.abstained,
            memory=_added(report.memory for report in reports),
            memory_budget=sum(report.memory_budget for report in reports),
        )


def _best(labels: Iterable[ScoredLabel]) -> list[ScoredLabel]:
    """Return each label once, with its best score, the best first."""
    by_name: dict[str, ScoredLabel] = {}
    for scored in sorted(labels, key=lambda scored: -scored.score):
        by_name.setdefault(scored.label, scored)
    return list(by_name.values())


def _as_rankings(items: list[list[ScoredLabel]], depth: int) -> Rankings:
    padded = [x for labels in items for x in labels + [_NO_LABEL] * (depth - len(labels))]
    names, shape = [scored.label for scored in padded], (len(items), depth)
    counts = np.array(list(map(len, items)), np.int64)
    return Rankings(
        counts=counts,
        scores=np.array([scored.score for scored in padded]).reshape(shape),
        keys=label_keys(names).reshape(shape) * (np.arange(depth) < counts[:, np.newaxis]),
        places=np.arange(len(names)).reshape(shape),
        spelled="\0".join([*names, ""]).encode(),
    )


def _added(figures: Iterable[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for by_name in figures:
        total.update(by_name)
    return dict(total)
