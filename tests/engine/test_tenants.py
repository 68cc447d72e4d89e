"""Tenants in one engine: nothing of one reaches another."""

import random

import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.errors import InputError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import ScoredLabel, Served
from streamxml.learners.registry import MODELS
from streamxml.model.settings import ModelSettings
from tests.engine.helpers import (
    TOPICS,
    answers,
    ask,
    feed,
    feedback,
    fingerprint,
    item,
    joins,
    labelled,
    names,
    restarted,
    settings,
    text_about,
    tombstone,
)
from tests.model.helpers import encoded

SECRET = "xylophonist"


def engine_of(model="ensemble", **fields):
    chosen = settings(tenant_field="org", **fields)
    options = {"vectors.width": 64, "dense-linear.learned_start": 0.2} if "+" in model else {}
    name = model.removesuffix("+vectors")
    return Engine(replace(chosen, model=ModelSettings(name, vectors="+" in model, options=options)))


def of(tenant, events):
    return [replace(event, tenant=tenant) for event in events]


def shifted(events, by):
    """Return the events with each topic's label given to another topic."""
    turned = dict(zip(TOPICS, TOPICS[by:] + TOPICS[:by], strict=True))
    return [replace(event, labels=[turned[event.labels[0]]]) for event in events]


def two_tenants(**fields):
    """Both use the same ids, words and labels, and `b` means something else by each label."""
    engine = engine_of(**fields)
    pairs = zip(of("a", labelled(200)), of("b", shifted(labelled(200), 1)), strict=True)
    feed(engine, [event for pair in pairs for event in pair])
    return engine


def top(engine, tenant, topic="bread"):
    return names(ask(engine, [item(0, topic, tenant=tenant)])[0])[:1]


def busy_stream(seed, count, tenants=6):
    """Return every kind of input. Each tenant's labels end in its name, and its words do not."""
    rng, inputs = random.Random(seed), []
    for i in range(count):
        tenant = f"t{min(rng.randrange(tenants), rng.randrange(tenants))}"
        topic, other = rng.choices(TOPICS, k=2)
        label, another = f"{topic} of {tenant}", f"{other} of {rng.choice(['t0', tenant])}"
        text = f"{text_about(topic, rng)} w{i}"
        event = Event(rng.randrange(40), text, labels=[label], tenant=tenant, vector=encoded(text))
        variations = [
            replace(event, labels=None),
            replace(event, text=None, vector=None),
            replace(event, known=[another], features={"plan": 2.0}),
            replace(event, allow=[label, another]),
            replace(event, partial=True, rejected=[another]),
            Event(event.id, tombstone=True, tenant=tenant),
        ]
        inputs.append(rng.choice(variations) if i % 2 else event)
    return inputs


@pytest.mark.parametrize("model", [*MODELS, "fast+vectors"])
def test_no_label_word_or_example_crosses_between_tenants(model):
    engine, inputs = engine_of(model), busy_stream(1, 1200)
    rng = random.Random(2)
    for at in range(0, len(inputs), 40):
        text = f"{SECRET} {text_about('fish', rng)}"
        inputs.insert(at, Event(None, text, labels=["fish of t0"], tenant="t0"))
    published = list(filter(None, answers(engine, inputs)))
    assert sum(len(x.predictions) for x in published) > 2 * len(published)
    for prediction in published:
        assert all(name.endswith(f" of {prediction.tenant}") for name in names(prediction))

    def answer(tenant, text):
        [prediction] = ask(engine, [Event(0, text, tenant=tenant)], explain=True)
        return prediction.predictions

    misspelled, unseen = SECRET[:4] + SECRET[5:], "harpsichord"
    if model != "popularity":
        assert answer("t0", SECRET) != answer("t0", unseen)
    for tenant in "t1", "t5":
        assert answer(tenant, SECRET) == answer(tenant, misspelled) == answer(tenant, unseen)
    assert answer("stranger", SECRET) == []


@pytest.mark.parametrize("fields", [{}, {"precision": 0.7}, {"memory": 6 << 20}], ids=str)
def test_results_depend_on_neither_batches_nor_restarts(fields):
    inputs, rng = busy_stream(3, 6000), random.Random(0)
    whole, parts = engine_of(**fields), engine_of(**fields)
    expected, published, at = feed(whole, inputs), [], 0
    while at < len(inputs):
        size = rng.choice([1, 7, 900])
        published += feed(parts, inputs[at : at + size])
        parts, at = restarted(parts) if size > 7 else parts, at + size
    assert published == expected
    assert fingerprint(parts) == fingerprint(whole)
    assert "memory" not in fields or whole.report().published.evictions["features"]


def test_the_same_words_and_labels_mean_what_each_tenant_taught():
    engine = two_tenants()
    assert (top(engine, "a"), top(engine, "b"), top(engine, "c")) == (["bread"], ["fish"], [])
    assert sorted(engine.tenants) == ["a", "b"]


def test_ids_are_each_tenants_own_and_are_published_as_they_came():
    engine = two_tenants()
    [first, second, *_] = answers(engine, [item(7, tenant="a"), item(7, "soup", tenant=12)])
    assert (first.id, first.tenant, second.id, second.tenant) == (7, "a", 7, 12)
    feed(engine, [feedback(7, "broth", tenant="12"), replace(tombstone(7), tenant="b")])
    assert joins(engine) == {"joined": 1}
    assert (top(engine, 12, "soup"), engine.report().held_by_state["waiting"]) == (["broth"], 1)


def test_label_commands_are_each_tenants_own():
    engine = two_tenants()
    commands = [
        LabelCommand("rename", "bread", to="loaf", tenant="a"),
        LabelCommand("retire", "fish", tenant="b"),
    ]
    feed(engine, [*commands, LabelCommand("describe", "tea", text="green leaves", tenant="c")])
    assert (top(engine, "a"), top(engine, "a", "fish")) == (["loaf"], ["fish"])
    assert top(engine, "b") != ["fish"]
    assert top(engine, "b", "soup") == ["bread"]
    assert names(ask(engine, [Event(0, "green leaves", tenant="c")])[0]) == ["tea"]
    assert restarted(engine).label_commands() == commands
    assert "no tenant" in engine.apply([LabelCommand("retire", "fish")])[0]


def test_each_tenant_has_its_own_threshold():
    engine, rng = engine_of(precision=0.9), random.Random(0)
    noisy = [replace(x, labels=[rng.choice(TOPICS)]) for x in labelled(400, 1)]
    pairs = zip(of("clear", labelled(400)), of("noisy", noisy), strict=True)
    feed(engine, [event for pair in pairs for event in pair])
    clear, noisy = restarted(engine, frozen=True).tenant_reports(["clear", "noisy"])
    assert clear.estimated_precision >= 0.9
    assert noisy.threshold is None
    assert "no threshold is sure" in noisy.abstaining
    assert (top(engine, "clear"), top(engine, "noisy")) == (["bread"], [])


def test_each_tenants_quality_follows_its_latest_verdicts():
    engine = two_tenants()
    before = engine.tenant_reports(["a", "b"])
    feed(engine, [item("x", tenant="a"), feedback("x", "soup", tenant="a")])
    feed(engine, [feedback("x", "bread", tenant="a")])
    a, b = engine.tenant_reports(["a", "b"])
    assert (a.scored, a.labels, b) == (201, len(TOPICS), before[1])
    assert a.quality["P@1"] * 201 == pytest.approx(before[0].quality["P@1"] * 200 + 1)
    assert {x.label for x in engine.label_quality("a")} == set(TOPICS)
    assert "b: fish" in {x.label for x in engine.label_quality()}


def test_a_tenants_window_leaves_out_its_older_events():
    chosen = engine_of().settings
    engine = Engine(replace(chosen, metrics=replace(chosen.metrics, window=100)))
    feed(engine, of("a", labelled(300)))
    [report] = engine.tenant_reports(["a"])
    assert report.total_quality["P@1"] < report.quality["P@1"] == 1


def test_hierarchies_reviews_and_explanations_show_no_namespace():
    engine = engine_of(hierarchy="/", threshold=0.6, review_budget=1.0, suggestions=True)
    paths = [replace(x, labels=[f"/food/{x.labels[0]}"], known=["menu"]) for x in labelled(300)]
    feed(engine, of("org/team", paths))
    question = Event(5, "w0x1 w1x1", known=["menu"], tenant="org/team")
    predictions = engine.process(EventBatch.of([question]))
    [(_, review)] = predictions.reviews
    assert (review.id, review.tenant) == (5, "org/team")
    assert engine.review_queue(1) == [replace(review, id="5")]
    [explained] = ask(engine, [replace(question, text="w0x1")], threshold=0, explain=True)
    reasons = [reason.name for x in explained.predictions for reason in x.because]
    labels = [x.label for x in (*review.predictions, *review.suggestions, *explained.predictions)]
    assert all(label.startswith("/food") for label in labels)
    assert "w0x1" in reasons
    assert "".join(reasons).isprintable()


def test_what_a_replica_served_is_scored_for_its_tenant():
    engine = engine_of(replicas=True)
    served = [Served(1, [ScoredLabel(x, 0.9)], tenant) for tenant, x in [("a", "x"), ("b", "y")]]
    feed(engine, [*served, item(1, labels=["x"], tenant="a"), item(1, labels=["x"], tenant="b")])
    assert [x.quality["P@1"] for x in engine.tenant_reports("ab")] == [1, 0]


def test_a_forgotten_tenant_leaves_nothing_and_its_successor_starts_blank():
    engine = two_tenants(precision=0.5, review_budget=1.0)
    secrets = [
        Event(SECRET, SECRET, tenant=f"{SECRET} ltd"),
        *of(f"{SECRET} ltd", [replace(x, labels=[SECRET, "x"]) for x in labelled(100)]),
        LabelCommand("rename", "x", to=f"{SECRET}s", tenant=f"{SECRET} ltd"),
    ]
    feed(engine, secrets)
    before = ask(engine, [item(0, tenant="a"), item(0, tenant="b")])
    assert SECRET in repr(fingerprint(engine))
    engine.forget_tenant(f"{SECRET} ltd")
    assert SECRET not in repr(fingerprint(engine))
    assert ask(engine, [item(0, tenant="a"), item(0, tenant="b")]) == before
    feed(engine, [item(1, "soup", labels=["x"], tenant="next")])
    assert names(ask(engine, [item(0, tenant="next")], threshold=0)[0]) == ["x"]
    [report] = engine.tenant_reports(["next"])
    assert (report.learned, report.labels, report.scored) == (1, 1, 1)


@pytest.mark.parametrize("model", ["ensemble", "low-rank"])
def test_a_flood_from_one_tenant_evicts_only_its_own(model):
    engine, rng = engine_of(model, memory=12 << 20), random.Random(0)
    feed(engine, of("quiet", labelled(100)))
    questions = of("quiet", labelled(50, seed=9))
    before = [names(x)[0] for x in ask(engine, questions)]
    flood = [
        Event(None, " ".join(f"f{rng.randrange(9000)}" for _ in range(12)), labels=[f"l{i % 5000}"])
        for i in range(20_000)
    ]
    feed(engine, of("busy", flood))
    assert all(engine.report().published.evictions.values())
    assert [names(x)[0] for x in ask(engine, questions)] == before
    assert engine.tenant_reports(["quiet"])[0].labels == len(TOPICS)


@pytest.mark.parametrize("disk", [0, 1 << 20])
def test_a_flood_of_waiting_items_displaces_only_its_own(disk):
    engine = engine_of("popularity", hold_memory=1 << 20, hold_disk=disk)
    feed(engine, [item(n, tenant=f"quiet {n % 5}") for n in range(50)])
    feed(engine, [item(n, tenant="busy") for n in range(3000)])
    engine = restarted(engine)
    feed(engine, [item(n, tenant="busy") for n in range(3000, 10_000)])
    feed(engine, [feedback(n, "bread", tenant=f"quiet {n % 5}") for n in range(50)])
    assert joins(engine)["evicted"] > 5000
    assert joins(engine)["joined"] == 50


def test_events_without_a_tenant_or_beyond_the_limit_are_refused():
    engine = engine_of(memory=8 << 20)
    limit = engine.report().most_tenants
    events = [item(0, tenant=n) for n in range(limit + 1)] + [item(0), item(1, tenant=0)]
    predictions = engine.process(EventBatch.of(events))
    assert list(predictions.rows) == [*range(limit), limit + 2]
    assert "raise it, or forget a tenant" in predictions.refusals[limit]
    assert "no tenant is given" in predictions.refusals[limit + 1]
    with pytest.raises(InputError, match="no tenant is given"):
        ask(engine, [item(0)])
    with pytest.raises(StateError, match="raise --memory"):
        restarted(engine, replace(engine.settings, memory=7 << 20))


def test_a_state_keeps_having_tenants_or_not():
    with_tenants, without = engine_of("sparse-index"), Engine(settings())
    with pytest.raises(StateError, match="pass --tenant-field org"):
        restarted(with_tenants, without.settings)
    with pytest.raises(StateError, match="learned without tenants"):
        restarted(without, with_tenants.settings)
    with pytest.raises(InputError, match="has no tenants"):
        ask(without, [item(0, tenant="a")])
