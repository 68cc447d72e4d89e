"""A target precision, the review queue and hierarchies, on real labels.

python -m benchmarks.decisions [target] [audit] [review] [hierarchy]
"""

import json
import lzma
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import mean
from typing import Any

from msgspec.structs import replace

from benchmarks import datasets
from benchmarks.report import publish
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import PredictionBatch
from streamxml.labels.hierarchy import ancestors

ASKED = 50
"""Labels come after this many items."""
BUDGET = 0.2
SEPARATOR = " > "

Chooser = Callable[[PredictionBatch], Sequence[int]]


def everything(answers: PredictionBatch) -> Sequence[int]:
    return answers.rows


def reviewed(answers: PredictionBatch) -> Sequence[int]:
    return [row for row, _ in answers.reviews]


def stream(engine: Engine, events: Sequence[Event], choose: Chooser) -> Iterator[list[str]]:
    """Send items and then the labels of the chosen ones. Yield what was published for each."""
    for start in range(0, len(events), ASKED):
        part = events[start : start + ASKED]
        answers = engine.process(EventBatch.of(replace(event, labels=None) for event in part))
        labels = [Event(part[row].id, labels=part[row].labels) for row in choose(answers)]
        engine.process(EventBatch.of(labels))
        yield from ([x.label for x in ranking] for ranking in answers.labels())


def second_half(
    events: Sequence[Event], choose: Chooser, **settings: Any
) -> tuple[Engine, float, float, float]:
    """Return the engine, and the second half's precision, mean estimate of that, and coverage."""
    engine, half = Engine(EngineSettings(**settings)), len(events) // 2
    list(stream(engine, events[:half], choose))
    published, estimates = [], []
    for start in range(half, len(events), 500):
        estimates.append(engine.report().estimated_precision)
        published += stream(engine, events[start : start + 500], choose)
    right = [
        any(label in (true, *ancestors(true, SEPARATOR)) for true in event.labels or ())
        for event, labels in zip(events[half:], published, strict=True)
        for label in labels
    ]
    return engine, mean(right), mean(filter(None, estimates)), mean(map(bool, published))


def percent(*shares: float | None) -> list[str]:
    return ["" if share is None else f"{100 * share:.1f}" for share in shares]


def target() -> None:
    cases = [("clinc150", 1, 0.95), ("se-cooking", 5, 0.8)]
    rows = []
    for name, k, wanted in cases:
        _, *figures = second_half(datasets.load(name).train, everything, top_k=k, precision=wanted)
        rows.append([name, k, *percent(wanted, *figures)])
    publish(
        "decisions-target",
        ["Set", "`--top-k`", "Target", "Precision", "Mean estimate", "Answered"],
        rows,
    )


def audit() -> None:
    events, rows = datasets.load("clinc150").train, []
    for wanted in 0.9, 0.95:
        options = {"top_k": 1, "precision": wanted, "review_budget": BUDGET, "audit": 0.05}
        engine, *figures = second_half(events, reviewed, **options)
        rows.append(percent(wanted, *figures, engine.learned / len(events)))
    header = ["Target", "True precision", "Mean estimate", "Answered", "Labelled"]
    publish("decisions-audit", header, rows)


def review() -> None:
    rows = []
    for name in "clinc150", "se-cooking":
        data, draw = datasets.load(name), random.Random(0).random
        ways: dict[str, Chooser] = {
            "Reviews": reviewed,
            "A random fifth": lambda answers, draw=draw: [
                r for r in answers.rows if draw() < BUDGET
            ],
        }
        for way, choose in ways.items():
            engine, curve = Engine(EngineSettings(review_budget=BUDGET)), []
            for start, stop in pairwise(len(data.train) * n // 5 for n in range(6)):
                list(stream(engine, data.train[start:stop], choose))
                best = engine.predict(EventBatch.of(data.test), k=1).labels()
                pairs = zip(best, data.test, strict=True)
                curve.append(sum(x[0].label in (e.labels or ()) for x, e in pairs) / len(best))
            rows.append([name, way, f"{engine.learned:,}", *percent(*curve)])
    header = ["Set", "Labelled", "Labels", *(f"{20 * n}%" for n in range(1, 6))]
    publish("decisions-review", header, rows)


def hierarchy() -> None:
    folder = datasets.DATA / "clinc150"
    domains = json.loads((folder / "domains.json").read_text())
    path = {y: f"{domain}{SEPARATOR}{y}" for domain, labels in domains.items() for y in labels}
    train = datasets.load("clinc150").train
    events = [replace(event, labels=[path[y] for y in event.labels or ()]) for event in train]
    lines = lzma.decompress((folder / "out-of-scope.jsonl.xz").read_bytes()).splitlines()
    strangers = EventBatch.of(Event(text=json.loads(line)["text"]) for line in lines)
    rows = []
    for separator in None, SEPARATOR:
        options = {"top_k": 1, "precision": 0.98, "hierarchy": separator}
        engine, *figures = second_half(events, everything, **options)
        unanswered = engine.predict(strangers).labels().count([])
        rows.append(["Yes" if separator else "No", *percent(*figures), unanswered])
    header = ["`--hierarchy`", "Precision", "Mean estimate", "Answered", "Out of scope, unanswered"]
    publish("decisions-hierarchy", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (target, audit, review, hierarchy)}
    for name in sys.argv[1:] or parts:
        parts[name]()
