"""streamxml beside Vowpal Wabbit, napkinXC, Omikuji and River, in one run."""

import tempfile
from pathlib import Path

from benchmarks import datasets, ours, peers, plots
from benchmarks.peers import Result, Vectors
from benchmarks.report import publish

PRESETS = ("fast", "ensemble", "accurate")
VW = "VW PLT"
CURVE = (1 / 64, 1 / 16, 1 / 4, 1)
"""Shares of the training events at which learning curves are measured."""


def other_peer(name: str, peer: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return peers.PEERS[peer](Vectors(datasets.load(name), Path(folder)))


def learning_curves(vectors: Vectors, vw: Result) -> plots.Series:
    data = vectors.data
    stops = [int(share * len(data.train)) for share in CURVE]
    curves = {}
    for preset in PRESETS[:2]:
        model, curves[preset] = ours.make(preset), []
        for start, stop in zip([0, *stops], stops, strict=False):
            ours.train(model, data.train[start:stop])
            curves[preset].append((stop, ours.examine(model, data).accuracy.p1))
    results = [*(peers.vw(vectors, stop) for stop in stops[:-1]), vw]
    return curves | {VW: [(n, r.accuracy.p1) for n, r in zip(stops, results, strict=True)]}


def main() -> None:
    results: dict[str, dict[str, Result]] = {name: {} for name in datasets.NAMES}
    curves, errors = {}, {}
    for name, row in results.items():
        data = datasets.load(name)
        with tempfile.TemporaryDirectory() as folder:
            vectors = Vectors(data, Path(folder))
            vw = peers.vw(vectors)
            for preset in PRESETS:
                outcome = ours.holdout(data, preset)
                errors[name, preset] = outcome.calibration_error
                row[preset] = Result(outcome.accuracy, outcome.microseconds)
            row[VW] = vw
            print(name, row, flush=True)
            if name in datasets.TIMED:
                curves[name] = learning_curves(vectors, vw)
    cases = [(name, peer) for name in reversed(results) for peer in peers.PEERS if peer != VW]
    for (name, peer), result in zip(cases, ours.on_two_cores(other_peer, cases), strict=True):
        results[name][peer] = result
    report(results, errors)
    plots.draw("learning-curves", curves, "events learned", "P@1 on the test events, %")


def report(results: dict[str, dict[str, Result]], errors: dict[tuple[str, str], float]) -> None:
    systems = [*PRESETS, *peers.PEERS]
    scored = [system for system in systems if system != "River"]
    timed = {name: results[name] for name in datasets.TIMED}
    publish(
        "accuracy",
        ["Set", *scored],
        ([name, *(row[system].accuracy for system in scored)] for name, row in results.items()),
    )
    publish(
        "training-time",
        ["Set", *systems],
        ([name, *(f"{row[s].microseconds:,.0f}" for s in systems)] for name, row in timed.items()),
    )
    publish(
        "calibration",
        ["Set", *PRESETS],
        ([name, *(f"{errors[name, preset]:.3f}" for preset in PRESETS)] for name in results),
    )
    panels = {
        name: {system: [(row[system].microseconds, row[system].accuracy.p5)] for system in scored}
        for name, row in timed.items()
    }
    plots.draw("accuracy-against-time", panels, "CPU µs per event", "P@5, %")


if __name__ == "__main__":
    main()
