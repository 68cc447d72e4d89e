"""The peers that get more than single words: XR-Linear, a linear SVM and fastText."""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer, Normalizer
from sklearn.svm import LinearSVC

from benchmarks.datasets import DataSet, K
from benchmarks.peers import Result, Vectors, cpu_clock
from streamxml.events.event import Event

LONG_TEXT = 32
"""Words in the mean text, beyond which character n-grams are too many to pay."""
FASTTEXT_RATES = (0.1, 0.3, 1.0)
FASTTEXT_TRIAL = 5000
"""Training events on which its rate is chosen."""
FASTTEXT_THREADS = 11
"""Each initialises a tenth of the weights, so with fewer some hold garbage."""
FASTTEXT_FLAT = 1000
"""Up to this many labels it scores them all, and beyond that it uses its tree."""


def tf_idf(data: DataSet, shortest: int) -> tuple[Any, Any]:
    """Return the training and test matrices: words, their pairs, and characters up to five."""
    if data.train[0].text is None:
        reader = make_pipeline(DictVectorizer(), TfidfTransformer(sublinear_tf=True))
        train, test = ([e.features for e in part] for part in (data.train, data.test))
    else:
        train, test = ([e.text for e in part] for part in (data.train, data.test))
        kinds = [{"ngram_range": (1, 2)}]
        if np.mean([len(text.split()) for text in train]) <= LONG_TEXT:
            kinds.append({"analyzer": "char_wb", "ngram_range": (shortest, 5)})
        union = make_union(*(TfidfVectorizer(sublinear_tf=True, **kind) for kind in kinds))
        reader = make_pipeline(union, Normalizer())
    return _compact(reader.fit_transform(train)), _compact(reader.transform(test))


def _compact(matrix: Any) -> Any:
    return sparse.csr_matrix(matrix, dtype=np.float32).sorted_indices()


def xr_linear(vectors: Vectors) -> Result:
    python, folder = os.environ.get("PECOS_PYTHON"), vectors.folder
    if not python:
        raise SystemExit("set PECOS_PYTHON to a Python that has PECOS: see docs/benchmarks.md")
    train, test = tf_idf(vectors.data, shortest=3)
    binarizer = MultiLabelBinarizer(classes=range(len(vectors.names)), sparse_output=True)
    labels = _compact(binarizer.fit_transform(vectors.labels))
    for name, matrix in {"train": train, "labels": labels, "test": test}.items():
        sparse.save_npz(folder / f"{name}.npz", matrix, compressed=False)
    script = Path(__file__).with_name("xr_linear.py")
    seconds = float(subprocess.check_output([python, "-I", script, folder, str(K)]))
    scores = sparse.load_npz(folder / "scores.npz")
    return vectors.result([row.indices[np.argsort(-row.data)].tolist() for row in scores], seconds)


def linear_svm(vectors: Vectors) -> Result | None:
    """Score a set with one label an event, and no other."""
    if any(len(labels) != 1 for labels in vectors.labels):
        return None
    train, test = tf_idf(vectors.data, shortest=2)
    with cpu_clock() as clock:
        model = LinearSVC(random_state=0).fit(train, np.ravel(vectors.labels))
    best = np.argsort(-model.decision_function(test))[:, :K]
    return vectors.result(model.classes_[best].tolist(), clock.seconds)


def _words(event: Event) -> str:
    return " ".join([*re.findall(r"\w+", (event.text or "").lower()), *(event.features or ())])


def _fasttext_at(vectors: Vectors, rate: float, loss: str) -> Result:
    import fasttext

    data, path = vectors.data, vectors.folder / "train.txt"
    with path.open("w", encoding="utf-8") as lines:
        for labels, event in zip(vectors.labels, data.train, strict=True):
            print(*(f"__label__{label}" for label in labels), _words(event), file=lines)
    epochs = 50 if loss == "hs" else 25 if len(data.train) < 30_000 else 10
    # The order of named features means nothing, so they make no pairs.
    pairs = {"wordNgrams": 2, "bucket": 500_000} if data.train[0].text else {}
    with cpu_clock() as clock:
        model = fasttext.train_supervised(
            str(path),
            lr=rate,
            epoch=epochs,
            dim=64,
            loss=loss,
            verbose=0,
            thread=FASTTEXT_THREADS,
            **pairs,
        )
    found, _ = model.predict([_words(event) for event in data.test], k=K)
    rankings = [[int(name.removeprefix("__label__")) for name in names] for names in found]
    return vectors.result(rankings, clock.seconds)


def fast_text(vectors: Vectors) -> Result:
    """Train at the rate that is best on a validation split of the first training events."""
    loss = "ova" if any(len(labels) > 1 for labels in vectors.labels) else "softmax"
    if len(vectors.names) > FASTTEXT_FLAT:
        loss = "hs"
    first = vectors.data._replace(train=vectors.data.train[:FASTTEXT_TRIAL])
    trial, accuracies = Vectors(first.validation, vectors.folder), {}
    for rate in FASTTEXT_RATES:
        try:
            accuracies[rate] = _fasttext_at(trial, rate, loss).accuracy
        except RuntimeError:  # It diverged.
            break
    return _fasttext_at(vectors, max(accuracies, key=accuracies.__getitem__), loss)


PEERS: dict[str, Callable[[Vectors], Result | None]] = {
    "XR-Linear": xr_linear,
    "fastText": fast_text,
    "Linear SVM": linear_svm,
}
