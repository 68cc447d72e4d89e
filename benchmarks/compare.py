"""streamxml beside its peers.

    python -m benchmarks.compare [--only SYSTEM...] [--untimed] [--curves]

Rows that are not measured stay as they are. `--untimed` is for a busy machine, and `--curves`
draws the learning curves and does nothing else.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import datasets, ours, peers, plots, rich_peers
from benchmarks.peers import Result, Vectors
from benchmarks.report import publish, published

PRESETS = ("fast", "ensemble", "accurate", "compressed-tree")
PEERS = {**peers.PEERS, **rich_peers.PEERS}
SYSTEMS = (*PRESETS, *PEERS)
CURVE = (1 / 64, 1 / 16, 1 / 4, 1)
"""Shares of the training events at which learning curves are measured."""


def measure(name: str, system: str) -> tuple[Result | None, float | None]:
    """Return a system's result on a set, and the calibration error if it is one of ours."""
    data = datasets.load(name)
    if system in PRESETS:
        outcome = ours.holdout(data, system)
        return Result(outcome.accuracy, outcome.microseconds), outcome.calibration_error
    with tempfile.TemporaryDirectory() as folder:
        return PEERS[system](Vectors(data, Path(folder))), None


def revise(table: str, data_sets: tuple[str, ...], system: str, cells: list[str]) -> None:
    rows = published(table) | {system: cells}
    publish(table, ["System", *data_sets], ([x, *rows[x]] for x in SYSTEMS if x in rows))


def compare(system: str, timed: bool) -> None:
    measured = ours.on_two_cores(measure, [(name, system) for name in datasets.NAMES])
    results, errors = zip(*measured, strict=True)
    if any(result and result.accuracy for result in results):
        cells = [str(result.accuracy) if result else "–" for result in results]
        revise("accuracy", datasets.NAMES, system, cells)
    if system in PRESETS:
        revise("calibration", datasets.NAMES, system, [f"{error:.3f}" for error in errors])
    large = results[-len(datasets.TIMED) :]
    if timed and all(large):
        revise("training-time", datasets.TIMED, system, [f"{r.microseconds:,.0f}" for r in large])


def draw_accuracy_against_time() -> None:
    accuracies, times = published("accuracy"), published("training-time")
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {name: {} for name in datasets.TIMED}
    for system in (system for system in times if system in accuracies):
        for name, time in zip(datasets.TIMED, times[system], strict=True):
            _, p5, _ = accuracies[system][datasets.NAMES.index(name)].split(" / ")
            panels[name][system] = [(float(time.replace(",", "")), float(p5))]
    plots.draw("accuracy-against-time", panels, "CPU µs per event", "P@5, %")


def learning_curves(name: str) -> plots.Series:
    data = datasets.load(name)
    stops = [int(share * len(data.train)) for share in CURVE]
    curves = {}
    for preset in PRESETS[:2]:
        model, curves[preset] = ours.make(preset), []
        for start, stop in zip([0, *stops], stops, strict=False):
            ours.train(model, data.train[start:stop])
            curves[preset].append((stop, ours.examine(model, data).accuracy.p1))
    with tempfile.TemporaryDirectory() as folder:
        vectors = Vectors(data, Path(folder))
        curves["VW PLT"] = [(stop, peers.vw(vectors, stop).accuracy.p1) for stop in stops]
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", nargs="+", choices=SYSTEMS)
    parser.add_argument("--untimed", action="store_true")
    parser.add_argument("--curves", action="store_true")
    arguments = parser.parse_args()
    if not arguments.curves:
        for system in arguments.only or SYSTEMS:
            compare(system, timed=not arguments.untimed)
        draw_accuracy_against_time()
    if not arguments.only:
        curves = {name: learning_curves(name) for name in datasets.TIMED}
        plots.draw("learning-curves", curves, "events learned", "P@1 on the test events, %")


if __name__ == "__main__":
    main()
