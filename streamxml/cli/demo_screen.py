"""The demo's terminal: live figures, and sample predictions."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Self

import msgspec
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from streamxml.cli.terminal import printable
from streamxml.events.event import Event
from streamxml.events.predictions import Prediction
from streamxml.metrics.quality import KS
from streamxml.service.http.html import percent
from streamxml.service.service import Service
from streamxml.transport.base import RecordBatch

FIGURES = [f"{measure}@{k}" for measure in ("P", "PSP") for k in KS]
SAMPLES = 5
SAMPLE_SECONDS = 0.7
LABELS_SHOWN = 3
ITEM_CHARS = 200
RATE_BATCHES = 50
LINE_SECONDS = 2.0
"""Where the output is not a terminal, a line of figures is printed this often."""


class Screen:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._samples: deque[tuple[Event, Prediction]] = deque(maxlen=SAMPLES)
        self._progress: deque[tuple[float, int]] = deque(maxlen=RATE_BATCHES)
        self._printed = self._sampled = time.monotonic()

    def sample(self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]) -> None:
        """Keep a published prediction now and then, with the event that it answered."""
        due = time.monotonic() - self._sampled > SAMPLE_SECONDS
        self._progress.append((time.monotonic(), self._service.stats.records + len(values)))
        wanted = max(SAMPLES - len(self._samples), due)
        answered = list(zip(rows, values, strict=True))
        for row, prediction in answered[-wanted:] if wanted else ():
            event = msgspec.json.decode(batch.records[row].value or b"", type=Event)
            self._samples.append((event, msgspec.json.decode(prediction, type=Prediction)))
            self._sampled = time.monotonic()

    def refresh(self) -> None:
        # The first batch holds the engine for as long as its kernels take to compile.
        if not self._progress:
            return
        if self._console.is_terminal:
            self._live.update(self._picture(), refresh=True)
        elif time.monotonic() - self._printed > LINE_SECONDS:
            self._printed = time.monotonic()
            line = "  ".join(f"{name} {value}" for name, value in self._figures().items())
            self._console.print(line, soft_wrap=True)

    def _figures(self) -> dict[str, str]:
        if (task := self._service.task) is None:
            return {}
        report = task.report()
        figures = {"events": f"{self._service.stats.records:,}"}
        (start, before), (end, after) = self._progress[0], self._progress[-1]
        figures["events/s"] = f"{(after - before) / (end - start):,.0f}" if end > start else "–"
        figures["labels"] = f"{report.published.labels:,}"
        return figures | {n: percent(report.published.window.figures.get(n)) for n in FIGURES}

    def _picture(self) -> Group:
        figures = self._figures()
        summary = Table(*figures, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        summary.add_row(*figures.values())
        columns = (
            Column(name, ratio=ratio, no_wrap=True)
            for name, ratio in (("item", 3), ("predicted before learning it (* is right)", 5))
        )
        samples = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, expand=True)
        for event, prediction in list(self._samples):
            item = event.text or " ".join(event.features or ())
            samples.add_row(Text(printable(item[:ITEM_CHARS])), _marked(event, prediction))
        return Group(summary, samples) if self._samples else Group(summary)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._live.stop()
        if error_type is None and self._progress:
            self._console.print(self._picture())


def _marked(event: Event, prediction: Prediction) -> Text:
    marked = Text()
    for scored in prediction.predictions[:LABELS_SHOWN]:
        mark, style = ("*", "green") if scored.label in (event.labels or ()) else ("", "dim")
        marked.append(f"{mark}{printable(scored.label)} {scored.score:.2f}  ", style)
    return marked
