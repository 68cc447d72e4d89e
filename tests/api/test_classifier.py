import doctest
import inspect
import re
import shutil
import warnings

import numpy as np
import pytest
from scipy import sparse

import streamxml
from streamxml import Classifier, InputError, SettingsError, StateError
from streamxml.state.store import Store
from tests.data import ROOT
from tests.engine.helpers import feed, feedback, item, labelled, trained


def small(**options):
    return Classifier("sparse-index", memory=32 << 20, **options)


def taught():
    classifier = small()
    classifier.learn_many({"text": e.text, "labels": e.labels} for e in labelled(300))
    return classifier


def test_the_public_names_and_signatures_are_pinned():
    assert [getattr(streamxml, name).__name__ for name in streamxml.__all__] == [
        "Classifier",
        "InputError",
        "Reason",
        "ScoredLabel",
        "SettingsError",
        "StateError",
        "StreamxmlError",
    ]
    methods = {
        name: " ".join(inspect.signature(method).parameters).removeprefix("self").strip()
        for name, method in inspect.getmembers(Classifier, callable)
        if name == "__init__" or not name.startswith("_")
    }
    assert methods == {
        "__init__": (
            "model memory threshold tail seed options top_k precision hierarchy encoder vectors "
            "tenant_field"
        ),
        "learn": "event label_separator tenant",
        "learn_many": "events text_fields feature_fields labels_field label_separator tenant",
        "predict_many": "events k text_fields feature_fields tenant",
        "learn_matrix": "X Y labels",
        "predict": "event k explain tenant",
        "predict_matrix": "X labels k",
        "suggest": "event k tenant",
        "quality": "tenant",
        "forget": "tenant",
        "retire": "label tenant",
        "restore": "label tenant",
        "rename": "label to tenant",
        "merge": "label into tenant",
        "describe": "label text tenant",
        "save": "directory",
        "load": "directory",
    }


def test_the_docstring_example_runs():
    [example] = doctest.DocTestFinder(recurse=False).find(Classifier)
    assert doctest.DocTestRunner().run(example) == (0, 3)


def test_it_learns_predicts_and_explains():
    classifier = taught()
    [best] = classifier.predict("unheard w1x2", k=1, explain=True)
    assert (best.label, best.because[0].name) == ("fish", "w1x2")
    assert classifier.predict({"text": "w1x2 w2x2", "deny": ["fish"]})[0].label == "cheese"
    assert (classifier.learned, classifier.quality()["P@1"] > 0.9) == (300, True)


def test_numpy_values_and_integer_labels_read_as_in_json():
    classifier = small()
    classifier.learn({"features": {"a": np.float32(2), "b": np.nan}, "labels": np.array([7])})
    assert classifier.predict({"features": {"a": 2}})[0].label == "7"


def test_a_saved_classifier_continues_alike(tmp_path):
    first = taught()
    first.rename("fish", to="seafood")
    first.merge("cake", into="bread")
    first.retire("soup")
    first.save(tmp_path)
    second = Classifier.load(tmp_path)
    for classifier in (first, second):
        classifier.learn({"text": "w1x2 cod", "labels": ["fish"]})
    assert first.predict("cod w6x1 w7x1") == second.predict("cod w6x1 w7x1")
    assert {"seafood", "bread"} == {x.label for x in second.predict("cod w6x1 w7x1", k=2)}
    second.restore("soup")
    assert second.predict("w7x1")[0].label == "soup"
    with pytest.raises(StateError, match="no snapshot"):
        Classifier.load(tmp_path / "absent")


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, np.asarray])
@pytest.mark.parametrize("names", [None, list("abcdef")])
def test_matrices_go_in_and_come_out(form, names):
    rng = np.random.default_rng(0)
    classes = rng.integers(6, size=1200)
    y = np.eye(6)[classes]
    x = np.hstack([y * 2.0, rng.random((1200, 9)) < 0.2])
    classifier = small()
    classifier.learn_matrix(form(x[:1100]), form(2 * y[:1100] - 1), names)
    scores = classifier.predict_matrix(form(x[1100:]), names or 6, k=2)
    assert scores.shape == (100, 6) and np.diff(scores.indptr).max() == 2
    assert list(scores.argmax(axis=1)) == list(classes[1100:])
    assert classifier.predict({"features": {"3": 2.0}})[0].label == ("d" if names else "3")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.learn({"text": "a"}), "no labels"),
        (lambda c: c.learn({"id": 1, "labels": ["a"]}), "no text and no features"),
        (lambda c: c.learn({"text": "\ud800", "labels": ["a"]}), "cannot be read"),
        (lambda c: c.learn({"text": object(), "labels": ["a"]}), "cannot be read"),
        (lambda c: c.learn({"text": "a", "labels": [""]}), "empty label"),
        (lambda c: c.learn_matrix([[np.nan]], [[1]]), "X holds NaN"),
        (lambda c: c.learn_matrix([[1], [2]], [[1]]), r"Y has the shape \(1, 1\), not \(2, 1\)"),
        (lambda c: c.learn_matrix([[1]], [[1, 0]], [7, "7"]), "same label"),
        (lambda c: c.learn_matrix([[1]], [1]), "two dimensions"),
        (lambda c: c.learn_many({"text": "a", "labels": ["a"]}), "put it in a list"),
        (lambda c: c.retire(""), "not empty"),
    ],
)
def test_bad_input_is_refused_and_teaches_nothing(call, message):
    classifier = small()
    with pytest.raises(InputError, match=message):
        call(classifier)
    assert classifier.learned == 0


def test_the_events_before_a_refused_one_are_learned():
    classifier = small()
    with pytest.raises(InputError):
        classifier.learn_many([{"text": "a", "labels": ["a"]}, {"text": "b"}])
    assert classifier.learned == 1


def test_memory_is_a_number_or_a_size(tmp_path):
    for memory in 32 << 20, "32MiB", "32 mib":
        Classifier("fast", memory=memory).save(tmp_path)
        assert Store(tmp_path).load()[0].settings.memory == 32 << 20
    with pytest.raises(SettingsError, match="'lots' is not a size, such as 512MiB"):
        Classifier(memory="lots")


@pytest.mark.parametrize("mark", ",;")
def test_a_string_of_labels_is_not_split_in_silence(mark):
    def learned(**keywords):
        classifier = small()
        classifier.learn({"text": "coq au vin", "labels": f"Cooking{mark} French"}, **keywords)
        return sorted(scored.label for scored in classifier.predict("coq au vin"))

    with pytest.warns(UserWarning, match="label_separator") as caught:
        assert learned() == ["Cooking", "French"]
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert learned(label_separator=mark) == ["Cooking", "French"]
        assert learned(label_separator="none") == [f"Cooking{mark} French"]


def test_items_held_on_disk_outlast_a_load_and_a_save(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    engine = trained(hold_memory=1 << 20)
    feed(engine, [item(n) for n in range(2000)])
    assert engine.items_on_disk
    Store(first).save(engine)
    classifier = Classifier.load(first)
    classifier.save(first)
    classifier = Classifier.load(first)
    shutil.rmtree(first)
    classifier.save(second)
    engine, _ = Store(second).load()
    feed(engine, [feedback(n, "bread") for n in range(2000)])
    assert engine.report().joins["joined"] == 2000


def test_a_precision_sets_the_threshold_and_the_rest_are_suggestions(tmp_path):
    classifier = small(precision=0.95, top_k=1)
    events = [{"text": e.text, "labels": e.labels} for e in labelled(600)]
    classifier.learn_many(events[:50])
    assert (classifier.threshold, classifier.predict("w1x2")) == (None, [])
    assert classifier.suggest("w1x2")[0].label == "fish"
    classifier.learn_many(events[50:])
    classifier.save(tmp_path)
    assert 0 < Classifier.load(tmp_path).threshold == classifier.threshold < 1
    assert [scored.label for scored in classifier.predict("w1x2 w1x3")] == ["fish"]
    assert "fish" not in [scored.label for scored in classifier.suggest("w1x2 w1x3")]


def test_a_hierarchy_answers_with_the_node_that_is_sure():
    classifier = small(hierarchy=" > ", threshold=0.8)
    leaves = np.random.default_rng(0).choice(["Home > Kettles", "Home > Toasters"], 400)
    classifier.learn_many({"text": "steel appliance", "labels": [leaf]} for leaf in leaves)
    assert [scored.label for scored in classifier.predict("steel appliance")] == ["Home"]


def test_bad_settings_are_named():
    with pytest.raises(SettingsError, match="'magic'"):
        Classifier("magic")
    with pytest.raises(SettingsError, match="k must be from 1 to 100, not 0"):
        small().predict("a", k=0)


def test_the_code_in_the_docs_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, namespace = (ROOT / "docs" / "python.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, namespace)
    output = capsys.readouterr().out
    assert output.startswith("bread") and "PSPrecision@3" in output
    assert namespace["scores"].shape == (50, 4)


def test_tenants_are_named_by_a_field_or_by_a_keyword(tmp_path):
    classifier = Classifier("fast", memory="32MiB", tenant_field="org")
    classifier.learn({"text": "printer jam", "labels": ["hardware"], "org": "acme"})
    classifier.learn_many([{"text": "printer jam", "labels": ["office"]}], tenant=7)
    classifier.rename("office", "desk", tenant=7)
    classifier.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    questions = [{"text": "printer", "org": tenant} for tenant in ("acme", 7, "new")]
    assert [[x.label for x in p] for p in loaded.predict_many(questions)] == [
        ["hardware"],
        ["desk"],
        [],
    ]
    assert loaded.quality(tenant=7)["P@1"] == 0
    loaded.forget(tenant=7)
    assert (loaded.tenants, loaded.predict("printer", tenant=7)) == (["acme"], [])
    for without_tenant in loaded.predict, loaded.retire:
        with pytest.raises(InputError, match="no tenant"):
            without_tenant("printer")
    with pytest.raises(InputError, match="has no tenants"):
        Classifier("fast").learn({"text": "printer", "labels": ["a"]}, tenant="acme")
