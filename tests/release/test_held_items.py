"""A state that release 0.1.0 saved with a challenger and every kind of held entry."""

import lzma
from pathlib import Path

import pytest

from streamxml.state.store import Store
from tests.engine.helpers import feedback, gains, item, joins, settings

STATE = Path(__file__).with_name("held-0.1.0.xz")


@pytest.fixture(params=[{}, {"top_k": 2, "hold_memory": 1500}], ids=["as saved", "other settings"])
def engine(request, tmp_path):
    store = Store(tmp_path)
    store.path(1).write_bytes(lzma.decompress(STATE.read_bytes()))
    wanted = settings("fast", challengers=["popularity"], hold_seconds=1000, **request.param)
    return store.load(wanted)[0]


def test_every_entry_is_taken_over(engine):
    assert engine.report().held_by_state == {"waiting": 2, "joined": 1, "orphan": 1}


def test_feedback_is_learned_and_scores_what_was_published(engine):
    assert gains(engine, [item("new"), feedback("waiting", "fish")]) == (1, 1, 1)
    assert gains(engine, [feedback("waiting", "cake")]) == (1, -1, 0)


def test_a_repeat_is_ignored_and_a_correction_is_learned(engine):
    assert gains(engine, [feedback("joined", "cake")]) == (0, 0, 0)
    assert gains(engine, [feedback("joined", "bread")]) == (1, 0, 0)


def test_early_feedback_meets_its_item(engine):
    assert gains(engine, [item("early", "beans")]) == (2, 1, 1)


def test_the_clock_goes_on(engine):
    gains(engine, [item("later", ts=1200)])
    assert joins(engine)["expired"] == 1
    assert gains(engine, [feedback("old", "bread"), feedback("waiting", "fish")])[0] == 1
