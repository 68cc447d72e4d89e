"""Compare settings of a model on the validation splits, without a look at the test events.

    python -m benchmarks.validate MODEL [VARIANT...] [--sets SET...]

A variant is one or more PART.OPTION=VALUE, with commas between. The model's defaults come first.
"""

import argparse
from statistics import fmean

from benchmarks import datasets, ours
from benchmarks.datasets import Accuracy
from benchmarks.report import publish
from streamxml.learners.registry import MODELS


def accuracy(data_set: str, model: str, variant: str) -> Accuracy:
    options = dict(option.split("=", 1) for option in variant.split(",") if option)
    return ours.holdout(datasets.load(data_set).validation, model, options=options).accuracy


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=datasets.NAMES)
    arguments = parser.parse_args()
    rows = []
    for variant in ("", *arguments.variants):
        cases = [(name, arguments.model, variant) for name in arguments.sets]
        results = ours.on_two_cores(accuracy, cases)
        mean = Accuracy(*map(fmean, zip(*results, strict=True)))
        rows.append([variant or "The defaults", *results, mean])
    publish("validation", ["Settings", *arguments.sets, "Mean"], rows)


if __name__ == "__main__":
    main()
