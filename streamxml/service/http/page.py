"""The status page: a short history of the stream's figures, drawn on the server."""

import time
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from streamxml.engine.report import Report
from streamxml.metrics.quality import HEADLINE
from streamxml.service.http import html
from streamxml.service.service import Service

SAMPLE_SECONDS = 1.0
SAMPLES = 900


class Sample(NamedTuple):
    time: float
    records: int
    lag: int
    quality: dict[str, float]


class Page:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._history: deque[Sample] = deque(maxlen=SAMPLES)

    def sample(self) -> None:
        """Add the present to the curves."""
        stats, quality = self._service.stats, {}
        if report := self._report():
            figures = report.published.window.figures
            quality = {name: figures[name] for name in HEADLINE if name in figures}
            for model in report.models[1:]:
                if "P@1" in model.window.figures:
                    quality[f"P@1 of {model.name}"] = model.window.figures["P@1"]
        lag = sum(stats.lag.values())
        self._history.append(Sample(time.monotonic(), stats.records, lag, quality))

    def document(self, asks_token: bool) -> str:
        return html.render("page.html", asks_token=asks_token, **self._figures())

    def figures(self) -> str:
        """Return the part of the page that changes. It names no label, so it needs no token."""
        return html.render("figures.html", **self._figures())

    def _figures(self) -> dict[str, object]:
        history, now = list(self._history), time.monotonic()
        rate = [
            (after.time - now, (after.records - before.records) / (after.time - before.time))
            for before, after in pairwise(history)
        ]
        quality: dict[str, list[tuple[float, float]]] = {name: [] for name in HEADLINE}
        for sample in history:
            for name, value in sample.quality.items():
                quality.setdefault(name, []).append((sample.time - now, value))
        lag = [(sample.time - now, sample.lag) for sample in history]
        report = self._report()
        return {
            "role": self._service.role,
            "fault": self._service.health.why_not_ready(),
            "report": report,
            "tiles": self._tiles(report, rate[-1][1] if rate else 0) if report else {},
            "charts": [
                html.Chart("Quality", quality, _ago, shares=True),
                html.Chart("Events a second", {"events": rate}, _ago),
                html.Chart("Lag, in records", {"lag": lag}, _ago),
            ],
        }

    def _tiles(self, report: Report, rate: float) -> dict[str, str]:
        model, stats = report.published, self._service.stats
        return {name: html.percent(model.window.figures.get(name)) for name in HEADLINE} | {
            "Events a second": f"{rate:,.0f}",
            "Learned": f"{report.learned:,}",
            "Labels": f"{model.labels:,}",
            "Lag": f"{sum(stats.lag.values()):,}",
            "Dead letters": f"{stats.dead_letters:,}",
            "Memory": f"{sum(report.memory.values()) / 2**20:,.0f} MiB",
        }

    def _report(self) -> Report | None:
        task = self._service.task
        return task.report() if task else None


def _ago(seconds: float) -> str:
    if seconds > -1.5 * SAMPLE_SECONDS:
        return "now"
    return f"{seconds:.0f} s" if seconds > -120 else f"{seconds / 60:.0f} min"
