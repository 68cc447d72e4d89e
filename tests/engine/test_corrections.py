import random

import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import ScoredLabel, Served
from streamxml.metrics.settings import LabelCounts, MetricSettings
from tests.engine.helpers import (
    TOPICS,
    answers,
    feed,
    feedback,
    gains,
    hits,
    item,
    joins,
    labelled,
    restarted,
    settings,
    trained,
)


def held(events):
    return [replace(event, labels=None) for event in events]


def verdicts(events):
    return [feedback(event.id, *event.labels) for event in events]


def misled(events, seed=0):
    rng = random.Random(seed)
    return [feedback(event.id, *rng.sample([*TOPICS, "typo"], 2)) for event in events]


@pytest.mark.parametrize("window", [10_000, 100], ids=["in the window", "past the window"])
def test_the_figures_are_those_of_the_latest_verdicts(window):
    counts = LabelCounts(1000, {topic: 10 * n for n, topic in enumerate(TOPICS)})
    metrics = MetricSettings(window=window, label_counts=counts)
    clean, messy = (trained(metrics=metrics, challengers=["popularity"]) for _ in range(2))
    events = labelled(300, seed=1)
    feed(clean, held(events) + verdicts(events))
    feed(messy, held(events) + misled(events) + misled(events, seed=1))
    messy = restarted(messy)
    feed(messy, verdicts(events))
    for ours, theirs in zip(messy.report().models, clean.report().models, strict=True):
        assert ours.total.figures == pytest.approx(theirs.total.figures)
        assert ours.window.figures == pytest.approx(theirs.window.figures)
        assert ours.total.events == 700 == ours.added.events - ours.retracted.events
    assert messy.label_quality() != [] != clean.label_quality()
    assert [(x.label, x.true, x.hits) for x in messy.label_quality()] == [
        (x.label, x.true, x.hits) for x in clean.label_quality()
    ]


def test_label_counts_follow_the_latest_verdicts():
    clean, messy, events = trained(), trained(), labelled(200, seed=1)
    feed(clean, held(events) + verdicts(events))
    feed(messy, held(events) + misled(events) + verdicts(events))

    def weight_of_a_new_event(engine):
        _, before = engine.report().published.total.ratios["PSP@5"]
        feed(engine, [item("last", labels=["typo", "bread", "soup"])])
        return engine.report().published.total.ratios["PSP@5"][1] - before

    assert weight_of_a_new_event(restarted(messy)) == pytest.approx(weight_of_a_new_event(clean))
    assert messy.report().propensity == (0.55, 1.5, 600)


def test_the_sums_behind_the_counters_never_fall():
    engine, events = trained(), labelled(30, seed=1)
    feed(engine, held(events) + verdicts(events))
    for wrong in misled(events):
        before = engine.report().published
        feed(engine, [wrong])
        after = engine.report().published
        for sums in "added", "retracted":
            then, now = getattr(before, sums).ratios, getattr(after, sums).ratios
            assert all(now[x][0] >= then[x][0] for x in now if x != "ECE")
    assert hits(engine)[0] < engine.report().published.added.ratios["P@1"][0]


def test_published_scores_follow_the_latest_verdicts():
    rng, events, timed = random.Random(0), labelled(4000), []
    for at, event in enumerate(events):
        timed.append((at, replace(event, labels=None)))
        if rng.random() < 0.2:
            timed.append((at + 0.5, feedback(event.id, rng.choice(TOPICS))))
            at += 30
        timed.append((at + 0.5, feedback(event.id, *event.labels)))
    engine = Engine(settings("fast"))
    feed(engine, [event for _, event in sorted(timed, key=lambda pair: pair[0])])
    questions = labelled(300, seed=1)
    for asked in restarted(engine, frozen=True), engine:
        best = [p.predictions[0] for p in answers(asked, held(questions))]
        assert [x.label for x in best] == [event.labels[0] for event in questions]
        assert sum(x.score >= 0.95 for x in best) > 280


def test_a_partial_verdict_changes_only_the_labels_that_it_names():
    engine = trained()
    assert gains(engine, [item(1), feedback(1, "bread")]) == (1, 1, 1)
    assert gains(engine, [feedback(1, "cake", partial=True)]) == (1, 0, 0)
    assert gains(engine, [feedback(1, "cake", "bread")]) == (0, 0, 0)
    assert gains(engine, [Event(1, rejected=["bread"])]) == (1, -1, 0)


def test_a_machine_never_overrules_a_person():
    engine = trained()
    guess = feedback(1, "cake", labelled_by="machine")
    assert gains(engine, [item(1), guess, feedback(1, "bread")]) == (2, 1, 1)
    assert gains(engine, [guess]) == (0, 0, 0)
    assert joins(engine) == {"joined": 1, "corrected": 1, "overruled": 1}


def test_a_person_who_agrees_with_a_machine_makes_the_verdict_their_own():
    engine = trained()
    guess = feedback(1, "bread", labelled_by="machine")
    inputs = [item(1), guess, feedback(1, "bread"), replace(guess, labels=["cake"])]
    assert gains(engine, inputs) == (1, 1, 1)


def test_a_verdict_under_a_new_name_is_a_repeat():
    engine = trained()
    feed(engine, [item(1), feedback(1, "bread"), LabelCommand("rename", "bread", "loaf")])
    assert gains(engine, [feedback(1, "loaf")]) == (0, 0, 0)
    assert gains(engine, [feedback(1, "fish")]) == (1, -1, 0)


def test_a_correction_outlives_a_change_of_models_and_top_k():
    engine = trained(challengers=["popularity"])
    feed(engine, [item(1), feedback(1, "fish")])
    engine = restarted(engine, settings(top_k=2))
    engine = restarted(engine, settings(challengers=["popularity"], top_k=7))
    assert gains(engine, [feedback(1, "bread")]) == (1, 1, 0)
    assert hits(engine, model=1) == (0, 0)


@pytest.mark.parametrize("served_at", range(4))
def test_with_replicas_the_latest_verdict_meets_what_they_served(served_at):
    engine = restarted(trained(), settings(replicas=True))
    inputs = [item(1), feedback(1, "fish"), feedback(1, "rye")]
    inputs.insert(served_at, Served(1, [ScoredLabel("rye", 0.9)]))
    assert gains(engine, inputs) == (2, 1, 1)


def test_feedback_for_an_event_that_came_with_labels_is_counted():
    engine = trained()
    assert gains(engine, [item(1, labels=["fish"]), feedback(1, "bread")]) == (1, 0, 1)
    assert engine.report().held_by_state == {"waiting": 0, "joined": 0, "orphan": 1}
