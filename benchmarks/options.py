"""What the options for missing labels, tail labels, sorted imports, pruning and decoders trade."""

import random
from collections import Counter
from typing import Any

from msgspec.structs import replace

from benchmarks import datasets, ours
from benchmarks.datasets import DataSet
from benchmarks.report import publish
from benchmarks.tree_statistics import statistics

HIDDEN_SHARE = 0.5
ACCURACY = "P@1 / P@5 / PSP@5"


def with_hidden_labels(data: DataSet, partial: bool = False) -> DataSet:
    """Hide half of the training labels, rarer ones more often, as the propensity model has it."""
    counts = Counter(label for event in data.train for label in event.labels)
    low, high = 0.0, 1e6
    while high - low > 1e-3:
        odds = (low + high) / 2
        kept = {label: 1 / (1 + odds * (count + 1.5) ** -0.55) for label, count in counts.items()}
        share = sum(kept[label] * count for label, count in counts.items()) / counts.total()
        low, high = (odds, high) if share > 1 - HIDDEN_SHARE else (low, odds)
    draw = random.Random(0)
    train = [
        replace(e, labels=[y for y in e.labels if draw.random() < kept[y]], partial=partial)
        for e in data.train
    ]
    return data._replace(train=train)


def missing_labels() -> None:
    whole = datasets.load("se-physics")
    hidden = with_hidden_labels(whole)
    variants: dict[str, tuple[DataSet, dict[str, Any]]] = {
        "No label hidden": (whole, {}),
        "Half hidden, no option": (hidden, {}),
        **{
            f"`--set training.{name}={value}`": (hidden, {"options": {f"training.{name}": value}})
            for name in ("propensity", "softness")
            for value in (0.5, 1)
        },
        **{f"`--tail {value}`": (hidden, {"tail": value}) for value in (0.5, 1)},
        "Every event marked `partial`": (with_hidden_labels(whole, partial=True), {}),
    }
    rows = [[title, ours.holdout(data, **how).accuracy] for title, (data, how) in variants.items()]
    publish("missing-labels", ["Training", ACCURACY], rows)


def tail_dial() -> None:
    rows = [
        [dial, *(ours.holdout(datasets.load(name), tail=dial).accuracy for name in datasets.TIMED)]
        for dial in (0, 0.5, 1)
    ]
    publish("tail", ["`--tail`", *datasets.TIMED], rows)


def sorted_import() -> None:
    rows = []
    for name in datasets.NAMES:
        data = datasets.load(name)
        in_order = data._replace(train=sorted(data.train, key=lambda event: event.labels[:1]))
        shuffled = data._replace(train=random.Random(0).sample(data.train, len(data.train)))
        outcomes = (
            ours.holdout(shuffled),
            ours.holdout(in_order),
            ours.holdout(in_order, options={"replay.sorted_rate": 0}),
        )
        rows.append([name, *(f"{outcome.accuracy.p1:.1f}" for outcome in outcomes)])
    publish("sorted", ["Set", "Shuffled", "Sorted", "Sorted, without rehearsal"], rows)


def pruning() -> None:
    cells: dict[tuple[float, float | None], list[str]] = {}
    for name in ("se-physics", "debian-depends"):
        data = datasets.load(name)
        for l1 in (0, 0.005):
            model = ours.make(options={"sparse-index.l1": l1})
            ours.train(model, data.train)
            for threshold in (None, 0.1, 0.3, 1):
                if threshold is not None:
                    model.prune(threshold)
                outcome = ours.examine(model, data)
                cell = f"{outcome.accuracy}, {outcome.mebibytes:.0f} MiB"
                cells.setdefault((l1, threshold), []).append(cell)
    rows = ([l1, threshold or "not exported", *row] for (l1, threshold), row in cells.items())
    publish("pruning", ["`sparse-index.l1`", "`--prune`", "se-physics", "debian-depends"], rows)


def decoders() -> None:
    names = ("bibtex", "delicious", "se-cooking")
    rows = []
    for decoder in ("correlation", "omp", "cosamp", "foba", "lasso"):
        options = {"compressed.decoder": decoder}
        outcomes = [ours.holdout(datasets.load(n), "compressed", options=options) for n in names]
        rows.append([f"`{decoder}`", *(f"{o.accuracy}, {o.microseconds:.0f} µs" for o in outcomes)])
    publish("decoders", ["Decoder", *names], rows)


def tree_shape() -> None:
    rows = []
    for name in ("clinc150", *datasets.TIMED):
        model = ours.make("recall-tree")
        ours.train(model, datasets.load(name).train)
        shape = statistics(model.arrays())
        rows.append([name, f"{shape.recall:.0%}", f"{shape.depth:.1f}"])
    publish("recall-tree", ["Set", "Candidates' recall", "Mean depth"], rows)


def main() -> None:
    decoders()
    tree_shape()
    missing_labels()
    tail_dial()
    sorted_import()
    pruning()


if __name__ == "__main__":
    main()
