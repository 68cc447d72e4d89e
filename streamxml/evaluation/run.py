"""Put a file's events through the engine, and keep its learning curve."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import EventBatch
from streamxml.metrics.settings import LabelCounts

FIRST_STRIDE = 20
MAX_POINTS = 60


class Point(NamedTuple):
    events: int
    ratios: dict[str, dict[str, tuple[float, float]]]
    """By model and figure, over all scored events so far."""


class Evaluation:
    """Call `train`, and then `test` if there is a held-out set."""

    def __init__(self, settings: EngineSettings) -> None:
        self.engine = Engine(settings)
        self.is_holdout = False
        self.events = 0
        self.seconds = 0.0
        """The engine's CPU time."""
        self._labelled = 0
        self._counts: Counter[str] = Counter()
        self._points: list[Point] = []
        self._stride = FIRST_STRIDE

    def train(self, batches: Iterable[EventBatch], count_labels: bool) -> None:
        """Score and then learn each event. `test` needs the labels to have been counted."""
        for batch in batches:
            if count_labels:
                truths = [set(labels) for labels in batch.labels if labels is not None]
                self._labelled += len(truths)
                self._counts.update(label for truth in truths for label in truth)
            while batch:
                room = self._stride - self.events % self._stride
                self._process(batch.slice(0, room))
                batch = batch.slice(room)
                if self.events % self._stride == 0:
                    self._mark()
        if self.events % self._stride > self._stride // 2:
            self._mark()

    def test(self, batches: Iterable[EventBatch]) -> None:
        """Score each event with the model and the propensities frozen."""
        self.is_holdout = True
        given = self.engine.settings.metrics.label_counts
        self.engine.freeze(given or LabelCounts(self._labelled, self._counts))
        for batch in batches:
            self._process(batch)

    def _process(self, events: EventBatch) -> None:
        start = time.process_time()
        self.engine.process(events)
        self.seconds += time.process_time() - start
        self.events += len(events)

    def _mark(self) -> None:
        """The stream's length is not known, so the curve thins itself as it grows."""
        report = self.engine.report()
        ratios = {model.name: model.total.ratios for model in report.models}
        self._points.append(Point(report.published.total.events, ratios))
        if len(self._points) == MAX_POINTS:
            self._points, self._stride = self._points[1::2], 2 * self._stride

    def curve(self, model: str, figure: str) -> list[tuple[float, float]]:
        """Return (scored events, the figure since the point before) along the training stream."""
        curve: list[tuple[float, float]] = []
        before = 0.0, 0.0
        for point in self._points:
            above, below = point.ratios[model][figure]
            if below > before[1]:
                curve.append((point.events, (above - before[0]) / (below - before[1])))
            before = above, below
        return curve

    @property
    def mode(self) -> str:
        return "holdout" if self.is_holdout else "test-then-train"

    def summary(self) -> dict[str, Any]:
        """Return the results as JSON data."""
        report = self.engine.report()
        published = report.published
        return {
            "mode": self.mode,
            "model": published.name,
            "learned": report.learned,
            "scored": published.total.events,
            "labels": published.labels,
            "threshold": self.engine.settings.threshold,
            "metrics": published.total.figures,
            "calibration": msgspec.to_builtins(published.total.calibration),
            "challengers": {model.name: model.total.figures for model in report.models[1:]},
            "cpu_seconds": round(self.seconds, 3),
        }
