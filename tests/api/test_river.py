import copy
import doctest
import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from river import (
    checks,
    compose,
    datasets,
    evaluate,
    feature_extraction,
    linear_model,
    metrics,
    multioutput,
    neighbors,
    utils,
)

from streamxml.api.river import (
    CompressedClassifier,
    PrecisionAtK,
    PSPrecisionAtK,
    TopKClassifier,
)
from streamxml.engine.engine import Engine
from streamxml.errors import InputError, SettingsError
from streamxml.learners.registry import MODELS
from tests.engine.helpers import TOPICS, feed, labelled, settings

MEMORY = 32 << 20
ROWS = 25


@functools.cache
def yeast():
    """The first rows and columns, which keeps the checks quick."""
    return [(dict(list(x.items())[:12]), y) for x, y in datasets.Yeast().take(10 * ROWS)]


def stream(count):
    return [({"text": e.text}, {t: t in e.labels for t in TOPICS}) for e in labelled(count)]


def check_offline(model, monkeypatch):
    """River's `check_estimator`, on the bundled Yeast set in place of one that it downloads."""
    monkeypatch.setattr(checks, "_yield_datasets", lambda _, scale=1: [yeast()[: ROWS * scale]])
    assert not model._unit_test_skips()
    assert "check_shuffle_features_no_impact" in [c.__name__ for c in checks.yield_checks(model)]
    checks.check_estimator(model)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_passes_rivers_checks(name, monkeypatch):
    check_offline(TopKClassifier(name, memory=MEMORY), monkeypatch)


def test_the_reduction_passes_rivers_checks(monkeypatch):
    check_offline(CompressedClassifier(linear_model.LinearRegression(), 32), monkeypatch)


def test_progressive_validation_agrees_with_the_engine():
    chosen, events = settings(), labelled(300)
    engine = Engine(chosen)
    feed(engine, events)
    ratios = engine.report().published.total.ratios
    precision, psp = PrecisionAtK(3), PSPrecisionAtK(3)
    model = TopKClassifier("sparse-index", memory=chosen.model_budget)
    for x, y in stream(300):
        ranking = model.predict_one(x)
        precision.update(y, ranking)
        psp.update(y, model.predict_proba_one(x))
        model.learn_one(x, y)
    assert precision.get() == pytest.approx(ratios["P@3"][0] / ratios["P@3"][1])
    assert psp.get() == pytest.approx(ratios["PSP@3"][0] / ratios["PSP@3"][1])


@pytest.mark.parametrize(
    "metric",
    [PrecisionAtK(), PSPrecisionAtK(), metrics.multioutput.MicroAverage(metrics.F1())],
    ids=lambda metric: type(metric).__name__,
)
def test_a_pipeline_is_scored_by_our_metrics_and_by_rivers(metric):
    words = feature_extraction.BagOfWords(on="text")
    pipeline = compose.Pipeline(words, TopKClassifier("sparse-index", memory=MEMORY))
    assert evaluate.progressive_val_score(stream(400), pipeline, metric).get() > 0.8


@pytest.mark.parametrize(
    "regressor",
    [
        linear_model.PARegressor(eps=0.0),
        neighbors.KNNRegressor(1, neighbors.LazySearch(window_size=40)),
        multioutput.PerOutputRegressor(linear_model.PARegressor(eps=0.0)),
    ],
    ids=str,
)
def test_the_reduction_learns_with_any_regressor(regressor):
    pipeline = feature_extraction.BagOfWords(on="text") | CompressedClassifier(regressor, 32)
    assert evaluate.progressive_val_score(stream(100), pipeline, PrecisionAtK()).get() > 0.7


def test_copies_predict_alike_and_learn_apart():
    model = TopKClassifier("sparse-index", memory=MEMORY)
    for x, y in stream(50):
        model.learn_one(x, y)
    expected = model.predict_proba_one(x)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict_proba_one(x) == expected
        twin.learn_one(x, ["other"])
    assert model.predict_proba_one(x) == expected


def test_labels_keep_their_type_and_features_may_have_any_key():
    model = TopKClassifier("sparse-index", memory=MEMORY)
    model.learn_one({0: 1.0, ("a", "b"): "red"}, {7: True, 8: False})
    assert list(model.predict_one({0: 1.0})) == [7]
    assert model.predict_one({0: 1.0})[8] is False
    with pytest.raises(InputError, match="not the string 'abc'"):
        model.learn_one("text", "abc")


def test_a_word_that_is_the_name_of_the_text_key_is_a_feature():
    model = TopKClassifier("sparse-index", memory="32MiB")
    pipeline = feature_extraction.TFIDF(on="body") | model
    for _ in range(3):
        pipeline.learn_one({"body": "text me"}, {"phone": True})
        pipeline.learn_one({"body": "write me"}, {"mail": True})
    assert next(iter(pipeline.predict_one({"body": "text"}))) == "phone"


@pytest.mark.parametrize(
    "no", ["0", "False", "", 0.0, -1, None, np.nan, pd.NA, np.False_], ids=repr
)
def test_a_label_that_is_false_or_missing_is_not_learned(no):
    model = TopKClassifier("sparse-index", memory=MEMORY)
    model.learn_one("cod", {"fish": "1", "sea": np.True_, "bread": no})
    assert sorted(model.predict_one("cod")) == ["fish", "sea"]
    with pytest.raises(InputError, match=r"y\['fish'\] must be true or false, not 'maybe'"):
        model.learn_one("cod", {"fish": "maybe"})


def test_metrics_roll():
    frozen = {"counts": {"a": 90, "b": 1}, "events": 100}
    rolling = [utils.Rolling(PrecisionAtK, 2), utils.Rolling(PSPrecisionAtK, 2, **frozen)]
    for metric in rolling:
        for label in "bbab":
            metric.update([label], ["a"])
    assert rolling[0].get() == 0.5
    assert 0.2 < rolling[1].get() < 0.3


def test_a_bad_decoder_is_refused_at_once():
    with pytest.raises(SettingsError, match="decoder is 'magic'"):
        CompressedClassifier(linear_model.LinearRegression(), decoder="magic")


@pytest.mark.parametrize("kind", [TopKClassifier, CompressedClassifier, PrecisionAtK])
def test_the_docstring_example_runs(kind):
    [example] = doctest.DocTestFinder(recurse=False).find(kind)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
