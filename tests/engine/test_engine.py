import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from streamxml.engine import explain
from streamxml.engine.engine import Engine
from streamxml.engine.explain import MAX_CHARACTERS
from streamxml.errors import SettingsError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import ScoredLabel, Served
from streamxml.metrics.settings import LabelCounts, MetricSettings
from streamxml.model.settings import ModelSettings
from streamxml.model.tokenised import tokenise
from tests.engine.helpers import (
    TOPICS,
    answers,
    ask,
    feed,
    feedback,
    fingerprint,
    hits,
    item,
    labelled,
    names,
    restarted,
    settings,
    tombstone,
    trained,
)


def test_an_event_is_predicted_and_scored_before_it_is_learned():
    engine = Engine(settings())
    first, second = answers(engine, [Event(7, "zebra", labels=["z", "z"], source="t/0/0")] * 2)
    assert json.loads(msgspec.json.encode(first)) == {
        "id": 7,
        "predictions": [],
        "model": "sparse-index",
        "model_version": 0,
        "source": "t/0/0",
    }
    assert (names(second), second.model_version) == (["z"], 1)
    assert set(msgspec.to_builtins(second.predictions[0])) == {"label", "score"}
    assert hits(engine) == (1, 2)
    assert engine.report().published.total.ratios["PSP@5"] == (1, 2)


def mixed_stream(rng, replicas):
    inputs = []
    for at, event in enumerate(labelled(900, seed=rng.random())):
        id, ts, label = rng.randrange(60), at + rng.uniform(-9, 9), rng.choice(TOPICS)
        action = rng.choice(["retire", "restore", "restore", "rename", "merge"])
        to = rng.choice([*TOPICS, "other"]) if action in ("rename", "merge") else None
        kinds = {
            "labelled": (30, replace(event, id=rng.choice([id, event.id]), ts=ts)),
            "item": (30, replace(event, id=id, labels=None, ts=ts)),
            "feedback": (30, feedback(id, label, ts=ts, partial=rng.random() < 0.2)),
            "served": (30 * replicas, Served(id, [ScoredLabel(label, 0.5)])),
            "tombstone": (3, tombstone(id)),
            "command": (1, LabelCommand(action, label, to)),
        }
        weights, choices = zip(*kinds.values(), strict=True)
        inputs += rng.choices(choices, weights)
    return inputs


DECISIONS = [
    {"precision": 0.3, "review_budget": 0.2, "audit": 0.1, "suggestions": True},
    {"threshold": 0.05, "hierarchy": "e"},
    {},
]


@pytest.mark.parametrize("seed", range(8))
def test_batch_sizes_and_restarts_change_nothing(seed):
    rng = random.Random(seed)
    chosen = settings(
        challengers=["popularity"],
        hold_seconds=80,
        hold_memory=25_000,
        hold_disk=[0, 5000][seed > 1],
        upsert=seed % 4 == 3,
        confirm_after=[None, 10.0][seed > 3],
        replicas=seed % 3 == 2,
        **DECISIONS[seed % 3],
        metrics=MetricSettings(window=200, horizon=150),
    )
    inputs = mixed_stream(rng, chosen.replicas)
    straight, cut = Engine(chosen), Engine(chosen)
    expected, outputs = feed(straight, inputs), []
    while len(outputs) < len(inputs):
        outputs += feed(cut, inputs[len(outputs) :][: rng.choice([1, 1, 2, 7, 60])])
        if rng.random() < 0.05:
            cut = restarted(cut)
    assert outputs == expected
    assert fingerprint(cut) == fingerprint(straight)
    assert cut.report() == straight.report()
    unanswered = "confirmed" if chosen.confirm_after else "evicted"
    assert all(straight.report().joins[x] for x in ("joined", "corrected", unanswered, "forgotten"))


@pytest.mark.parametrize("time", [lambda at: at % 7 or None, lambda at: at**3 + 1e9 * (at == 9)])
def test_a_batch_of_labelled_items_fares_as_it_does_among_other_inputs(time):
    events = [replace(event, ts=time(at)) for at, event in enumerate(labelled(100))]
    plain, mixed = Engine(settings()), Engine(settings())
    outputs = [p for at in range(0, 100, 4) for p in feed(plain, events[at : at + 4])]
    outputs += feed(plain, [tombstone(1)])
    assert outputs == feed(mixed, [*events, tombstone(1)])
    assert fingerprint(plain) == fingerprint(mixed)


def test_predicting_explaining_and_reporting_change_nothing():
    engine = trained()
    before = fingerprint(engine)
    ask(engine, labelled(20, seed=1), explain=True)
    engine.report(1e9)
    assert fingerprint(engine) == before


@pytest.mark.parametrize("tail", [0.0, 1.0])
def test_a_threshold_drops_low_scores_and_the_figures_score_what_is_left(tail):
    model = ModelSettings(name="sparse-index", tail=tail)
    events = [*labelled(300), Event("x", "unheard of", labels=["fish"])]
    plain, strict = (Engine(replace(settings(threshold=t), model=model)) for t in (0, 0.5))
    published = answers(strict, events)
    assert [p.predictions for p in published] == [
        [x for x in p.predictions if x.score >= 0.5] for p in answers(plain, events)
    ]
    answered = sum(bool(p.predictions) for p in published)
    right = sum(e.labels[0] in names(p) for e, p in zip(events, published, strict=True))
    ratios = strict.report().published.total.ratios
    assert ratios["coverage"] == (answered, len(events))
    assert ratios["precision"] == (right, sum(len(p.predictions) for p in published))
    assert 0 < strict.report().abstained == len(events) - answered < len(events)


def test_known_labels_are_neither_predicted_nor_missed():
    engine = trained()
    _, before = engine.report().published.total.ratios["PSP@5"]
    [prediction] = answers(engine, [item(1, labels=["bread"], known=["bread"])])
    assert "bread" not in names(prediction)
    assert engine.report().published.total.ratios["PSP@5"][1] == before


def test_explanations_name_the_words_and_features_that_matter():
    engine, rng = Engine(settings()), random.Random(0)
    causes = [
        ("Sourdough,", {}, "bread"),
        ("寿司", {}, "fish"),
        ("it", {"aisle=dairy": 1.0}, "cheese"),
        ("it", {}, "storage"),
    ]

    def event(word, features):
        return Event(text=f"how do I keep {word} fresh", features={"shop=a": 1.0, **features})

    feed(engine, [replace(event(w, f), labels=[y]) for w, f, y in rng.choices(causes, k=300)])
    answers = ask(engine, [event(word, features) for word, features, _ in causes], explain=True)
    best = [answer.predictions[0] for answer in answers[:3]]
    assert [(x.label, x.because[0].name) for x in best] == [
        ("bread", "Sourdough"),
        ("fish", "寿司"),
        ("cheese", "aisle=dairy"),
    ]
    assert all(0.3 < x.because[0].weight <= 1 for x in best)


@pytest.mark.parametrize(("words", "features"), [(100_000, 300), (300, 30_000)])
def test_explaining_a_huge_event_takes_bounded_work(words, features, monkeypatch):
    engine, sizes = trained(), []

    def measured(events, learn):
        sizes.append(sum(len(e.text) + sum(map(len, e.features)) for e in events))
        assert sizes[-1] < 3 * MAX_CHARACTERS
        return tokenise(events, learn)

    monkeypatch.setattr(explain, "tokenise", measured)
    text = " ".join(f"w0x{n}" for n in range(words))
    event = Event(1, text, {f"feature{n}": 1.0 for n in range(features)})
    assert ask(engine, [event], explain=True)[0].predictions[0].because is not None
    assert sizes[0] > 2 * len(text)


def test_challengers_are_scored_as_if_alone_and_never_published():
    events = labelled(300)
    together = Engine(settings(challengers=["popularity", "sparse-index"]))
    alone = Engine(settings("popularity"))
    feed(alone, events)
    assert {p.model for p in answers(together, events)} == {"sparse-index"}
    main, popularity, twin = together.report().models
    assert (popularity.name, twin.name) == ("popularity", "sparse-index-2")
    assert popularity.total == alone.report().published.total
    assert twin.total == main.total
    assert main.total.figures["P@1"] > 0.9 > 0.3 > popularity.total.figures["P@1"]


def test_a_new_challenger_is_not_blamed_for_items_from_before_its_time():
    engine = trained()
    feed(engine, [item(1)])
    engine = restarted(engine, settings(challengers=["popularity"], top_k=3))
    feed(engine, [feedback(1, "bread")])
    assert (hits(engine)[1], hits(engine, model=1)[1]) == (401, 0)


def test_a_challenger_can_become_the_published_model():
    engine = trained(model="popularity", challengers=["sparse-index"])
    feed(engine, [item(1, "soup")])
    right, _ = hits(engine, model=1)
    engine = restarted(engine, settings("sparse-index"))
    _, prediction = answers(engine, [feedback(1, "soup"), item(2, "fish")])
    assert (prediction.model, names(prediction)[0]) == ("sparse-index", "fish")
    assert hits(engine) == (right + 1, 401)


def test_another_model_or_a_damaged_state_is_refused_by_name():
    engine = trained()
    with pytest.raises(StateError, match="the saved model is sparse-index, not popularity"):
        restarted(engine, settings("popularity"))
    meta, arrays = engine.state()
    for name in {*meta, "held"} - {
        "empty_labels",
        "encoder",
        "reviews",
    }:  # Release 0.1.0 lacks those.
        with pytest.raises(StateError, match=name):
            Engine.from_state(*({k: v for k, v in d.items() if k != name} for d in (meta, arrays)))


def test_figures_survive_a_change_of_memory():
    engine = trained()
    larger = restarted(engine, settings(memory=256 << 20))
    assert larger.report().published.window == engine.report().published.window
    assert larger.label_quality() == engine.label_quality()


def test_a_frozen_engine_predicts_alike_and_keeps_nothing():
    engine = trained(challengers=["popularity"], replicas=True)
    frozen, events = restarted(engine, frozen=True), labelled(30, seed=1)
    assert answers(frozen, [*events, item(1), feedback(1, "x")])[:30] == ask(engine, events)
    assert (frozen.learned, frozen.report().held) == (400, 0)


def test_freezing_begins_a_held_out_test():
    engine, events = trained(), labelled(50, seed=1)
    expected = ask(engine, events)
    engine.freeze(LabelCounts(400, dict.fromkeys(TOPICS, 50)))
    assert answers(engine, events) == expected
    assert (engine.learned, hits(engine)) == (400, (50, 50))


def test_drift_is_signalled_when_the_labels_change_their_meaning():
    engine = Engine(settings())
    feed(engine, labelled(2000))
    assert engine.report().drifts == 0
    swap = dict(zip(TOPICS, reversed(TOPICS), strict=True))
    feed(engine, [replace(e, labels=[swap[e.labels[0]]]) for e in labelled(1000, seed=1)])
    assert engine.report().drifts >= 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"top_k": 0}, "top_k must be from 1 to 100, not 0"),
        ({"threshold": float("nan")}, "threshold must be from 0 to 1, not nan"),
        ({"hold_seconds": 0}, "hold_seconds must be above 0"),
        ({"hold_memory": 31 << 20}, "memory of 32 MiB leaves 0.0 MiB for each model"),
    ],
)
def test_a_bad_setting_is_named(fields, message):
    with pytest.raises(SettingsError, match=message):
        settings(**fields)
