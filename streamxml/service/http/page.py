"""The status page: a short history of the stream's figures, drawn on the server."""

import time
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from streamxml.engine.report import Report
from streamxml.metrics.quality import HEADLINE
from streamxml.service.http.chart import SHARES, Axis, Chart, Points
from streamxml.service.http.html import percent, render
from streamxml.service.prometheus import PATIENCE_SECONDS
from streamxml.service.service import NotReady, Service
from streamxml.state.checkpoint import WHOLE

if TYPE_CHECKING:  # Importing the engine is slow, and the page is served meanwhile.
    from streamxml.service.task import Task

SAMPLE_SECONDS = 1.0
SPANS = (20, 60, 240, 480, 960)
"""The seconds that the charts may cover. Each divides into four round steps."""
FEEDBACK_SHOWN = ("joined", "corrected", "confirmed", "expired", "evicted", "unmatched")


class Sample(NamedTuple):
    time: float
    records: int
    lag: int
    quality: dict[str, float]
    decisions: dict[str, float]


class Page:
    """Nothing that it draws names a label, so it needs no token."""

    def __init__(self, service: Service, asks_token: bool) -> None:
        self._service = service
        self._asks_token = asks_token
        self._history: deque[Sample] = deque(maxlen=int(SPANS[-1] / SAMPLE_SECONDS))

    def sample(self) -> None:
        """Add the present to the curves."""
        stats, report = self._service.stats, self._report()
        figures = (_quality(report), _decisions(report)) if report else ({}, {})
        lag = sum(stats.lag.values())
        self._history.append(Sample(time.monotonic(), stats.records, lag, *figures))

    def render(self, template: str) -> str:
        """Fill the whole page, or the part of it that is refreshed."""
        service, now = self._service, time.monotonic()
        history = [x._replace(time=x.time - now) for x in list(self._history)]
        history = [sample for sample in history if sample.time > -SPANS[-1]]
        rates = [
            (b.time, (b.records - a.records) / (b.time - a.time)) for a, b in pairwise(history)
        ]
        report = self._report()
        task = self._task()
        is_scored = report is not None and service.role == "learner"
        return render(
            template,
            asks_token=self._asks_token,
            has_review=bool(task and task.engine.settings.reviews and service.inbox and is_scored),
            has_tenants=any(x.engine.tenants.field for x in service.tasks.values()),
            role=service.role,
            fault=service.health.why_not_ready() or "",
            report=report,
            tiles=self._tiles(report, rates[-1][1] if rates else 0) if report else {},
            charts=self._charts(history, rates),
            feedback=_feedback(report) if report and is_scored else {},
        )

    def _task(self) -> "Task | None":
        """Of a sharded state, the page shows the first partition that this process has."""
        with suppress(NotReady):
            return self._service.loaded_tasks()[0]
        return None

    def _report(self) -> Report | None:
        task = self._task()
        return task.report(PATIENCE_SECONDS) if task else None

    def _tiles(self, report: Report, rate: float) -> dict[str, str]:
        stats, figures = self._service.stats, report.published.window.figures
        quality = HEADLINE if self._service.role == "learner" else ()
        tiles = {name: percent(figures.get(name)) for name in quality}
        if (task := self._task()) and task.id is not WHOLE:
            tiles = {"partition": f"{task.id} ({len(self._service.tasks)} here)"} | tiles
        return (
            tiles
            | _decision_tiles(report)
            | {
                "events a second": f"{rate:,.0f}",
                "learned": f"{report.learned:,}",
                "labels": f"{report.published.labels:,}",
                "lag": f"{sum(stats.lag.values()):,}",
                "dead letters": f"{stats.dead_letters:,}",
                "memory": f"{sum(report.memory.values()) / 2**20:,.0f} MiB",
            }
        )

    def _charts(self, history: list[Sample], rates: Points) -> list[Chart]:
        age = -history[0].time if history else 0
        span = Axis(-next(seconds for seconds in SPANS if seconds >= age), 0, _ago)
        lags = [(sample.time, sample.lag) for sample in history]
        charts = [
            Chart("Events a second", "How fast the input is read.", {"events": rates}, span),
            Chart(
                "Lag", "Records still to be read. It should not keep rising.", {"lag": lags}, span
            ),
        ]
        if self._service.role != "learner":
            return charts
        quality = _curves([(sample.time, sample.quality) for sample in history])
        caption = "Each prediction is scored before its labels are learned."
        blank = "No labelled event has been scored yet."
        decisions = _curves([(sample.time, sample.decisions) for sample in history])
        trade_off = "A higher threshold answers fewer items, and more of them rightly."
        return [
            Chart("Quality", caption, quality, span, SHARES, blank),
            Chart("Precision and coverage", trade_off, decisions, span, SHARES, blank),
            *charts,
        ]


def _quality(report: Report) -> dict[str, float]:
    figures = report.published.window.figures
    quality = {name: figures[name] for name in HEADLINE if name in figures}
    for challenger in report.models[1:]:
        if "P@1" in challenger.window.figures:
            quality[f"P@1 of {challenger.name}"] = challenger.window.figures["P@1"]
    return quality


def _decisions(report: Report) -> dict[str, float]:
    """Under a target, the estimate is the precision: the items that are labelled may be biased."""
    figures, has_target = report.published.window.figures, report.target_precision is not None
    decisions = {
        "precision": report.estimated_precision if has_target else figures.get("precision"),
        "coverage": figures.get("coverage"),
        "threshold": report.threshold,
        "target": report.target_precision,
    }
    return {name: value for name, value in decisions.items() if value is not None}


def _decision_tiles(report: Report) -> dict[str, str]:
    """Return nothing when every item is answered, whatever its score."""
    if report.threshold == 0 and report.target_precision is None:
        return {}
    decisions = _decisions(report)
    tiles = {name: percent(decisions.get(name)) for name in ("precision", "coverage")}
    tiles["threshold"] = "–" if report.threshold is None else f"{report.threshold:.3f}"
    return tiles | ({"target": percent(decisions["target"])} if "target" in decisions else {})


def _feedback(report: Report) -> dict[str, str]:
    """Return nothing for a stream whose events all come with their labels."""
    counts = {"waiting": report.held_by_state["waiting"]}
    counts |= {outcome: report.joins[outcome] for outcome in FEEDBACK_SHOWN}
    return {name: f"{count:,}" for name, count in counts.items()} if any(counts.values()) else {}


def _curves(moments: list[tuple[float, dict[str, float]]]) -> dict[str, Points]:
    """The lines are in the latest moment's order, whichever figure happened to appear first."""
    names = dict.fromkeys(name for _, figures in reversed(moments) for name in figures)
    return {name: [(when, x[name]) for when, x in moments if name in x] for name in names}


def _ago(seconds: float) -> str:
    if seconds == 0:
        return "now"
    return f"{seconds / 60:.0f} min" if seconds % 60 == 0 else f"{seconds:.0f} s"
