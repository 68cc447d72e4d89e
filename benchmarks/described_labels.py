"""How well labels are predicted from a description alone, with all their examples withheld.

The data set has no descriptions, so each label's is just the words of its name.
"""

import random
from collections import Counter
from collections.abc import Sequence

from benchmarks import datasets
from benchmarks.report import publish
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch

WITHHELD = 50
MIN_TEST_EXAMPLES = 3


def choose(data: datasets.DataSet) -> list[str]:
    counts = Counter(label for event in data.test for label in event.labels or ())
    eligible = sorted(label for label, count in counts.items() if count >= MIN_TEST_EXAMPLES)
    return random.Random(0).sample(eligible, WITHHELD)


def measure(engine: Engine, data: datasets.DataSet, chosen: Sequence[str]) -> tuple[float, float]:
    """Return recall@5 over the chosen labels' occurrences, and P@1 over all, in percent."""
    rankings = [
        [x.label for x in top] for top in engine.predict(EventBatch.of(data.questions)).labels()
    ]
    found = [
        label in ranking
        for event, ranking in zip(data.test, rankings, strict=True)
        for label in event.labels or ()
        if label in chosen
    ]
    return 100 * sum(found) / len(found), data.score(rankings).p1


def results() -> dict[str, tuple[float, float]]:
    data = datasets.load("se-cooking")
    chosen = choose(data)
    engine, informed = Engine(EngineSettings()), Engine(EngineSettings())
    engine.process(EventBatch.of(e for e in data.train if set(chosen).isdisjoint(e.labels or ())))
    figures = {"Withheld": measure(engine, data, chosen)}
    engine.apply([LabelCommand("describe", y, text=y.replace("-", " ")) for y in chosen])
    figures["Withheld, then described"] = measure(engine, data, chosen)
    informed.process(EventBatch.of(data.train))
    figures["Learned from their examples"] = measure(informed, data, chosen)
    return figures


def main() -> None:
    publish(
        "described-labels",
        [f"The {WITHHELD} labels are", "Their recall@5", "P@1 over all labels"],
        [(name, f"{recall:.1f}", f"{p1:.1f}") for name, (recall, p1) in results().items()],
    )


if __name__ == "__main__":
    main()
