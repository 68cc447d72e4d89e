import warnings

import pandas as pd
import polars as pl
import pytest

from streamxml import Classifier, InputError

COLUMNS = {
    "id": [1, 2, 3],
    "Title": ["sourdough will not rise", "poached cod", None],
    "Body": [None, "how long", "rye starter"],
    "Tags": [["bread"], ["fish", "sea"], ["bread"]],
}

libraries = pytest.mark.parametrize(
    "frame",
    [pd.DataFrame, lambda columns: pd.DataFrame(columns).convert_dtypes(), pl.DataFrame],
    ids=["pandas", "pandas with NA", "polars"],
)


def small(**options):
    return Classifier("sparse-index", memory="32MiB", **options)


@libraries
def test_a_frame_teaches_what_its_rows_would(frame):
    by_frame, by_rows = small(), small()
    with warnings.catch_warnings(action="error"):
        by_frame.learn_many(frame(COLUMNS))
    texts = "sourdough will not rise", "poached cod\nhow long", "rye starter"
    for text, labels in zip(texts, COLUMNS["Tags"], strict=True):
        by_rows.learn({"text": text, "labels": labels})
    assert by_frame.predict_many(texts) == list(map(by_rows.predict, texts))


@libraries
def test_columns_are_named_and_the_answer_is_a_frame_of_the_same_library(frame):
    rows = frame({"note": ["a", "a"], "plan": ["gold", None], "seats": [None, 3], "queue": [7, 8]})
    fields = {"text_fields": "note", "feature_fields": ["plan", "seats"]}
    classifier = small()
    assert list(classifier.predict_many(rows, **fields)["labels"].to_list()) == [[], []]
    for _ in range(5):
        classifier.learn_many(rows, labels_field="queue", **fields)
    answer = classifier.predict_many(rows, k=2, **fields)
    assert type(answer) is type(rows)
    assert answer["label"].to_list() == ["7", "8"]
    assert answer["labels"].to_list() == [["7", "8"], ["8", "7"]]
    assert answer["score"].to_list() == [scores[0] for scores in answer["scores"].to_list()]


@libraries
def test_columns_of_0_and_1_are_labels_and_a_frame_has_one_separator(frame):
    classifier = small()
    flags = frame({"text": ["cod", "rye"], "fish": [1, 0], "bread": [False, True]})
    classifier.learn_many(flags, labels_field=["fish", "bread"])
    with warnings.catch_warnings(action="error"):
        classifier.learn_many(frame({"text": ["ink", "pen"], "tags": ["Ink, Toner", "pens|gifts"]}))
    assert [classifier.predict(x)[0].label for x in ("cod", "ink")] == ["fish", "Ink, Toner"]


def test_an_answer_has_its_types_even_without_a_label():
    answer = small().predict_many(pl.Series(["cod"]))
    assert answer.dtypes == [pl.String, pl.Float64, pl.List(pl.String), pl.List(pl.Float64)]


def test_a_series_of_texts_keeps_its_index():
    classifier = small()
    classifier.learn_many(pd.DataFrame(COLUMNS))
    answer = classifier.predict_many(pd.Series(["cod", "rye"], index=["x", "y"]), k=1)
    assert answer.loc["y", "label"] == "bread"


def test_missing_values_of_pandas_are_missing():
    classifier = small()
    event = {"text": pd.NA, "features": {"a": 1, "b": pd.NA, "c": pd.NaT}, "ts": pd.NaT}
    classifier.learn(event | {"labels": ["x"]})
    assert classifier.predict(event) == classifier.predict({"features": {"a": 1}})
    with pytest.raises(InputError, match="has no labels"):
        classifier.learn({"text": "a", "labels": pd.NA})


@libraries
def test_a_doubtful_or_unreadable_frame_says_why(frame):
    with pytest.warns(UserWarning, match="'details' are left out"):
        small().learn_many(frame(COLUMNS | {"details": list("abc")}))
    with pytest.raises(InputError, match="'note', 'tags' is recognised as text"):
        small().learn_many(frame({"note": ["a"], "tags": ["b"]}))
    with pytest.raises(InputError, match="no column 'queue'"):
        small().learn_many(frame(COLUMNS), labels_field="queue")
    classifier = small()
    with pytest.raises(InputError, match="row 1: "):
        classifier.learn_many(frame({"text": ["a", None], "tags": ["b", "c"]}))
    assert classifier.learned == 1


def test_a_lazy_frame_is_refused():
    with pytest.raises(InputError, match="collect it"):
        small().learn_many(pl.LazyFrame(COLUMNS))
