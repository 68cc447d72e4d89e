"""The peers that get the same ready-made unigram TF-IDF vectors."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.datasets import Accuracy, DataSet, K
from streamxml.events.event import Event

Vector = list[tuple[int, float]]

VW_RATES = (0.5, 2, 8)
RIVER_SECONDS = 10


class Result(NamedTuple):
    accuracy: Accuracy | None
    microseconds: float
    """CPU time per training event."""


class Clock:
    seconds = 0.0


@contextmanager
def cpu_clock() -> Iterator[Clock]:
    clock, start = Clock(), time.process_time()
    yield clock
    clock.seconds = time.process_time() - start


class Vectors:
    """A data set as unit-length unigram TF-IDF vectors and numbered labels, in a folder."""

    def __init__(self, data: DataSet, folder: Path) -> None:
        self.data, self.folder = data, folder
        self.names = list(dict.fromkeys(y for event in data.train for y in event.labels or ()))
        number = {name: i for i, name in enumerate(self.names)}
        self.labels = [sorted({number[y] for y in event.labels or ()}) for event in data.train]
        terms = [_terms(event) for event in data.train]
        frequency = Counter(term for counts in terms for term in counts)
        self._idf = {
            term: (i, math.log((1 + len(terms)) / (1 + count)) + 1)
            for i, (term, count) in enumerate(frequency.items())
        }
        self.train = [self._vector(counts) for counts in terms]
        self.test = [self._vector(_terms(event)) for event in data.test]

    def _vector(self, counts: dict[str, float]) -> Vector:
        known = [(self._idf[term], count) for term, count in counts.items() if term in self._idf]
        pairs = sorted((i, idf * count) for (i, idf), count in known)
        length = math.hypot(*(value for _, value in pairs))
        return [(i, value / length) for i, value in pairs]

    def write(self, separator: str, header: bool = False, events: int | None = None) -> str:
        """Write the training events, with this between the labels and the features."""
        rows = [
            f"{','.join(map(str, labels))}{separator}{_spell(vector)}\n"
            for labels, vector in zip(self.labels[:events], self.train, strict=False)
            if labels and vector
        ]
        first = f"{len(rows)} {len(self._idf)} {len(self.names)}\n" if header else ""
        path = self.folder / f"train-{events}"
        path.write_text(first + "".join(rows))
        return str(path)

    def result(self, rankings: list[list[int]], seconds: float) -> Result:
        # VW can predict a leaf of its tree that has no label.
        names = dict(enumerate(self.names))
        named = [[names.get(label, "") for label in ranking] for ranking in rankings]
        return Result(self.data.score(named), 1e6 * seconds / len(self.train))


def _terms(event: Event) -> dict[str, float]:
    return {**Counter(re.findall(r"\w+", (event.text or "").lower())), **(event.features or {})}


def _spell(vector: Vector) -> str:
    return " ".join(f"{i}:{value:.4g}" for i, value in vector)


def _train_vw(vectors: Vectors, path: str, rate: float) -> tuple[Any, float]:
    from vowpalwabbit import Workspace

    arguments = f"--plt {len(vectors.names)} --kary_tree 16 -b 26 --top_k {K} -l {rate}"
    with cpu_clock() as clock:
        workspace = Workspace(f"{arguments} --loss_function logistic --quiet -d {path}")
    return workspace, clock.seconds


def _timed_vw(vectors: Vectors, rate: float, events: int | None) -> tuple[Any, float]:
    """Predict and learn in one pass. The time of a run on one event is taken off, as start-up."""
    idle, start_up = _train_vw(vectors, vectors.write(" | ", events=1), rate)
    idle.finish()
    workspace, seconds = _train_vw(vectors, vectors.write(" | ", events=events), rate)
    return workspace, seconds - start_up


def vw_microseconds(vectors: Vectors) -> float:
    workspace, seconds = _timed_vw(vectors, VW_RATES[1], None)
    workspace.finish()
    return 1e6 * seconds / len(vectors.train)


def _vw_at(vectors: Vectors, rate: float, events: int | None) -> Result:
    workspace, seconds = _timed_vw(vectors, rate, events)
    rankings = [workspace.predict(f"| {_spell(vector)}") for vector in vectors.test]
    workspace.finish()
    return vectors.result(rankings, seconds)


def vw(vectors: Vectors, events: int | None = None) -> Result:
    """Return the best accuracy and, to be safe, the best time among a few learning rates."""
    results = [_vw_at(vectors, rate, events) for rate in VW_RATES]
    accuracy = max(result.accuracy for result in results if result.accuracy)
    return Result(accuracy, min(result.microseconds for result in results))


def _napkin(vectors: Vectors, **options: Any) -> Result:
    from napkinxc.models import Model

    path = vectors.write(" ", header=True)
    model = Model(output=str(vectors.folder / options["model"]), threads=1, seed=1, **options)
    with cpu_clock() as clock:
        model.fit_on_file(path)
    rankings = model.predict([vector or [(0, 0.0)] for vector in vectors.test], top_k=K)
    return vectors.result(rankings, clock.seconds)


def napkin_online(vectors: Vectors) -> Result:
    return _napkin(
        vectors, model="oplt", tree_type="onlineBestScore", optimizer="adagrad", epochs=1
    )


def napkin_batch(vectors: Vectors) -> Result:
    return _napkin(vectors, model="plt", liblinear_c=10, weights_threshold=0.1)


def omikuji(vectors: Vectors) -> Result:
    from omikuji import Model

    path = vectors.write(" ", header=True)
    with cpu_clock() as clock:
        model = Model.train_on_data(path, n_threads=1)
    rankings = [[label for label, _ in model.predict(vector, top_k=K)] for vector in vectors.test]
    return vectors.result(rankings, clock.seconds)


def river(vectors: Vectors) -> Result:
    """Time one logistic regression per label for a few seconds. A whole pass would take hours."""
    from river.linear_model import LogisticRegression
    from river.multioutput import PerOutputClassifier

    model, seen, events = PerOutputClassifier(LogisticRegression()), {}, 0
    start = time.process_time()
    for vector, labels in zip(vectors.train, vectors.labels, strict=True):
        x, y = dict(vector), seen | dict.fromkeys(labels, True)
        model.predict_proba_one(x)
        model.learn_one(x, y)
        seen |= dict.fromkeys(labels, False)
        events += 1
        if time.process_time() - start > RIVER_SECONDS:
            break
    return Result(None, 1e6 * (time.process_time() - start) / events)


PEERS: dict[str, Callable[[Vectors], Result]] = {
    "VW PLT": vw,
    "napkinXC OPLT": napkin_online,
    "napkinXC PLT": napkin_batch,
    "Omikuji": omikuji,
    "River": river,
}
