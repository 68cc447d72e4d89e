"""What every model promises, whatever its method."""

import functools
import random
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from streamxml.events.event import Event, EventBatch
from streamxml.learners.registry import MODELS
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise
from tests.model.helpers import (
    MIB,
    Correction,
    best,
    copy_of,
    differences,
    make,
    precision,
    questions,
    ranked,
    step,
    stream,
)

pytestmark = pytest.mark.parametrize("name", [*MODELS, "fast+vectors"])


def mixed(count, seed=1):
    """Return a stream with every kind of event, which keeps bringing new words and labels."""
    draw, events = random.Random(seed), []
    for i, event in enumerate(stream(count, labels=300, seed=seed)):
        other = events[draw.randrange(i)].labels if i else None
        variations = [
            {},
            {"labels": None},
            {"labels": []},
            {"labels": [*event.labels, *event.labels]},
            {"partial": True, "rejected": other},
            {"known": other, "features": {"price": draw.uniform(-5, 5), "shop=a": 1.0}},
            {"allow": [*event.labels, *(other or ())]},
            {"deny": other},
            {"text": ""},
        ]
        event = replace(event, text=f"{event.text} w{i} v{i}", labels=[*event.labels, f"new{i}"])
        events.append(replace(event, **(draw.choice(variations) if i % 2 else {})))
    return events


def with_corrections(events):
    """Return the events, with a change to one in twenty soon after, or long after."""
    draw, corrected = random.Random(4), []
    for i, event in enumerate(events):
        corrected.append(event)
        old = events[i - draw.choice([0, 5, i // 2])] if i > 5 and i % 20 == 0 else Event()
        if old.labels is not None:
            labels = draw.choice([[], old.labels[1:], [*old.labels, "added"], [f"other{i}"]])
            corrected.append(Correction(replace(old, labels=labels), old.labels))
    return corrected


@functools.cache
def saved(name):
    model = make(name)
    step(model, stream(1500), 5)
    return model.settings, copy_of(model)


@pytest.fixture
def trained(name):
    return Model.from_arrays(*saved(name))


def test_a_new_model_predicts_nothing(name):
    assert best(make(name), "oak lamp", labels=["oak-lamp"], allow=["oak-lamp"]) == []


def test_it_learns_more_than_popularity(name, trained):
    unseen, baseline = stream(2000)[1500:], make("popularity")
    step(baseline, stream(1500), 5)
    lead = precision(trained, unseen) - precision(baseline, unseen)
    assert lead == 0 if name == "popularity" else lead > 0.25


def test_rankings_are_distinct_labels_by_falling_probability(trained):
    for ranking in ranked(trained, stream(1600)[1500:], k=10):
        labels, scores = zip(*ranking, strict=True)
        assert len(set(labels)) == len(labels) >= 5
        assert all(1 >= a >= b >= 0 for a, b in pairwise(scores))


@pytest.mark.parametrize("memory", [4 * MIB, 64 * MIB])
def test_batch_sizes_and_restarts_change_nothing(name, memory):
    events, draw = with_corrections(mixed(9000 if memory == 4 * MIB else 600)), random.Random(2)
    straight = make(name, memory)
    expected = ranked(straight, events)
    model, got = make(name, memory), []
    while len(got) < len(events):
        got += ranked(model, events[len(got) : len(got) + draw.choice([1, 2, 63, 200, 700])])
        if draw.random() < 0.3:
            model = Model.from_arrays(model.settings, copy_of(model))
    assert got == expected
    assert differences(model.arrays(), straight.arrays()) == []


def test_a_prediction_does_not_depend_on_the_events_own_labels(trained):
    for event in mixed(60):
        assert ranked(trained, questions([event])) == ranked(trained, [event])


def test_predicting_changes_nothing(trained):
    before = copy_of(trained)
    step(trained, questions(mixed(200)), 20)
    assert differences(before, trained.arrays()) == []


def test_a_frozen_copy_predicts_the_same(trained):
    frozen = Model.from_arrays(trained.settings, copy_of(trained), frozen=True)
    asked = questions(mixed(200))
    assert ranked(frozen, asked) == ranked(trained, asked)


def test_it_stays_inside_its_budget_and_keeps_learning(name):
    model, events = make(name, 4 * MIB), stream(20_500, labels=20)
    for start in range(0, 20_000, 1000):
        noisy = [
            Event(text=f"word{i} more{i}", labels=[f"label{i}"]) if i % 5 else events[i]
            for i in range(start, start + 1000)
        ]
        step(model, noisy, 5)
        assert sum(model.memory().values()) <= 4 * MIB
    assert model.evictions()["labels"] > 0
    assert model.evictions()["features"] > 0
    assert precision(model, events[20_000:]) > (0.1 if name == "popularity" else 0.5)


def test_allowed_denied_and_known_labels_are_honoured(trained):
    text = stream(1)[0].text
    usual = best(trained, text, k=8)
    assert set(best(trained, text, allow=[usual[3], usual[4], "unheard-of"])) == set(usual[3:5])
    assert best(trained, text, allow=[]) == []
    for field in ("deny", "known"):
        others = best(trained, text, k=3, **{field: usual[:2]})
        assert len(others) == 3
        assert not set(others) & set(usual[:2])


def test_a_retired_label_is_never_predicted_and_others_still_are(trained):
    asked = questions(stream(200))
    favourite = ranked(trained, asked)[0][0][0]
    trained.labels.retire(favourite)
    for model in (trained, Model.from_arrays(trained.settings, copy_of(trained))):
        for ranking in ranked(model, asked, k=3):
            assert len(ranking) == 3
            assert favourite not in dict(ranking)
    trained.labels.restore(favourite)
    assert ranked(trained, asked)[0][0][0] == favourite


def test_a_withdrawn_label_scores_about_as_if_it_had_never_been_given(name, trained):
    known, draw = sorted({label for e in stream(1500) for label in e.labels}), random.Random(5)
    right = [replace(e, text=f"{e.text} a{i} b{i}") for i, e in enumerate(stream(1520)[1500:])]
    wrong = [
        replace(e, labels=[draw.choice([x for x in known if x not in e.labels])]) for e in right
    ]

    def score(model):
        asked = [
            replace(w, labels=None, allow=w.labels + r.labels)
            for r, w in zip(right, wrong, strict=True)
        ]
        rankings = zip(ranked(model, asked, k=20), wrong, strict=True)
        return np.mean([dict(ranking)[event.labels[0]] for ranking, event in rankings])

    clean = Model.from_arrays(trained.settings, copy_of(trained))
    step(clean, right, 5)
    step(trained, wrong, 5)
    excess = score(trained) - score(clean)
    step(trained, [Correction(r, w.labels) for r, w in zip(right, wrong, strict=True)], 5)
    assert score(trained) - score(clean) < excess / 4
    assert trained.learned == clean.learned + len(wrong)
    assert trained.labels.entries["count"].tolist() == clean.labels.entries["count"].tolist()


def test_a_label_whose_only_example_is_withdrawn_vanishes_until_it_has_another(trained):
    event = Event(text="zither strings", labels=["slip"])
    step(trained, [event, Correction(replace(event, labels=["music"]), ["slip"])], 5)
    assert "slip" not in best(trained, event.text, k=100)
    assert best(trained, event.text, allow=["slip", "music"]) == ["music"]
    step(trained, [event], 5)
    assert best(trained, event.text, allow=["slip"]) == ["slip"]


def test_an_unstated_label_is_not_taught_as_wrong(trained):
    event = stream(1)[0]
    favourite = best(trained, event.text)[0]
    events = EventBatch.of([replace(event, labels=["parent"])] * 20)
    listed = Model.from_arrays(trained.settings, copy_of(trained))
    listed.step(tokenise(events), 5)
    trained.step(tokenise(events, unstated={row: [favourite] for row in range(20)}), 5)
    asked = [Event(text=event.text, allow=[favourite, "parent"])]
    scores = [dict(ranked(model, asked)[0])[favourite] for model in (trained, listed)]
    assert scores[0] > scores[1]
    assert sorted(trained.labels.names()) == sorted(
        {"parent"}.union(*(e.labels for e in stream(1500)))
    )


def test_a_rejected_label_falls_for_that_text(name, trained):
    text = stream(1)[0].text
    favourite, before = ranked(trained, [Event(text=text)])[0][0]
    step(trained, [Event(text=text, labels=[], partial=True, rejected=[favourite])] * 30, 5)
    after = dict(ranked(trained, [Event(text=text, allow=[favourite])])[0])[favourite]
    assert after < before * (1 if name == "popularity" else 0.7)


def test_wild_values_leave_it_finite_and_unharmed(name):
    events, draw = stream(2000), random.Random(3)
    wild = [1e20, 1e-30, -3.0, 0.0, 1.7e9, 1.7e308, 5e-324]
    tame, hurt = make(name), make(name)
    for model, values in ((tame, [1.0]), (hurt, wild)):
        taught = [replace(e, features={"x": draw.choice(values)}) for e in events[:500]]
        taught += [Event(features={"x": 0.0}, labels=events[0].labels)]
        taught += [replace(e, features={"x": 1.0, "time": 1.7e9 + draw.random()}) for e in events]
        assert np.isfinite(step(model, taught[:2000], 5).scores).all()
    assert precision(hurt, taught[2000:]) > precision(tame, taught[2000:]) - 0.05
    floats = [array for array in hurt.arrays().values() if array.dtype.kind == "f"]
    assert all(np.isfinite(array).all() for array in floats)


def test_unknown_words_get_a_full_ranking(trained):
    assert len(best(trained, "xyzzy plugh")) == 5


def test_empty_text_gets_no_guess(trained):
    assert best(trained, "") == best(trained, " \n") == best(trained, features={"x": 0.0}) == []


def test_a_very_large_event_is_learned(trained):
    text = " ".join(f"w{i}" for i in range(30_000))
    step(trained, [Event(text=text, labels=[f"many{i}" for i in range(400)])] * 2, 100)
    assert "many399" in trained.labels
    assert precision(trained, stream(1700)[1500:]) > 0.1
