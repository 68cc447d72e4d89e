import doctest
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.estimator_checks import estimator_checks_generator

from streamxml import InputError
from streamxml.api.sklearn import TopKClassifier
from tests.data import ROOT
from tests.engine.helpers import TOPICS, labelled

pytestmark = pytest.mark.slow

NOT_RUN = {
    "check_array_api_input",
    "check_classifiers_multilabel_output_format_decision_function",
}

TEXTS = [event.text for event in labelled(300)]
ONE = [event.labels[0] for event in labelled(300)]
LISTS = [[label, "sea"] if label == "fish" else [label] for label in ONE]
BINARIZER = MultiLabelBinarizer().fit(LISTS)
INDICATOR = BINARIZER.transform(LISTS)


def small(**parameters):
    return TopKClassifier(memory="32MiB", **parameters)


def name_of(check):
    return getattr(check, "func", check).__name__


CHECKS = [pair for pair in estimator_checks_generator(small()) if name_of(pair[1]) not in NOT_RUN]


@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=[name_of(c) for _, c in CHECKS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_docs_list_the_checks_that_are_not_run():
    page = (ROOT / "docs" / "python.md").read_text()
    assert set(re.findall(r"`(check_\w+)`", page)) == NOT_RUN and len(CHECKS) > 50


def test_the_docstring_example_runs():
    [example] = doctest.DocTestFinder(recurse=False).find(TopKClassifier)
    assert doctest.DocTestRunner().run(example) == (0, 2)


@pytest.mark.parametrize(
    "X",
    [
        TEXTS,
        np.array(TEXTS),
        np.array(TEXTS, object)[:, np.newaxis],
        pd.Series(TEXTS, index=range(300, 0, -1)),
        pl.Series(TEXTS),
        pd.DataFrame({"note": TEXTS, "seats": pd.array([None, 1] * 150)}),
        pl.DataFrame({"word": pl.Series([t.split()[0] for t in TEXTS], dtype=pl.Categorical)}),
        TfidfVectorizer().fit_transform(TEXTS),
    ],
    ids=lambda X: type(X).__name__,
)
def test_every_form_of_x_is_cross_validated(X):
    assert cross_val_score(small(), X, ONE, cv=2).min() > 0.85


@pytest.mark.parametrize(
    "y",
    [
        LISTS,
        pd.Series(list(map(set, LISTS))),
        pl.Series(LISTS),
        INDICATOR,
        sparse.csr_matrix(INDICATOR),
        pd.DataFrame(INDICATOR.astype(bool), columns=BINARIZER.classes_),
    ],
    ids=lambda y: type(y).__name__,
)
def test_every_form_of_many_labels_is_learned_and_answered(y):
    model = small().fit(TEXTS, y)
    answer = model.predict(TEXTS)
    assert sparse.issparse(answer) == sparse.issparse(y)
    if isinstance(answer, list):
        assert list(model.classes_) == list(BINARIZER.classes_)
        answer = BINARIZER.transform(answer)
    assert np.mean(answer == INDICATOR) > 0.99
    assert np.mean((model.predict_proba(TEXTS) >= 0.5) == INDICATOR) > 0.99
    assert GridSearchCV(small(), {}, cv=KFold(2), refit=False).fit(TEXTS, y).best_score_ > 0.9


def test_a_pipeline_is_searched():
    pipeline = make_pipeline(TfidfVectorizer(), small())
    grid = {"topkclassifier__model": ["popularity", "fast"]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="f1_micro").fit(TEXTS, INDICATOR)
    assert search.best_params_ == {"topkclassifier__model": "fast"} and search.best_score_ > 0.8


def test_partial_fits_add_up_to_one_fit_and_may_bring_new_labels():
    whole, parts = small(shuffle=False).fit(TEXTS, ONE), small(sparse_output=True)
    for rows in slice(0, 2), slice(2, None):
        parts.partial_fit(TEXTS[rows], ONE[rows])
    assert list(parts.classes_) == sorted(TOPICS)
    assert (parts.predict_proba(TEXTS).toarray() == whole.predict_proba(TEXTS)).all()
    assert list(small().partial_fit(["a"], [2], classes=[1, 2, 3]).classes_) == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict("one text"), "is one string"),
        (lambda model: model.predict([[1.0]]), "fitted on texts, and X is numbers"),
        (lambda model: model.partial_fit(["a"], [["a"]]), "y was one label a row"),
        (lambda model: model.fit(["a", "b"], pd.Series(["a", None])), "no label in row 1"),
        (lambda model: model.fit(["a", "b"], ["a", None]), "no label in row 1"),
        (lambda model: model.fit(["a", "b"], [["a"], "b"]), "'b' in row 1"),
        (lambda model: model.fit(["a"], np.array([[2, 0]])), "only 0 and 1"),
        (lambda model: model.fit(["a"], ["a", "b"]), "X has 1 rows and y 2"),
    ],
)
def test_input_that_could_be_misread_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(small().fit(["a", "b"], ["a", "b"]))
