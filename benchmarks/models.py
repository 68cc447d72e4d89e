"""Every model on every set, and what each source adds to the default.

python -m benchmarks.models [accuracy] [cost] [sources] [--only MODEL...]
"""

import argparse
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from benchmarks import datasets, ours
from benchmarks.ours import Outcome
from benchmarks.report import publish, published
from streamxml.learners.registry import LEARNERS, MODELS

_ABLATED = ("delicious", "clinc150", "se-cooking", "gutenberg-subjects")
_LEAN: dict[str, dict[str, Any]] = {
    "recall-tree": {"scorers": False, "proposals": 8},
    "compressed": {"proposals": 0, "length": 64, "plain": True},
    "label-selection": {"proposals": 0, "landmarks": 64},
    "forest": {"trees": 4},
    "boosting": {"trees": 8, "regrowth": 4},
}
"""The cheapest useful form of a learner as a source."""


def outcome(data_set: str, name: str) -> Outcome:
    return ours.holdout(datasets.load(data_set), name)


def side_by_side(data_set: str, variants: Iterable[dict[str, Any]]) -> list[Outcome]:
    data, ensembles = datasets.load(data_set), [ours.make(**settings) for settings in variants]
    times = ours.train_in_turns([(model, data.train) for model in ensembles])
    return [ours.examine(model, data, time) for model, time in zip(ensembles, times, strict=True)]


def mean_accuracy(outcomes: list[Outcome]) -> list[float]:
    return [fmean(column) for column in zip(*(o.accuracy for o in outcomes), strict=True)]


def measure(models: list[str], data_sets: Sequence[str]) -> dict[str, list[Outcome]]:
    cases = [(each, name) for name in models for each in data_sets]
    outcomes = iter(ours.on_two_cores(outcome, cases))
    return {f"`{name}`": [next(outcomes) for _ in data_sets] for name in models}


def accuracy(models: list[str]) -> None:
    rows = published("models-accuracy")
    for name, outcomes in measure(models, datasets.NAMES).items():
        means = " / ".join(f"{figure:.2f}" for figure in mean_accuracy(outcomes))
        rows[name] = [*(f"{o.accuracy.p1:.1f}" for o in outcomes), means]
    by_p5 = sorted(rows, key=lambda name: -float(rows[name][-1].split(" / ")[1]))
    header = ["Model", *datasets.NAMES, "Mean P@1 / P@5 / PSP@5"]
    publish("models-accuracy", header, ([name, *rows[name]] for name in by_p5))


def cost(models: list[str]) -> None:
    rows = published("models-cost")
    for name, outcomes in measure(models, datasets.TIMED).items():
        rows[name] = [f"{o.microseconds:.0f} µs, {o.mebibytes:.0f} MiB" for o in outcomes]
    order = [name for name in published("models-accuracy") if name in rows]
    publish("models-cost", ["Model", *datasets.TIMED], ([name, *rows[name]] for name in order))


def sources(models: list[str]) -> None:
    default = MODELS["ensemble"].sources
    variants: dict[str, dict[str, Any]] = {"The default": {}}
    for source in LEARNERS:
        if source in default and source != "sparse-index":
            kept = tuple(other for other in default if other != source)
            variants[f"Without `{source}`"] = {"sources": kept}
        elif source not in default and source in models:
            options = {f"{source}.{key}": value for key, value in _LEAN.get(source, {}).items()}
            variants[f"With `{source}`"] = {"sources": (*default, source), "options": options}
    by_set = [side_by_side(name, variants.values()) for name in _ABLATED]
    results = {title: [outcomes[n] for outcomes in by_set] for n, title in enumerate(variants)}
    usual = results["The default"]

    def row(outcomes: list[Outcome]) -> list[str]:
        gains = (a - b for a, b in zip(mean_accuracy(outcomes), mean_accuracy(usual), strict=True))
        time = fmean(a.microseconds / b.microseconds for a, b in zip(outcomes, usual, strict=True))
        return [*(f"{gain:+.2f}" for gain in gains), f"{time:.2f}×"]

    rows = published("sources")
    rows |= {title: row(outcomes) for title, outcomes in results.items() if outcomes is not usual}
    header = ["Ensemble", "P@1", "P@5", "PSP@5", "Time"]
    publish("sources", header, ([title, *cells] for title, cells in rows.items()))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, cost, sources)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    for name in arguments.parts:
        parts[name](arguments.only)


if __name__ == "__main__":
    main()
