"""Cost against the number of labels, and memory against the budget, on generated streams."""

import tempfile
from pathlib import Path

from benchmarks import ours, plots
from benchmarks.ours import MIB
from benchmarks.report import publish
from streamxml.events.event import Event
from streamxml.events.synthetic import Catalogue
from streamxml.model.model import Model

LABEL_COUNTS = (1_000, 10_000, 100_000, 1_000_000)
PRESETS = ("fast", "ensemble")
FILL, TIMED = 1_500_000, 100_000
CHUNK = 50_000
BUDGETS = {64: 300_000, 256: 1_000_000}
"""Mebibytes, and enough events to overflow them."""


def filled(labels: int) -> list[tuple[Model, list[Event]]]:
    """Return each preset once it has met most labels, with further events to time it on."""
    catalogue = Catalogue(labels, skew=0)
    models = [ours.make(preset, 4096 * MIB) for preset in PRESETS]
    for _ in range(min(FILL, 3 * labels + 2 * CHUNK) // CHUNK):
        events = catalogue.events(CHUNK)
        for model in models:
            ours.train(model, events)
    events = catalogue.events(TIMED)
    return [(model, events) for model in models]


def label_counts() -> None:
    lessons = [lesson for labels in LABEL_COUNTS for lesson in filled(labels)]
    times = ours.train_in_turns(lessons)
    results = iter(zip(times, [len(model.labels) for model, _ in lessons], strict=True))
    costs = {labels: {preset: next(results) for preset in PRESETS} for labels in LABEL_COUNTS}
    publish(
        "labels",
        ["Labels", "Known to the model", *(f"{preset}, µs" for preset in PRESETS)],
        (
            [
                f"{labels:,}",
                f"{row['ensemble'][1]:,}",
                *(f"{row[p][0]:.1f} ({row[p][0] / costs[10_000][p][0]:.2f}×)" for p in PRESETS),
            ]
            for labels, row in costs.items()
        ),
    )
    curves = {preset: [(n, row[preset][0]) for n, row in costs.items()] for preset in PRESETS}
    plots.draw("cost-against-labels", {"": curves}, "labels", "CPU µs per event", from_zero=True)


def write_novelties(path: Path, count: int) -> Path:
    """Write events that each bring a new word, label and id. Every fourth waits for feedback."""
    catalogue = Catalogue(100_000)
    with path.open("wb") as file:
        for start in range(0, count, CHUNK):
            events = [
                Event(i, f"{e.text} word{i}", None, [*e.labels, f"label{i}"] if i % 4 else None)
                for i, e in enumerate(catalogue.events(min(CHUNK, count - start)), start)
            ]
            file.writelines(line + b"\n" for line in ours.as_lines(events))
    return path


def memory() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.jsonl")
        for budget, events in BUDGETS.items():
            idle, full = (
                ours.run_command(write_novelties(path, count), "--memory", f"{budget}MiB")
                for count in (2, events)
            )
            beyond = (full.peak_bytes - idle.peak_bytes) / MIB
            figures = idle.peak_bytes / MIB, beyond
            rows.append([budget, f"{events:,}", *map(round, figures), f"{beyond / budget:.2f}×"])
    publish("memory", ["Budget, MiB", "Events", "Idle, MiB", "Peak beyond it, MiB", "Ratio"], rows)


def main() -> None:
    label_counts()
    memory()


if __name__ == "__main__":
    main()
