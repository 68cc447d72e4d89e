import pytest

from streamxml.errors import SettingsError
from streamxml.events.event import Event
from streamxml.events.predictions import ScoredLabel, Served
from tests.engine.helpers import feed, feedback, gains, item, joins, restarted, settings, trained

CONFIRMING = {"confirm_after": 60.0, "top_k": 1}


def tick(ts):
    """An event that only moves the clock."""
    return Event(text="", ts=ts)


def test_silence_confirms_what_was_published_once_the_time_is_up():
    engine = trained(**CONFIRMING)
    assert gains(engine, [item(1, ts=0), tick(59)]) == (0, 0, 0)
    engine = restarted(engine)
    assert gains(engine, [tick(60), tick(200)]) == (1, 1, 1)
    assert joins(engine) == {"confirmed": 1}


def test_feedback_in_time_is_the_only_verdict():
    engine = trained(**CONFIRMING)
    assert gains(engine, [item(1, ts=0), feedback(1, "fish"), tick(100)]) == (1, 0, 1)
    assert joins(engine) == {"joined": 1}


@pytest.mark.parametrize("author", [None, "machine"])
def test_later_feedback_is_a_correction(author):
    engine = trained(**CONFIRMING)
    inputs = [item(1, ts=0), tick(100), feedback(1, "fish", labelled_by=author)]
    assert gains(engine, inputs) == (2, 0, 1)
    assert joins(engine) == {"confirmed": 1, "corrected": 1}


def test_an_empty_prediction_is_never_confirmed_and_goes_on_waiting():
    engine = trained(threshold=0.9, **CONFIRMING)
    assert gains(engine, [Event(1, "unheard of", ts=0), tick(100), tick(200)]) == (0, 0, 0)
    assert gains(engine, [feedback(1, "fish")]) == (1, 0, 1)


def test_items_on_disk_are_confirmed_too():
    engine = trained(hold_memory=20_000, **CONFIRMING)
    feed(engine, [item(n, ts=0) for n in range(200)])
    assert engine.items_on_disk > 150
    assert gains(engine, [tick(100)]) == (200, 200, 200)


def test_with_replicas_what_they_served_is_confirmed():
    engine = restarted(trained(), settings(replicas=True, **CONFIRMING))
    feed(engine, [item(1, ts=0), Served(1, [ScoredLabel("rye", 0.9)]), item(2, ts=0), tick(100)])
    assert gains(engine, [feedback(1, "rye")]) == (0, 0, 0)
    assert joins(engine) == {"confirmed": 1, "repeated": 1}


def test_a_wait_beyond_the_hold_time_is_refused():
    with pytest.raises(SettingsError, match="no longer than the hold time"):
        settings(confirm_after=100, hold_seconds=50)
