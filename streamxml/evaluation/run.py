"""Put a file's events through the engine, and gather the results."""

import shlex
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.engine.report import Report
from streamxml.engine.settings import EngineSettings
from streamxml.errors import InputError
from streamxml.evaluation import cautions
from streamxml.evaluation.census import Census
from streamxml.evaluation.curve import Curves
from streamxml.evaluation.judge import WITHOUT_REPEATS, Judge
from streamxml.evaluation.repeats import Repeats
from streamxml.evaluation.settings import Arrival
from streamxml.evaluation.simulation import Simulation
from streamxml.evaluation.trade_off import OperatingPoint
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch
from streamxml.metrics.advice import Advice
from streamxml.metrics.quality import LabelQuality, Quality
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.metrics.settings import LabelCounts

TARGETS = 0.8, 0.9, 0.95, 0.98, 0.99
"""The precisions to recommend a threshold for."""


class Evaluation:
    """Call `train`, and then `test` if there is a held-out set.

    Args:
        arrival: How the training file's labels reach the engine.
        described: Whatever else shaped the figures, by name, for `description`.
    """

    def __init__(
        self,
        settings: EngineSettings,
        arrival: Arrival | None = None,
        described: dict[str, str] | None = None,
    ) -> None:
        self.engine = Engine(settings)
        self.seconds = 0.0
        """The engine's CPU time."""
        self._arrival = arrival or Arrival()
        self._described = described or {}
        self._files: list[Census] = []
        self._repeats = Repeats()
        self._judge = Judge(self.engine, self._repeats)
        self._curves = Curves(self._totals)

    @property
    def is_holdout(self) -> bool:
        return len(self._files) > 1

    @property
    def is_simulated(self) -> bool:
        """Whether the engine is told something other than the file's labels, as they stand."""
        return self._arrival != Arrival() or self.engine.settings.confirm_after is not None

    def train(self, batches: Iterable[EventBatch], name: str = "the training file") -> None:
        """Predict each event, and learn its labels as they arrive."""
        batches = self._open(name).count(batches)
        if self.is_simulated:
            Simulation(self._arrival, self.engine.settings, self._learn).run(batches)
        else:
            for batch in batches:
                self._learn(batch, batch)
        self._judge.finish()
        self._curves.finish()

    def test(self, batches: Iterable[EventBatch], name: str = "the test file") -> None:
        """Score each event with the model and the propensities frozen."""
        [train] = self._files
        given = self.engine.settings.metrics.label_counts
        namespace = self.engine.tenants.namespace
        by_tenant = {namespace(of) + label: n for (of, label), n in train.tenant_labels.items()}
        counts = given or LabelCounts(train.verdicts, by_tenant or train.labels)
        self.engine.freeze(counts)
        self._judge = Judge(self.engine, self._repeats, counts)
        for batch in self._open(name).count(batches):
            self._process(batch, batch)
        self._judge.finish()

    def _open(self, name: str) -> Census:
        self._files.append(Census(name))
        return self._files[-1]

    def _learn(self, events: EventBatch, rows: EventBatch) -> list[tuple[int, PredictionBatch]]:
        """Process events in parts that end at the curves' points. Return each start and answer."""
        answers, start = [], 0
        while start < len(events):
            stop = min(start + self._curves.room, len(events))
            predictions = self._process(events.slice(start, stop), rows.slice(start, stop))
            answers.append((start, predictions))
            self._curves.advance(stop - start)
            start = stop
        return answers

    def _process(self, events: EventBatch, rows: EventBatch) -> PredictionBatch:
        start = time.process_time()
        predictions = self.engine.process(events)
        self.seconds += time.process_time() - start
        for row, reason in predictions.refusals.items():
            raise InputError(f"{events.source[row]}: {reason}")
        self._judge.see(rows, predictions)
        return predictions

    @property
    def _scoreboard(self) -> Scoreboard:
        """The engine's own figures are those of the daemon, and are true unless it was misled."""
        if not self.is_simulated:
            return self.engine.scoreboard
        self._judge.catch_up()
        return self._judge.scoreboard

    def _totals(self) -> dict[str, Quality]:
        return {name: self._scoreboard.total(name) for name in self.engine.settings.models()}

    def report(self) -> Report:
        """Return the engine's report, with each model's `total` against the file's labels."""
        report, totals = self.engine.report(), self._totals()
        models = [replace(model, total=totals[model.name]) for model in report.models]
        return replace(report, models=models)

    def curve(self, model: str, figure: str) -> list[tuple[float, float]]:
        """Return (scored events, the figure since the point before) along the training stream."""
        return self._curves.of(model, figure)

    def label_quality(self) -> list[LabelQuality]:
        return self._scoreboard.label_quality(self.engine.tenants.naming(None))

    def advice(self) -> Advice:
        return self._scoreboard.advice(naming=self.engine.tenants.naming(None))

    def trade_off(self) -> list[OperatingPoint]:
        """Return what the published model gives at each threshold, whichever was set."""
        return self._judge.trade_off.points()

    def choices(self) -> list[tuple[float, OperatingPoint]]:
        """Return each target precision that can be reached, with its widest point."""
        targets = sorted(filter(None, {*TARGETS, self.engine.settings.precision}))
        points = ((target, self._judge.trade_off.widest(target)) for target in targets)
        return [(target, point) for target, point in points if point]

    def flags(self, point: OperatingPoint) -> str:
        """Return the flags that give this point."""
        settings = self.engine.settings
        hierarchy = f" --hierarchy {shlex.quote(settings.hierarchy)}" if settings.hierarchy else ""
        return f"--threshold {point.threshold:g} --top-k {settings.top_k}{hierarchy}"

    def row_counts(self) -> dict[str, int]:
        """Return how many of the scored file's rows call for care, for each reason that has any."""
        counts = self._counts()
        reasons = {
            "without labels, not scored": counts["unlabelled"],
            "with an empty list of labels": counts["empty_labels"],
            "already learned": counts["already_learned"],
        }
        return {reason: count for reason, count in reasons.items() if count}

    def _counts(self) -> dict[str, int]:
        file, judged = self._files[-1], self._judge.scoreboard
        return {
            "rows": file.rows,
            "unlabelled": min(file.unlabelled, max(file.items - self._scoreboard.scored, 0)),
            "empty_labels": file.empty,
            "already_learned": judged.scored - judged.total(WITHOUT_REPEATS).events,
        }

    @property
    def warnings(self) -> list[str]:
        """Why the figures may mislead."""
        report, train, scored = self.engine.report(), self._files[0], self._files[-1]
        model, judged = report.published.name, self._judge.scoreboard
        found = [
            *cautions.of_repeats(judged.total(model), judged.total(WITHOUT_REPEATS)),
            *cautions.of_order(train, self.is_holdout),
            *cautions.of_unscored(scored, self._counts()["unlabelled"], self.is_holdout),
        ]
        if report.abstaining:
            found.append(f"Training ended with nothing being published: {report.abstaining}.")
        if self.is_holdout:
            found += cautions.of_new_labels(train, scored)
        if not (self._arrival.never_labelled or self._arrival.mistakes_only):
            found += cautions.of_joins(report.joins)
        return found

    @property
    def description(self) -> dict[str, str]:
        """The inputs, and the settings that shaped the figures."""
        roles = zip(("training file", "test file"), self._files, strict=False)
        return {role: f"{file.name}, {file.rows:,} rows" for role, file in roles} | self._described

    def summary(self) -> dict[str, Any]:
        """Return the results as JSON data."""
        report = self.report()
        published, train, scored = report.published, self._files[0], self._files[-1]
        return {
            "mode": "holdout" if self.is_holdout else "test-then-train",
            "model": published.name,
            "learned": report.learned,
            "scored": published.total.events,
            "labels": published.labels,
            **self._counts(),
            "labels_never_learned": len(cautions.never_learned(train, scored)),
            "threshold": report.threshold,
            "target_precision": report.target_precision,
            "depths": msgspec.to_builtins(report.depths),
            "metrics": published.total.figures,
            "metrics_without_repeats": self._judge.scoreboard.total(WITHOUT_REPEATS).figures,
            "daemon_metrics": self.engine.scoreboard.total(published.name).figures,
            "calibration": msgspec.to_builtins(published.total.calibration),
            "challengers": {model.name: model.total.figures for model in report.models[1:]},
            "trade_off": [point._asdict() for point in self.trade_off()],
            "choices": [
                {"target": target, **point._asdict(), "flags": self.flags(point)}
                for target, point in self.choices()
            ],
            **self.advice().as_json(),
            "joins": report.joins,
            "propensity": dict(zip(("a", "b", "events"), report.propensity, strict=True)),
            "warnings": self.warnings,
            "cpu_seconds": round(self.seconds, 3),
        }
