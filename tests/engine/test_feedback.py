import gc
import itertools
import sys
import tracemalloc

import pytest

from streamxml.engine.engine import Engine
from streamxml.events.event import Event
from streamxml.events.predictions import ScoredLabel, Served
from streamxml.items.clock import DOUBTED_RUN
from tests.engine.helpers import (
    answers,
    ask,
    feed,
    feedback,
    gains,
    hits,
    item,
    joins,
    labelled,
    names,
    restarted,
    settings,
    tombstone,
    trained,
)


@pytest.mark.parametrize("order", [1, -1])
def test_item_and_feedback_join_in_either_order(order):
    engine = Engine(settings())
    outputs = answers(engine, [item(7), feedback("7", "new")][::order])[::order]
    assert (outputs[0].id, names(outputs[0]), outputs[1]) == (7, [], None)
    assert (engine.learned, hits(engine), joins(engine)) == (1, (0, 1), {"joined": 1})
    assert names(ask(engine, [item(8)])[0]) == ["new"]


def test_feedback_after_a_thousand_updates_and_a_restart_scores_what_was_published():
    engine = Engine(settings())
    feed(engine, [item("a", "fish", labels=["bread"]), item("early", "fish")])
    feed(engine, labelled(1000))
    engine = restarted(engine)
    assert names(ask(engine, [item("early", "fish")])[0])[0] == "fish"
    assert gains(engine, [feedback("early", "fish")]) == (1, 0, 1)


def test_an_item_without_feedback_expires_by_event_time_and_teaches_nothing():
    engine = trained(hold_seconds=100)
    feed(engine, [item(1, ts=1000), item(2, ts=1050), item(3, ts=1101)])
    assert joins(engine) == {"expired": 1}
    assert gains(engine, [feedback(1, "bread", ts=1102)]) == (0, 0, 0)
    assert gains(engine, [feedback(2, "bread", ts=1102)]) == (1, 1, 1)
    feed(engine, [item(4, ts=2000)])
    assert joins(engine) == {"expired": 2, "joined": 1, "unmatched": 1}
    assert engine.report().held == 1


def test_feedback_with_a_far_later_time_expires_nothing():
    engine = trained(hold_seconds=100)
    inputs = [item(1, ts=0), item(2, ts=1), *(feedback(i, "bread", ts=1e9) for i in (1, 2))]
    assert gains(engine, inputs) == (2, 2, 2)


def test_items_without_a_time_outlive_the_first_one_that_has_one():
    assert gains(trained(), [item(1), item(2, ts=1.7e9), feedback(1, "bread")]) == (1, 1, 1)


@pytest.mark.parametrize("item_at", range(4))
def test_a_repeat_is_ignored_a_correction_is_learned_and_the_id_is_scored_once(item_at):
    engine = trained()
    inputs = [feedback(1, "bread", "cake"), feedback(1, "cake", "bread"), feedback(1, "rye")]
    inputs.insert(item_at, item(1))
    assert gains(engine, inputs) == (2, 0, 1)
    assert joins(engine) == {"joined": 1, "repeated": 1, "corrected": 1}
    assert names(ask(engine, [item(2, allow=["rye"])])[0]) == ["rye"]


def test_a_redelivered_pair_counts_once_and_new_content_under_an_old_id_counts_again():
    engine = trained()
    assert gains(engine, [item(1), feedback(1, "bread")] * 2) == (1, 1, 1)
    assert gains(engine, [item(1, "fish"), feedback(1, "bread")]) == (1, 0, 1)


def test_an_item_that_comes_again_with_its_labels_stops_waiting():
    engine = trained(hold_seconds=10)
    inputs = [item(1, ts=0), item(1, labels=["bread"], ts=1), feedback(1, "bread"), item(2, ts=99)]
    assert gains(engine, inputs) == (1, 1, 1)
    assert joins(engine) == {"repeated": 1}


def test_a_rejection_alone_teaches_and_leaves_the_scoring_to_fuller_feedback():
    engine = trained()
    [before] = answers(engine, [item(1)])
    assert gains(engine, [Event(1, rejected=["bread"])]) == (1, 0, 0)
    [after] = ask(engine, [item(1, allow=["bread"])])
    assert after.predictions[0].score < before.predictions[0].score
    assert gains(engine, [feedback(1, "cake")]) == (1, 0, 1)


def test_a_tombstone_is_counted_and_forgets_the_item():
    engine = trained()
    inputs = [item(1), tombstone("1"), tombstone("absent"), tombstone(None), feedback(1, "bread")]
    assert gains(engine, inputs) == (0, 0, 0)
    assert (engine.report().events["tombstone"], joins(engine)) == (3, {"forgotten": 1})


def test_the_delay_of_feedback_is_measured_in_event_time():
    engine = trained()
    feed(engine, [item(1, ts=100), feedback(1, "bread", ts=130), feedback(1, "cake", ts=900)])
    report = engine.report()
    assert (report.delay_seconds, report.delay_counts[:4]) == (30, [0, 0, 1, 0])


def test_an_item_larger_than_the_budget_displaces_no_other():
    engine = trained(hold_memory=5000, hold_disk=0)
    feed(engine, [item(1), Event(2, "word " * 2000)])
    assert (engine.report().held, joins(engine)) == (1, {"evicted": 1})


@pytest.mark.parametrize(
    "make",
    [
        lambda i: [Event(i, "a", ts=float(i))],
        lambda i: [Event(f"{i:🍞>40}", "é" * 300, ts=float(i)), feedback(f"{i:🍞>40}", "x")],
        lambda i: [feedback(i, "x"), feedback(i, "y")],
    ],
    ids=["tiny items", "answered items", "early feedback"],
)
def test_held_items_really_fit_their_budget(make):
    budget = 1 << 19
    engine = Engine(settings("popularity", hold_memory=budget, hold_disk=0))
    # The model's scratch space grows to the batch first, so that only held items are traced.
    feed(engine, [item(-1, labels=["x"]), *(x for i in range(-202, -2) for x in make(i))])
    tracemalloc.start()
    try:
        for first in range(0, 4000, 200):
            feed(engine, [x for i in range(first, first + 200) for x in make(i)])
        gc.collect()
        sys._clear_type_cache()  # Calls to kernels fill it with attribute names.
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert budget / 3 < allocated <= budget
    assert 0.99 * budget < engine.report().memory["held items"] <= budget


SERVED = Served(1, [ScoredLabel("only-the-replica-knows", 0.9), ScoredLabel("bread", 0.1)])


@pytest.mark.parametrize(
    "inputs",
    [
        *itertools.permutations([item(1), SERVED, feedback(1, "only-the-replica-knows")]),
        *itertools.permutations([item(1, labels=["only-the-replica-knows"]), SERVED]),
    ],
)
def test_with_replicas_the_learner_scores_what_they_served_in_any_order(inputs):
    engine = restarted(trained(challengers=["popularity"]))
    right, _ = hits(engine)
    challenger_right, _ = hits(engine, model=1)
    for one in [*inputs, SERVED]:
        engine = restarted(engine, settings(challengers=["popularity"], replicas=True))
        assert feed(engine, [one]) == [None]
    assert (engine.learned, hits(engine)) == (401, (right + 1, 401))
    assert hits(engine, model=1) == (challenger_right, 401)


def test_with_replicas_learning_does_not_wait_for_them():
    engine = Engine(settings(replicas=True))
    assert gains(engine, [item(1, labels=["bread"])]) == (1, 0, 0)


NOW, YEAR = 1.7e9, 3.2e7


def items(ids, start, step=1):
    return [item(id, ts=start + step * n) for n, id in enumerate(ids)]


@pytest.mark.parametrize("wrong", [NOW + 8 * 3600, NOW + YEAR, 9e10, 0])
@pytest.mark.parametrize("place", [0, 1, 20])
def test_a_wrong_time_neither_expires_what_is_held_nor_stops_the_clock(wrong, place):
    engine, inputs = Engine(settings(hold_seconds=100)), items(range(40), NOW)
    inputs.insert(place, item("wrong", ts=wrong))
    inputs += [feedback(id, "bread") for id in range(39)]
    assert gains(engine, inputs)[0] == 39
    feed(engine, [item("later", ts=NOW + 200)])
    assert (joins(engine), engine.report().held) == ({"joined": 39, "expired": 2}, 1)


def test_a_true_leap_expires_the_items_before_it_and_keeps_those_that_showed_it():
    engine = Engine(settings(hold_seconds=100))
    for one in [*items("abc", NOW), *items(range(DOUBTED_RUN), NOW + YEAR)]:
        engine = restarted(engine)
        feed(engine, [one])
    assert (joins(engine), engine.report().held) == ({"expired": 3}, DOUBTED_RUN)


def test_feedback_that_comes_early_during_a_leap_still_meets_its_item():
    first, *rest = items(range(2 * DOUBTED_RUN), NOW + YEAR)
    inputs = [item("old", ts=NOW), first, feedback(rest[-1].id, "bread"), *rest]
    assert gains(Engine(settings(hold_seconds=100)), inputs)[0] == 1


def test_items_that_are_days_apart_expire_late_and_never_early():
    day = 86_400
    engine = Engine(settings(hold_seconds=20 * day))
    for id, one in enumerate(items(range(100), NOW, day)):
        feed(engine, [one])
        assert min(id, 20) < engine.report().held <= 21 + DOUBTED_RUN
