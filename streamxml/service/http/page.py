"""The status page: a short history of the stream's figures, drawn on the server."""

import time
from collections import deque
from html import escape
from itertools import pairwise
from string import Template
from typing import NamedTuple

from streamxml.metrics.quality import HEADLINE
from streamxml.service.http import html
from streamxml.service.status import Status

SAMPLE_SECONDS = 1.0
SAMPLES = 900


class Sample(NamedTuple):
    time: float
    records: int
    lag: int
    quality: dict[str, float]


class Page:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._history: deque[Sample] = deque(maxlen=SAMPLES)

    def sample(self) -> None:
        """Add the present to the curves."""
        status, quality = self._status, {}
        if report := status.report():
            figures = report.published.window.figures
            quality = {name: figures[name] for name in HEADLINE if name in figures}
            for model in report.models[1:]:
                if "P@1" in model.window.figures:
                    quality[f"P@1 of {model.name}"] = model.window.figures["P@1"]
        lag = sum(status.lag.values())
        self._history.append(Sample(time.monotonic(), status.counters.records, lag, quality))

    def document(self, asks_token: bool) -> str:
        template = Template(html.asset("page.html"))
        return template.substitute(figures=self.figures(), token="" if asks_token else "hidden")

    def figures(self) -> str:
        """Return the part of the page that changes. It names no label, so it needs no token."""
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
        charts = (
            html.chart("Quality", quality, _ago, shares=True),
            html.chart("Events a second", {"events": rate}, _ago),
            html.chart("Lag, in records", {"lag": lag}, _ago),
        )
        return (
            f'{self._summary(rate[-1][1] if rate else 0)}<div class="row">{"".join(charts)}</div>'
        )

    def _summary(self, rate: float) -> str:
        status, report = self._status, self._status.report()
        fault = status.why_not_ready()
        state = f'<b class="{"bad" if fault else "good"}">{escape(fault or "ready")}</b>'
        if report is None:
            return f"<p>{state}</p>"
        model = report.published
        figures = {name: html.percent(model.window.figures.get(name)) for name in HEADLINE} | {
            "Events a second": f"{rate:,.0f}",
            "Learned": f"{report.learned:,}",
            "Labels": f"{model.labels:,}",
            "Lag": f"{sum(status.lag.values()):,}",
            "Dead letters": f"{status.counters.dead_letters:,}",
            "Memory": f"{sum(report.memory.values()) / 2**20:,.0f} MiB",
        }
        return (
            f"<p>{state} {status.role}, model {escape(model.name)}. Quality is over the last "
            f"{model.window.events:,} labelled events.</p>{html.tiles(figures)}"
        )


def _ago(seconds: float) -> str:
    if seconds > -1.5 * SAMPLE_SECONDS:
        return "now"
    return f"{seconds:.0f} s" if seconds > -120 else f"{seconds / 60:.0f} min"
