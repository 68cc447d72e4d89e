"""Vectors and encoders, through each part of the API and through `evaluate`."""

import json
import pickle

import numpy as np
import polars as pl
import pytest

from streamxml import Classifier, InputError
from streamxml.api import river, sklearn
from tests.cli.commands import streamxml, write_events

pytestmark = pytest.mark.slow

MEMORY = "64MiB"
TEXTS, LABELS = ["my puppy barks", "the invoice is overdue"], ["pets", "billing"]
QUESTIONS = ["a kitten", "unpaid receipt"]
"""They share no word with the texts or the labels."""

_random = np.random.default_rng(0)
CLASSES = _random.integers(4, size=200)
VECTORS = _random.normal(size=(4, 16))[CLASSES] + _random.normal(0, 0.3, (200, 16))


def test_a_frames_vectors_are_learned_and_still_read_after_a_load(tmp_path):
    frame = pl.DataFrame({"vector": VECTORS, "labels": CLASSES})
    classifier = Classifier(vectors=True, memory=MEMORY)
    classifier.learn_many(frame[:150])
    classifier.save(tmp_path)
    classifier = Classifier.load(tmp_path)
    assert classifier.predict_many(frame[150:])["label"].cast(int).to_list() == list(CLASSES[150:])
    assert classifier.predict("no vector")


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ([1.0] * 3, "3 numbers"),
        ([np.inf] * 16, "finite|numbers"),
        ([np.nan] * 16, "finite|numbers"),
    ],
)
def test_a_bad_vector_is_refused_after_the_events_before_it(vector, message):
    classifier = Classifier(vectors=True, memory=MEMORY)
    good, bad = ({"vector": x, "labels": ["a"]} for x in (VECTORS[0], np.array(vector)))
    for events in [good, bad], [bad]:
        with pytest.raises(InputError, match=message):
            classifier.learn_many(events)
    classifier.learn(good)
    assert classifier.learned == 2


def test_scikit_learn_takes_rows_as_vectors():
    model = sklearn.TopKClassifier(vectors=True, memory=MEMORY).fit(VECTORS[:150], CLASSES[:150])
    assert model.score(VECTORS[150:], CLASSES[150:]) == 1
    assert model.predict(np.zeros((1, 16))).shape == (1,)


def test_evaluate_learns_from_a_vector_field(tmp_path):
    rows = [
        {"e": x, "labels": [y]} for x, y in zip(VECTORS.tolist(), CLASSES.tolist(), strict=True)
    ]
    file = write_events(tmp_path / "rows", rows)
    result = json.loads(streamxml("evaluate", file, "--vector-field", "e", "--json").stdout)
    assert result["metrics"]["P@1"] > 0.9 and result["warnings"] == []


def test_an_encoder_knows_words_that_were_never_learned():
    own = Classifier(encoder="minilm", memory=MEMORY)
    online = river.TopKClassifier(encoder="minilm", memory=MEMORY)
    for text, label in zip(TEXTS, LABELS, strict=True):
        own.learn({"text": text, "labels": [label]})
        online.learn_one(text, [label])
    fitted = sklearn.TopKClassifier(encoder="minilm", memory=MEMORY).fit(TEXTS, LABELS)
    online, fitted = pickle.loads(pickle.dumps([online, fitted]))
    assert [ranking[0].label for ranking in own.predict_many(QUESTIONS)] == LABELS
    assert [next(iter(online.predict_one(text))) for text in QUESTIONS] == LABELS
    assert list(fitted.predict(QUESTIONS)) == LABELS
