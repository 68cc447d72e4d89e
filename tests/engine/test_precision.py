import random

import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.errors import SettingsError
from streamxml.events.event import Event, EventBatch
from tests.engine.helpers import (
    TOPICS,
    answers,
    ask,
    feed,
    feedback,
    item,
    restarted,
    settings,
    text_about,
    trained,
)


def doubtful(count, seed=0, labels=1):
    """Generated events, some of which speak of topics that are not their labels."""
    rng, events = random.Random(seed), []
    for n in range(count):
        spoken = rng.sample(TOPICS, labels + rng.choice([0, 0, 1, 2]))
        text = " ".join(text_about(topic, rng) for topic in rng.sample(spoken, len(spoken)))
        events.append(Event(f"{seed}-{n}", text, labels=spoken[:labels]))
    return events


def share_right(events, predictions):
    pairs = zip(events, predictions, strict=True)
    right = [x.label in event.labels for event, p in pairs for x in p.predictions]
    return sum(right) / len(right)


@pytest.mark.parametrize(("labels", "target"), [(1, 0.8), (1, 0.9), (2, 0.85)])
def test_the_threshold_holds_the_target_and_publishes_about_all_that_it_can(labels, target):
    engine, events = Engine(settings("fast", precision=target)), doubtful(6000, labels=labels)
    published = answers(engine, events)[3000:]
    right = share_right(events[3000:], published)
    assert target - 0.01 <= right <= target + 0.04
    assert engine.report().estimated_precision == pytest.approx(right, abs=0.03)


def test_it_abstains_until_there_is_evidence_and_says_why():
    engine = Engine(settings(precision=0.8))
    assert not any(p.predictions for p in answers(engine, doubtful(40)))
    report = engine.report()
    assert (report.threshold, report.estimated_precision) == (None, None)
    assert "only 40 labelled items" in report.abstaining
    feed(engine, doubtful(1500, seed=1))
    assert engine.report().abstaining is None
    assert 0 < engine.report().threshold < 1


def test_a_target_out_of_reach_is_named():
    rng, engine = random.Random(0), Engine(settings(precision=0.9))
    noise = [replace(event, labels=[rng.choice(TOPICS)]) for event in doubtful(1000)]
    assert not any(p.predictions for p in answers(engine, noise))
    assert "no threshold is sure to be 90.0% right" in engine.report().abstaining


def test_the_threshold_is_saved_and_replicas_use_it():
    engine, questions = Engine(settings(precision=0.9)), doubtful(200, seed=1)
    feed(engine, doubtful(1500))
    replica = restarted(engine, frozen=True)
    assert replica.report().threshold == engine.report().threshold
    assert answers(replica, questions) == ask(engine, questions)
    assert 20 < sum(not p.predictions for p in ask(engine, questions)) < 180
    assert all(p.predictions for p in ask(engine, questions, threshold=0))


def test_a_new_target_takes_effect_at_the_restart():
    engine = Engine(settings())
    feed(engine, doubtful(1500))
    low, high = (restarted(engine, settings(precision=p)).report().threshold for p in (0.7, 0.9))
    assert 0 < low < high < 1
    assert restarted(engine, settings(threshold=0.3)).report().threshold == 0.3


def test_a_precision_and_a_threshold_together_are_refused():
    with pytest.raises(SettingsError, match="either a precision or a threshold"):
        settings(precision=0.9, threshold=0.5)


def test_suggestions_are_the_best_labels_that_fell_short():
    engine = restarted(trained(), settings(threshold=0.5, top_k=1, suggestions=True))
    sure, unsure = answers(engine, [item(1), Event(2, "noise1")])
    assert [x.label for x in sure.predictions] == ["bread"]
    assert unsure.predictions == []
    assert (len(sure.suggestions), len(unsure.suggestions)) == (4, 5)
    assert unsure.suggestions == ask(engine, [Event(2, "noise1")], threshold=0, k=5)[0].predictions
    assert b"suggestions" not in feed(trained(threshold=0.5), [Event(2, "noise1")])[0]


def review(engine, events, batch=50):
    """Label only what the engine asks for. Return its reviews, and what it published."""
    truth, reviews, published = {event.id: event.labels for event in events}, [], []
    for start in range(0, len(events), batch):
        items = [replace(event, labels=None) for event in events[start : start + batch]]
        answered = engine.process(EventBatch.of(items))
        assert all(items[row].id == one.id for row, one in answered.reviews)
        feed(engine, [feedback(one.id, *truth[one.id]) for _, one in answered.reviews])
        reviews += [one for _, one in answered.reviews]
        published += answered.labels()
    return reviews, published


def test_reviews_stay_within_their_budget_and_are_the_doubtful_items():
    engine, events = Engine(settings("fast", review_budget=0.2)), doubtful(3000)
    reviews, _ = review(engine, events)
    assert 0.18 * len(events) < len(reviews) <= 0.2 * len(events)
    assert engine.report().reviews == {"uncertain": len(reviews), "audit": 0}
    one_topic = [len(one.text.split()) == 4 for one in reviews[200:]]
    assert sum(one_topic) < 0.05 * len(one_topic)


def test_an_audit_measures_precision_when_nothing_else_is_labelled():
    engine = Engine(settings("fast", precision=0.85, review_budget=0.2, audit=0.1, top_k=1))
    events = doubtful(8000)
    reviews, published = review(engine, events)
    pairs = zip(events[4000:], published[4000:], strict=True)
    right = [labels[0].label in event.labels for event, labels in pairs if labels]
    assert sum(right) / len(right) == pytest.approx(0.86, abs=0.03)
    assert engine.report().estimated_precision == pytest.approx(sum(right) / len(right), abs=0.04)
    audits = [one for one in reviews if one.reason == "audit" and one.predictions]
    assert len(audits) == pytest.approx(0.1 * sum(map(bool, published)), rel=0.25)
    assert len(reviews) - len(audits) <= 0.2 * len(events) + 32


def test_complaints_do_not_bias_an_audit():
    engine, events = Engine(settings("fast", threshold=0.5, audit=0.4, top_k=1)), doubtful(4000)
    right = []
    for start in range(0, len(events), 200):
        part = events[start : start + 200]
        pairs = [(e, labels) for e, labels in zip(part, review(engine, part)[1], strict=True)]
        right += [labels[0].label in e.labels for e, labels in pairs if labels]
        wrong = [e for e, labels in pairs if labels and labels[0].label not in e.labels]
        feed(engine, [feedback(event.id, *event.labels) for event in wrong])
    report = engine.report()
    assert report.estimated_precision == pytest.approx(sum(right[-800:]) / 800, abs=0.05)
    assert report.published.window.figures["precision"] < report.estimated_precision - 0.1


def test_the_queue_lists_reviews_until_they_have_a_verdict():
    engine = restarted(trained(), settings(review_budget=1.0, threshold=0.5, hold_memory=8000))
    feed(engine, [Event(n, f"noise{n}") for n in range(20)] + [item(20, labels=["bread"])])
    feed(engine, [feedback(19, "fish"), Event(18, tombstone=True)])
    engine = restarted(engine)
    engine.forget([17])
    queue = engine.review_queue(100)
    assert [(one.id, one.text) for one in queue] == [(n, f"noise{n}") for n in range(16, -1, -1)]
    assert all(len(one.suggestions) == 5 for one in queue)
    assert engine.review_queue(2) == queue[:2]
