import pytest

from streamxml.engine.engine import Engine
from streamxml.events.event import Event
from tests.engine.helpers import (
    answers,
    feed,
    feedback,
    gains,
    item,
    joins,
    labelled,
    names,
    restarted,
    settings,
    tombstone,
)


@pytest.fixture
def engine():
    engine = Engine(settings(upsert=True, hold_seconds=100))
    feed(engine, labelled(300))
    return engine


@pytest.mark.parametrize("hold_memory", [None, 20_000], ids=["in memory", "on disk"])
def test_rows_sent_again_leave_the_model_of_the_rows_sent_once(hold_memory):
    once, often = (Engine(settings(upsert=True, hold_memory=hold_memory)) for _ in range(2))
    rows = labelled(200)
    published = feed(often, rows[:100] * 2) + feed(often := restarted(often), rows + rows)
    assert list(filter(None, published)) == feed(once, rows)
    assert often.report().models == once.report().models
    assert joins(often) == {"unchanged": 400}


def test_labels_that_come_later_in_the_row_join_the_prediction_that_was_served(engine):
    [first] = answers(engine, [item(1, "fish")])
    feed(engine, [Event(n, "w1x0 w1x1 w1x2 w1x3 w1x4", labels=["new"]) for n in range(10, 99)])
    assert names(first)[0] == "fish"
    assert feed(engine, [item(1, "fish")]) == [None]
    assert gains(engine, [item(1, "fish", labels=["fish"])]) == (1, 1, 1)


@pytest.mark.parametrize("correction", [item(1, labels=["bread"]), feedback(1, "bread")])
def test_other_labels_are_a_correction(engine, correction):
    assert gains(engine, [item(1, labels=["fish"])]) == (1, 0, 1)
    assert gains(engine, [correction]) == (1, 1, 0)
    assert joins(engine) == {"corrected": 1}


def test_a_row_that_still_has_its_old_labels_does_not_undo_feedback(engine):
    row = item(1, labels=["fish"])
    assert gains(engine, [row, feedback(1, "bread"), row, item(1)]) == (2, 1, 1)


@pytest.mark.parametrize("labels", [None, ["bread"]])
def test_an_edited_item_is_predicted_again_and_keeps_its_verdict(engine, labels):
    feed(engine, [item(1), feedback(1, "bread")])
    learned = engine.learned
    [edited] = answers(engine, [item(1, "soup", labels=labels)])
    assert (names(edited)[0], engine.learned) == ("soup", learned)
    assert gains(engine, [feedback(1, "bread")]) == (0, 0, 0)
    assert gains(engine, [feedback(1, "fish")]) == (1, -1, 0)


def test_the_order_of_features_is_no_change_and_a_new_allow_list_is(engine):
    rows = [
        Event(1, features={"a": 1.0, "b": 2.0}),
        Event(1, features={"b": 2.0, "a": 1.0}),
        Event(1, features={"b": 2.0, "a": 1.0}, allow=["fish"]),
    ]
    assert [answer is not None for answer in feed(engine, rows)] == [True, False, True]


def test_a_row_stays_until_it_is_deleted(engine):
    row = item(1, labels=["bread"], ts=0)
    assert gains(engine, [row, item(2, ts=3000), row]) == (1, 1, 1)
    assert gains(engine, [tombstone(1), row]) == (1, 1, 1)
