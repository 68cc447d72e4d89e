"""Every model on every set, and what each source adds to the default."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from benchmarks import datasets, ours
from benchmarks.ours import Outcome
from benchmarks.report import publish
from streamxml.learners.registry import LEARNERS, MODELS

_ABLATED = ("delicious", "clinc150", "se-cooking", "gutenberg-subjects")
_LEAN: dict[str, dict[str, Any]] = {
    "recall-tree": {"scorers": False, "proposals": 8},
    "compressed": {"proposals": 0, "length": 64, "plain": True},
    "label-selection": {"proposals": 0, "landmarks": 64},
    "forest": {"trees": 4},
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


def models() -> None:
    cases = [(each, name) for name in MODELS for each in datasets.NAMES]
    outcomes = iter(ours.on_two_cores(outcome, cases))
    results = {f"`{name}`": [next(outcomes) for _ in datasets.NAMES] for name in MODELS}
    order = sorted(results, key=lambda name: -mean_accuracy(results[name])[1])
    publish(
        "models-accuracy",
        ["Model", *datasets.NAMES, "Mean P@1 / P@5 / PSP@5"],
        (
            [
                name,
                *(f"{o.accuracy.p1:.1f}" for o in results[name]),
                " / ".join(f"{figure:.2f}" for figure in mean_accuracy(results[name])),
            ]
            for name in order
        ),
    )
    timed = len(datasets.TIMED)
    publish(
        "models-cost",
        ["Model", *datasets.TIMED],
        (
            [
                name,
                *(
                    f"{o.microseconds:.0f} µs, {o.mebibytes:.0f} MiB"
                    for o in results[name][-timed:]
                ),
            ]
            for name in order
        ),
    )


def sources() -> None:
    default = MODELS["ensemble"].sources
    variants: dict[str, dict[str, Any]] = {"The default": {}}
    for source in LEARNERS:
        if source in default and source != "sparse-index":
            kept = tuple(other for other in default if other != source)
            variants[f"Without `{source}`"] = {"sources": kept}
        elif source not in default and source in MODELS:
            options = {f"{source}.{key}": value for key, value in _LEAN.get(source, {}).items()}
            variants[f"With `{source}`"] = {"sources": (*default, source), "options": options}
    by_set = [side_by_side(name, variants.values()) for name in _ABLATED]
    results = {title: [outcomes[n] for outcomes in by_set] for n, title in enumerate(variants)}
    usual = results["The default"]

    def row(title: str, outcomes: list[Outcome]) -> list[str]:
        gains = (a - b for a, b in zip(mean_accuracy(outcomes), mean_accuracy(usual), strict=True))
        time = fmean(a.microseconds / b.microseconds for a, b in zip(outcomes, usual, strict=True))
        return [title, *(f"{gain:+.2f}" for gain in gains), f"{time:.2f}×"]

    rows = [row(title, outcomes) for title, outcomes in results.items() if outcomes is not usual]
    publish("sources", ["Ensemble", "P@1", "P@5", "PSP@5", "Time"], rows)


def main() -> None:
    models()
    sources()


if __name__ == "__main__":
    main()
