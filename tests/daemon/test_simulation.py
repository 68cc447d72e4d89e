"""Crash the loop before and after every step of commit and snapshot, on the in-memory log."""

import itertools
import json
import random
import shutil

import pytest
from msgspec.structs import replace

from streamxml.service import snapshots
from streamxml.service.committer import Committer
from streamxml.state import engines, store
from streamxml.transport.base import Interrupted
from tests import daemons
from tests.faults import Killed, PlainDatabase, inject, until_done
from tests.memory_log import MemoryLog

START = 1_700_000_000
MESSY = replace(daemons.SMALL, hold_memory=4096, confirm_after=40.0)
DECIDING = replace(daemons.SMALL, precision=0.8, review_budget=0.2, audit=0.1, hold_memory=3 << 20)


@pytest.fixture
def faults(monkeypatch):
    return inject(monkeypatch)


def filled_log():
    """Two partitions of labelled items, unlabelled ones and bad records, and a feedback topic."""
    log = MemoryLog(poll_records=12)
    log.create("items", 2)
    log.create("feedback")
    items = [json.dumps(event).encode() for event in daemons.events(48)]
    items += [json.dumps(event).encode() for event in daemons.events(20, 48, labelled=False)]
    items += [b"{", b"[]", b""]
    random.Random(0).shuffle(items)
    for number, value in enumerate(items):
        log.append(f"items/{number % 2}", value)
    for event in daemons.feedback(20, 48):
        log.append("feedback/0", json.dumps(event).encode())
    return log


def learn(log, state, faults, settings=daemons.SMALL, guarantee="exactly-once"):
    details = {"feedback_topics": ("feedback",), "guarantee": guarantee, "exit_at_end": True}
    if settings.reviews:
        details["review_topic"] = "reviews"
    arguments = log.connect, "items", state, settings, {"keep_snapshots": 2}
    until_done(faults, lambda: daemons.learner(*arguments, **details).run())


def outcome_of(log, state):
    """Return all that anyone can see after a run."""
    engine = daemons.saved_engine(state)
    report = engine.report()
    outcome = {
        "model": daemons.fingerprint(engine),
        "quality": report.models[0].total,
        "joins": report.joins,
        "held": sorted(engine.held_items()),
        "on disk": engine.items_on_disk,
        "predictions": [record.value for record in log.read("items.predictions")],
        "dead letters": [(r.value, r.headers) for r in log.read("items.dead-letter")],
    }
    if engine.settings.reviews:
        outcome |= {
            "reviews": [x.value for x in log.read("reviews")],
            "threshold": report.threshold,
        }
    engine.database.close()
    shutil.rmtree(state)
    return outcome


def finish(log, state, faults, guarantee="exactly-once"):
    learn(log, state, faults, guarantee=guarantee)
    return outcome_of(log, state)


def finish_messy(state, faults):
    """Run on items that outgrow memory and whose labels are late, wrong or never sent, undo a bad
    stretch of labels, forget an item, and run on late corrections."""

    def send(topic, events, second):
        for event in events:
            log.append(f"{topic}/0", json.dumps(event).encode(), timestamp=START + second)

    log = MemoryLog(poll_records=25)
    log.create("feedback")
    log.create("items")
    send("items", daemons.events(10), 0)
    for second in range(10, 70, 20):
        send("items", daemons.events(20, second, labelled=False), second)
    send("feedback", [x | {"labels": ["mistaken"]} for x in daemons.feedback(5, 30)], 51)
    send("feedback", [x | {"labels": ["undone"]} for x in daemons.feedback(5, 50)], 52)
    learn(log, state, faults, MESSY)
    until_done(faults, lambda: daemons.unlearn(log.connect, state, times=(START + 52, START + 53)))
    until_done(faults, lambda: daemons.unlearn(log.connect, state, ids=["e60"]))
    send("feedback", [*daemons.feedback(10, 30), *daemons.feedback(15, 50)], 53)
    learn(log, state, faults, MESSY)
    assert not any(b"undone" in content for content in daemons.files_of(state).values())
    return outcome_of(log, state)


def disturbed(state, faults, error=Killed, guarantee="exactly-once"):
    """Yield the undisturbed outcome beside that of a failure at each moment in turn."""
    faults.arm((), error)
    expected = finish(filled_log(), state, faults, guarantee)
    assert expected["model"][0] == len(expected["predictions"]) == 68
    assert len(expected["dead letters"]) == 3
    moments = faults.now
    assert moments > 40
    for moment in range(1, moments + 1):
        faults.arm([moment], error)
        yield expected, finish(filled_log(), state, faults, guarantee)


@pytest.mark.parametrize("error", [Killed, Interrupted])
@pytest.mark.slow
def test_a_failure_at_any_step_changes_nothing(tmp_path, faults, error):
    for expected, outcome in disturbed(tmp_path / "state", faults, error):
        assert outcome == expected, faults.moments


@pytest.mark.parametrize("error", [Killed, Interrupted])
@pytest.mark.slow
def test_failures_during_recovery_change_nothing(tmp_path, faults, error):
    expected = finish(filled_log(), tmp_path / "state", faults)
    for seed in range(15):
        gaps = random.Random(seed).choices(range(1, 45), k=8)
        faults.arm(itertools.accumulate(gaps), error)
        assert finish(filled_log(), tmp_path / "state", faults) == expected, seed


@pytest.mark.parametrize("error", [Killed, Interrupted])
@pytest.mark.slow
def test_a_failure_at_any_step_of_a_messy_stream_and_its_undo_changes_nothing(
    tmp_path, faults, monkeypatch, error
):
    for module in (engines, store):
        monkeypatch.setattr(module, "ItemDatabase", PlainDatabase)
    faults.arm((), error)
    expected, moments = finish_messy(tmp_path / "state", faults), faults.now
    assert expected["on disk"] and expected["joins"]["corrected"] and expected["joins"]["confirmed"]
    assert len(expected["predictions"]) == 70
    for moment in range(1, moments + 1):
        faults.arm([moment], error)
        assert finish_messy(tmp_path / "state", faults) == expected, moment


@pytest.mark.slow
def test_repeated_kills_change_nothing_with_the_real_item_database(tmp_path, faults):
    expected = finish_messy(tmp_path / "state", faults)
    for seed in range(4):
        faults.arm(itertools.accumulate(random.Random(seed).choices(range(1, 60), k=12)))
        assert finish_messy(tmp_path / "state", faults) == expected, seed


@pytest.mark.parametrize("error", [Killed, Interrupted])
@pytest.mark.slow
def test_a_failure_changes_no_threshold_and_no_review(tmp_path, faults, error):
    def finish_deciding():
        log = daemons.filled([], "feedback/0", MemoryLog(poll_records=300))
        for start in range(0, 600, 100):
            items = daemons.events(100, start, labelled=False)
            daemons.filled([*items, *daemons.feedback(100, start)], "items/0", log)
        learn(log, tmp_path / "state", faults, DECIDING)
        return outcome_of(log, tmp_path / "state")

    faults.arm((), error)
    expected, moments = finish_deciding(), faults.now
    assert {json.loads(review)["reason"] for review in expected["reviews"]} == {
        "uncertain",
        "audit",
    }
    assert expected["threshold"] is not None
    for moment in range(1, moments + 1, 3):
        faults.arm([moment], error)
        assert finish_deciding() == expected, moment


def test_the_order_outlives_an_attempt_to_reconnect_that_fails(tmp_path, faults, monkeypatch):
    monkeypatch.setattr(snapshots.Snapshotter, "is_due", lambda self: False)
    faults.arm((), Interrupted)
    expected = finish(filled_log(), tmp_path / "state", faults)
    last_commit = faults.now - 2
    faults.arm([last_commit, last_commit + 1], Interrupted)
    assert finish(filled_log(), tmp_path / "state", faults) == expected


@pytest.mark.slow
def test_at_least_once_repeats_predictions_but_learns_once(tmp_path, faults):
    repeats = 0
    for expected, outcome in disturbed(tmp_path / "state", faults, guarantee="at-least-once"):
        assert outcome["model"] == expected["model"]
        assert list(dict.fromkeys(outcome["predictions"])) == expected["predictions"]
        repeats += len(outcome["predictions"]) > len(expected["predictions"])
    assert repeats


def positions_before_flush(commit):
    def broken(self):
        self._transport.send_positions()
        commit(self)

    return broken


def snapshot_before_commit(commit):
    def broken(self):
        for task in self._runs:
            task.settle(self._transport.positions(task.id))
            self._keeper.save(task)
        commit(self)

    return broken


@pytest.mark.parametrize(
    ("breakage", "guarantee"),
    [(positions_before_flush, "at-least-once"), (snapshot_before_commit, "exactly-once")],
)
def test_the_simulation_catches_a_broken_commit_order(
    tmp_path, faults, monkeypatch, breakage, guarantee
):
    monkeypatch.setattr(Committer, "commit", breakage(Committer.commit))
    outcomes = disturbed(tmp_path / "state", faults, guarantee=guarantee)
    assert any(set(got["predictions"]) < set(wanted["predictions"]) for wanted, got in outcomes)


@pytest.mark.parametrize("order_is_kept", [True, False])
def test_replay_follows_the_recorded_order(tmp_path, faults, monkeypatch, order_is_kept):
    log = filled_log()
    first = daemons.drain(log.connect, "items", tmp_path, keeping={"keep_snapshots": 9})
    for path in sorted(tmp_path.glob("*.snapshot"))[1:]:
        path.unlink()
    if not order_is_kept:
        for path in tmp_path.glob("*.order"):
            path.unlink()
    log.poll_records = 5
    second = daemons.drain(log.connect, "items", tmp_path)
    assert second.stats.replayed > 0 == second.stats.published
    assert second.task.engine.learned == first.task.engine.learned == 48
    same = daemons.fingerprint(second.task.engine) == daemons.fingerprint(first.task.engine)
    assert same == order_is_kept
