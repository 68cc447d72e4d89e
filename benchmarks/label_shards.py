"""Four label shards, merged, against the whole model: accuracy, memory and time.

Exits 1 if P@1 falls by over a point, or if a shard needs over 65% of the whole model's memory.
"""

import sys
import time
from typing import NamedTuple

from benchmarks import datasets
from benchmarks.report import publish
from streamxml.engine.engine import Engine
from streamxml.engine.merged import MergedEngine
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.labels.shard import LabelShard

SETS = ("gutenberg-subjects", "debian-depends")
SHARDS = 4
BATCH = 1000
MOST_P1_LOST = 1.0
MOST_MEMORY_SHARE = 0.65


class Cost(NamedTuple):
    labels: int
    memory: int
    """Bytes of the model, held items and metrics: all that counts against --memory."""
    learning_seconds: float


def batches(events: list[Event]) -> list[EventBatch]:
    return [EventBatch.of(events[at : at + BATCH]) for at in range(0, len(events), BATCH)]


def learn(engines: list[Engine], events: list[Event]) -> list[Cost]:
    """The engines take turns on each batch, so that a slow moment falls on all alike."""
    seconds = [0.0] * len(engines)
    for batch in batches(events):
        for number, engine in enumerate(engines):
            start = time.process_time()
            engine.process(batch)
            seconds[number] += time.process_time() - start
    reports = (engine.report() for engine in engines)
    return [
        Cost(report.published.labels, sum(report.memory.values()), spent)
        for report, spent in zip(reports, seconds, strict=True)
    ]


def predict(
    engines: list[Engine | MergedEngine], data: datasets.DataSet
) -> list[tuple[datasets.Accuracy, float]]:
    """Return each engine's accuracy on the test events, and its seconds."""
    rankings: list[list[list[str]]] = [[] for _ in engines]
    seconds = [0.0] * len(engines)
    for batch in batches(data.questions):
        for number, engine in enumerate(engines):
            start = time.process_time()
            predictions = engine.predict(batch)
            seconds[number] += time.process_time() - start
            rankings[number] += ([x.label for x in top] for top in predictions.labels())
    return list(zip(map(data.score, rankings), seconds, strict=True))


def compare(data: datasets.DataSet) -> tuple[list[tuple[str, ...]], bool]:
    """Return the table's rows, and whether the shards are within the limits."""
    whole = Engine(EngineSettings())
    shards = [Engine(EngineSettings(label_shard=LabelShard(i, SHARDS))) for i in range(SHARDS)]
    cost, *costs = learn([whole, *shards], data.train)
    most = Cost(*map(max, zip(*costs, strict=True)))
    (accuracy, seconds), (merged, merged_seconds) = predict([whole, MergedEngine(shards)], data)

    def row(name: str, accuracy: datasets.Accuracy, own: Cost, seconds: float) -> tuple[str, ...]:
        return (
            *(data.name, name, str(accuracy), f"{own.labels:,}"),
            f"{own.memory / MIB:.0f} ({own.memory / cost.memory:.0%})",
            f"{1e6 * own.learning_seconds / len(data.train):.0f}",
            f"{1e6 * seconds / len(data.test):.0f}",
        )

    rows = [row("Whole", accuracy, cost, seconds), row("Four shards", merged, most, merged_seconds)]
    is_accurate = accuracy.p1 - merged.p1 <= MOST_P1_LOST
    return rows, is_accurate and most.memory <= MOST_MEMORY_SHARE * cost.memory


def main() -> None:
    warm = Engine(EngineSettings())
    warm.process(EventBatch.of([Event(text="loads the kernels", labels=["first"])]))
    results = [compare(datasets.load(name)) for name in SETS]
    publish(
        "label-shards",
        ["Data", "Model", "P@1 / P@5 / PSP@5", "Labels", "MiB", "Learning, µs", "Predicting, µs"],
        [row for rows, _ in results for row in rows],
    )
    if not all(holds for _, holds in results):
        sys.exit("the shards are outside their limits")


if __name__ == "__main__":
    main()
