"""The default model's handling of labels, drift, settings and saved arrays."""

import hashlib
import os
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from streamxml.errors import SettingsError, StateError
from streamxml.events.event import Event
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from tests.data import ROOT
from tests.model.helpers import (
    MIB,
    Correction,
    best,
    copy_of,
    make,
    precision,
    questions,
    ranked,
    step,
    stream,
)


@pytest.fixture
def trained():
    model = make()
    step(model, stream(2000), 5)
    return model


def chance(model, text, label):
    return dict(ranked(model, [Event(text=text, allow=[label])])[0])[label]


def fingerprint():
    return hashlib.sha256(repr(ranked(make(), stream(200))).encode()).hexdigest()


def test_results_do_not_depend_on_pythons_hash_seed():
    code = "from tests.model.test_model import fingerprint; print(fingerprint())"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert printed.decode().strip() == fingerprint()


def test_one_example_is_enough(trained):
    step(trained, [Event(text="quokka plush", labels=["toys", "toys"])], 5)
    assert best(trained, "a quokka", k=1) == ["toys"]


def test_a_description_is_enough(trained):
    trained.describe("astronomy", "telescopes and star charts")
    assert "astronomy" in best(trained, "star charts")
    assert "astronomy" in best(trained, "astronomy")
    assert trained.learned == 2000


@pytest.mark.parametrize(
    ("fields", "unlearned"),
    [({}, True), ({"partial": True}, False), ({"partial": True, "rejected": ["a"]}, True)],
)
def test_an_unlisted_label_is_wrong_unless_the_event_is_partial(trained, fields, unlearned):
    step(trained, [Event(text="quokka", labels=["a"])] * 5, 5)
    for event in stream(2040)[2000:]:
        step(trained, [event, Event(text="quokka", labels=["b"], **fields)], 5)
    assert (chance(trained, "quokka", "a") < 0.5) == unlearned


@pytest.mark.parametrize("option", ["training.softness", "training.propensity"])
def test_missing_label_options_raise_a_label_that_is_often_left_out(option):
    events = []
    for i, event in enumerate(stream(600)):
        events += [event, Event(text="quokka", labels=["a", "b"] if i % 3 == 0 else ["a"])]
    margins = []
    for value in (0.0, 1.0):
        model = make("sparse-index", options={option: value})
        step(model, events, 5)
        margins.append(chance(model, "quokka", "b"))
    assert margins[1] > margins[0] + 0.05


def test_a_known_label_is_evidence():
    model = make()
    pairs = [["tea", "kettle"], ["coffee", "grinder"], ["wine", "corkscrew"]]
    events = [Event(text="gift", labels=pairs[i % 3]) for i in range(900)]
    step(
        model,
        [replace(e, known=e.labels[:1]) if i % 4 == 0 else e for i, e in enumerate(events)],
        5,
    )
    for known, wanted in pairs:
        assert best(model, "gift", k=1, known=[known]) == [wanted]


def test_it_recovers_from_drift():
    events = stream(9000, drift_at=4000)
    drifted, fresh = make(), make()
    step(drifted, events[:8000], 5)
    step(fresh, events[4000:8000], 5)
    assert precision(drifted, events[8000:]) > precision(fresh, events[8000:]) - 0.03


def test_events_deferred_by_a_sorted_import_are_learned_afterwards():
    model = make()
    imported = [Event(text=f"kind{i // 50} item{i}", labels=[f"k{i // 50}"]) for i in range(1000)]
    step(model, imported, 5)
    waiting = model._pipeline.rehearsal._state.memories["unseen"]
    assert waiting.any()
    step(model, stream(500), 5)
    assert not waiting.any()


def test_rename_and_merge_keep_what_was_learned(trained):
    asked = questions(stream(50))
    before = ranked(trained, asked)
    old, other = before[0][0][0], before[0][1][0]
    trained.labels.move(old, "né")
    assert old not in trained.labels
    renamed = [[("né" if y == old else y, p) for y, p in ranking] for ranking in before]
    assert ranked(trained, asked) == renamed
    trained.labels.move("né", other)
    after = ranked(trained, asked)
    assert after[0][0] == (other, before[0][0][1])
    assert all("né" not in dict(ranking) and len(ranking) == 5 for ranking in after)


def test_pruning_shrinks_the_model_and_keeps_its_accuracy(trained):
    unseen = stream(2500)[2000:]
    size, accuracy = trained.memory()["sparse-index"], precision(trained, unseen)
    trained.prune(0.5)
    assert trained.memory()["sparse-index"] < 0.9 * size
    assert precision(trained, unseen) > accuracy - 0.03
    step(trained, unseen, 5)
    assert precision(trained, unseen) > accuracy


def test_l1_leaves_more_to_prune():
    sizes = []
    for l1 in (0.0, 0.05):
        model = make("sparse-index", options={"sparse-index.l1": l1})
        step(model, stream(2000), 5)
        model.prune(0.2)
        sizes.append(model.memory()["sparse-index"])
    assert sizes[1] < sizes[0]


def test_a_small_model_is_small():
    model = make(memory=8 << 30)
    step(model, stream(100), 5)
    assert sum(model.memory().values()) < MIB


def test_saved_arrays_open_under_another_budget_if_they_fit():
    model = make()
    step(model, stream(8000, labels=5000), 5)
    asked = questions(stream(20, labels=5000))
    larger = Model.from_arrays(replace(model.settings, memory=256 * MIB), copy_of(model))
    assert ranked(larger, asked) == ranked(model, asked)
    with pytest.raises(StateError, match="raise --memory"):
        Model.from_arrays(replace(model.settings, memory=4 * MIB), copy_of(model))


@pytest.mark.parametrize(
    "change",
    [
        {"name": "fast"},
        {"options": {"low-rank.rank": 32}},
        {"sources": ("popularity",)},
        {"seed": 1},
    ],
)
def test_saved_arrays_of_another_model_are_refused(trained, change):
    with pytest.raises(StateError, match="saved model"):
        Model.from_arrays(ModelSettings(**change), copy_of(trained))


def test_a_frozen_model_refuses_to_learn(trained):
    frozen = Model.from_arrays(trained.settings, copy_of(trained), frozen=True)
    with pytest.raises(StateError, match="predict only"):
        step(frozen, stream(1), 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "best"}, "model must be .*not 'best'"),
        ({"tail": 2}, "tail must be .*not 2"),
        ({"sources": ("magic",)}, "source must be .*not 'magic'"),
        ({"sources": ("low-rank",)}, "only source"),
        ({"options": {"forest.trees": 2}}, "'forest.trees' is for none of"),
        ({"options": {"sparse-index.rows": 2}}, "sparse-index has row_size"),
        ({"options": {"sparse-index.row_size": -1}}, "sparse-index.row_size=-1"),
        ({"memory": 1000}, "memory is too small"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        make(**settings)


def test_a_corrected_event_is_rehearsed_with_its_new_labels_alone():
    def score(former):
        model = make(options={"replay.rate": 8})
        event = Event(text="zither strings", labels=["music"])
        step(model, [Event(text="oak lamp", labels=["slip"]), replace(event, labels=["slip"])], 5)
        step(model, [Correction(event, former) if former else event, *stream(100)], 5)
        return dict(ranked(model, [Event(text=event.text, allow=["slip", "music"])])[0])["slip"]

    assert score(["slip"]) < 0.05 < 0.2 < score(None)


@pytest.mark.parametrize(
    ("common", "places"), [(1, (700, 2200, 4100)), (1, (100, 200, 300)), (10, (4997, 4998, 4999))]
)
def test_a_rare_labels_own_keywords_win(common, places):
    draw = random.Random(0)
    shared = [
        f"{draw.getrandbits(40):o}".translate(str.maketrans("01234567", "aeikmnrt"))
        for _ in range(104)
    ]
    keywords = {f"l{n}": [shared.pop() for _ in range(4)] for n in range(11)}

    def event(label):
        words = draw.sample(keywords[label], 2) + draw.sample(shared, 4)
        return Event(text=" ".join(draw.sample(words, 6)), labels=[label])

    model = make()
    step(model, [event("l10" if i in places else f"l{i % common}") for i in range(5000)], 5)
    assert precision(model, [event("l10") for _ in range(200)]) >= 0.9
    assert precision(model, [event("l0") for _ in range(200)]) >= 0.99
