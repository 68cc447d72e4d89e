"""The real data sets, and how a ranking of their test events is scored."""

import functools
import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamxml.events.event import Event
from streamxml.files.reading import read_file

_BESIDE = Path(__file__).resolve().parents[2] / "shared" / "data"
DATA = Path(os.environ.get("STREAMXML_TEST_DATA", _BESIDE))
NAMES = (
    "bibtex",
    "delicious",
    "clinc150",
    "se-cooking",
    "se-physics",
    "gutenberg-subjects",
    "debian-depends",
)
TIMED = NAMES[-3:]
"""The sets that are large enough to time."""
K = 5
MOST_HELD_OUT = 6000

Rankings = Sequence[Sequence[str]]


class Accuracy(NamedTuple):
    """In percent."""

    p1: float
    p5: float
    psp5: float

    def __str__(self) -> str:
        return " / ".join(f"{figure:.1f}" for figure in self)


class DataSet(NamedTuple):
    name: str
    train: list[Event]
    test: list[Event]

    @property
    def questions(self) -> list[Event]:
        return [Event(id=e.id, text=e.text, features=e.features) for e in self.test]

    @property
    def validation(self) -> "DataSet":
        """The set to choose settings on: the last fifth of `train` stands in for `test`."""
        cut = len(self.train) - min(len(self.train) // 5, MOST_HELD_OUT)
        return self._replace(train=self.train[:cut], test=self.train[cut:])

    def score(self, rankings: Rankings) -> Accuracy:
        """Score one ranking per test event, with propensities from the training events."""
        counts = Counter(label for event in self.train for label in set(event.labels or ()))
        spread = (math.log(len(self.train)) - 1) * 2.5**0.55
        first = found = 0
        gained = possible = 0.0
        for event, ranking in zip(self.test, rankings, strict=True):
            weights = {y: 1 + spread / (counts[y] + 1.5) ** 0.55 for y in event.labels or ()}
            hits = [weights[label] for label in ranking[:K] if label in weights]
            first += any(label in weights for label in ranking[:1])
            found += len(hits)
            gained += sum(hits)
            possible += sum(sorted(weights.values())[-K:])
        events = len(self.test)
        return Accuracy(100 * first / events, 100 * found / K / events, 100 * gained / possible)

    def calibration_error(self, scored: Sequence[Sequence[tuple[str, float]]]) -> float:
        """Return the expected gap between a score and its hit rate, over ten equal bins."""
        gaps, count = [0.0] * 10, 0
        for event, ranking in zip(self.test, scored, strict=True):
            for label, score in ranking[:K]:
                gaps[min(int(10 * score), 9)] += score - (label in (event.labels or ()))
                count += 1
        return sum(map(abs, gaps)) / count


@functools.cache
def load(name: str) -> DataSet:
    def read(split: str) -> list[Event]:
        path = next((DATA / name).glob(f"{split}.*"), None)
        if path is None:
            raise SystemExit(f"{name} has no {split} file under {DATA}: set STREAMXML_TEST_DATA")
        return [event for batch in read_file(path) for event in batch]

    return DataSet(name, read("train"), read("test"))
