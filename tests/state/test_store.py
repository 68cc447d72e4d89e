"""Saving, falling back and rolling back, with a real engine."""

import os
import signal
import time

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.model.settings import ModelSettings
from streamxml.state import background, format
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.state.edits import amend, roll_back
from streamxml.state.retention import Retention
from streamxml.state.store import Store
from tests.broker import until
from tests.daemons import SMALL, events, fingerprint
from tests.engine.helpers import answers


def learn(engine, count):
    return answers(engine, msgspec.convert(list(events(count, engine.learned)), list[Event]))


def at(engine):
    return Checkpoint({"t/0": Position(engine.learned)})


def store_of(directory, snapshots):
    """Return a store with a snapshot after every 100 events, and its engine."""
    store, engine = Store(directory), Engine(SMALL)
    for _ in range(snapshots):
        learn(engine, 100)
        store.save(engine, at(engine))
    return store, engine


def loaded_position(store):
    engine, snapshot = store.load()
    assert snapshot.checkpoint == at(engine)
    return engine.learned


def test_the_last_few_are_kept_and_the_newest_continues_exactly(tmp_path):
    store, engine = store_of(tmp_path, 5)
    assert [snapshot.number for snapshot in store.snapshots()] == [3, 4, 5]
    assert learn(store.load()[0], 50) == learn(engine, 50)


def test_a_snapshot_cut_in_half_gives_way_to_the_one_before(tmp_path, caplog):
    store, _ = store_of(tmp_path, 2)
    os.truncate(store.path(2), store.path(2).stat().st_size // 2)
    assert loaded_position(store) == 100
    assert "00000002.snapshot is damaged" in caplog.text
    store.path(1).write_bytes(b"")
    with pytest.raises(StateError, match=r"2.snapshot is damaged.*1.snapshot is damaged"):
        store.load()


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("part", ["manifest", "array"])
def test_damaged_snapshots_do_not_count_as_kept(tmp_path, part, restarted):
    store, engine = store_of(tmp_path, 3)
    for number in (2, 3):
        with store.path(number).open("r+b") as file:
            file.seek(0 if part == "manifest" else format.ALIGNMENT)
            file.write(b"damage")
    store = Store(tmp_path) if restarted else store
    for expected in ([1, 2, 3, 4], [1, 2, 3, 4, 5], [4, 5, 6]):
        store.save(engine)
        assert store.numbers() == expected


def test_older_snapshots_thin_out_and_outlast_a_label_command(tmp_path, monkeypatch):
    store, engine = Store(tmp_path, Retention(1)), Engine(SMALL)
    for minute in range(0, 200, 20):
        monkeypatch.setattr(time, "time", lambda minute=minute: 1e9 + 60 * minute)
        store.save(engine)
    assert store.numbers() == [6, 9, 10]
    amend(Store(tmp_path), [LabelCommand("retire", "label1")])
    assert store.numbers() == [6, 9, 11]


def test_a_kill_during_a_save_leaves_the_previous_snapshot(tmp_path, monkeypatch):
    store, engine = store_of(tmp_path, 1)
    learn(engine, 100)
    monkeypatch.setattr(os, "fsync", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(StateError, match="killed by signal 9"):
        background.fork(lambda: store.save(engine, at(engine)))()
    assert list(tmp_path.glob("*.partial"))
    with store.lock():
        assert loaded_position(store) == 100
        assert not list(tmp_path.glob("*.partial"))


def test_a_full_disk_is_named_and_leaves_the_previous_snapshot(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    store, engine = store_of(tmp_path, 1)
    learn(engine, 100)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StateError, match="No space left on device"):
        background.fork(lambda: store.save(engine, at(engine)))()
    assert [path.name for path in tmp_path.iterdir()] == ["00000001.snapshot"]
    assert loaded_position(store) == 100


def test_a_forked_save_holds_the_model_as_it_was_at_the_fork(tmp_path):
    store, engine = store_of(tmp_path, 1)
    then = fingerprint(engine)
    marker = tmp_path / "learned"

    def save_later():
        until(marker.exists)
        store.save(engine)

    wait = background.fork(save_later)
    learn(engine, 500)
    marker.touch()
    wait()
    assert fingerprint(store.load(number=2)[0]) == then != fingerprint(engine)


def test_changed_settings_are_named(tmp_path, caplog):
    def load(**model):
        return store.load(msgspec.structs.replace(SMALL, model=ModelSettings(**model)))[0]

    store, _ = store_of(tmp_path, 2)
    with pytest.raises(StateError, match="is fast, not popularity"):
        load(name="popularity")
    with pytest.raises(StateError, match="saved model"):
        load(name="fast", sources=("popularity",))
    assert load(name="fast").learned == 200
    assert not caplog.records
    with pytest.raises(StateError, match="has seed 0, not 9"):
        load(name="fast", seed=9)
    assert load(name="fast", tail=0.5).learned == 200
    assert "saved with model tail 0.0, and now has 0.5" in caplog.text


def test_a_label_command_does_not_cut_a_long_history_to_the_default(tmp_path):
    engine, learners = Engine(SMALL), Store(tmp_path, Retention(6))
    for _ in range(6):
        learners.save(engine)
    amend(Store(tmp_path), [LabelCommand("retire", "label1")])
    assert learners.numbers() == [2, 3, 4, 5, 6, 7]


def test_a_rollback_keeps_the_newest_positions_and_every_label_command(tmp_path):
    store, _ = store_of(tmp_path, 2)
    amend(store, [LabelCommand("retire", "label1"), LabelCommand("rename", "label2", to="second")])
    assert roll_back(store, 1).checkpoint.positions == {"t/0": Position(200)}
    engine, _ = store.load()
    assert engine.learned == 100
    predicted = {item.label for p in learn(engine, 100) for item in p.predictions}
    assert "second" in predicted
    assert not predicted & {"label1", "label2"}
    with pytest.raises(StateError, match=r"no snapshot 9 .* only 1, 2, 3, 4"):
        roll_back(store, 9)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    store, engine = store_of(tmp_path_factory.mktemp("state"), 1)
    return store, store.path(1).read_bytes(), learn(engine, 20)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data())
def test_no_damage_to_a_real_snapshot_reaches_a_kernel(saved, data):
    store, whole, expected = saved
    store.path(1).write_bytes(whole)
    starts = [0, *(s.offset for s in format.read_manifest(store.path(1)).sections.values())]
    with store.path(1).open("r+b") as file:
        file.seek(data.draw(st.sampled_from(starts)) + data.draw(st.integers(0, 5000)))
        file.write(data.draw(st.binary(min_size=1, max_size=16)))
    try:
        engine, _ = store.load()
    except StateError as refusal:
        assert "00000001.snapshot" in str(refusal)
    else:
        assert learn(engine, 20) == expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data())
def test_a_well_sealed_snapshot_with_a_misshapen_array_is_refused_or_works(saved, data):
    store, whole, _ = saved
    store.path(1).write_bytes(whole)
    manifest, arrays = format.read(store.path(1))
    name = data.draw(st.sampled_from(sorted(arrays)))
    array = arrays.pop(name)
    changes = [{}, {name: array[:0]}, {name: array[1:]}, {name: np.zeros(array.shape, "f2")}]
    arrays |= changes[data.draw(st.integers(0, len(changes) - 1))]
    store.path(1).unlink()
    with store.path(1).open("wb") as file:
        format.write(file, manifest, arrays)
    try:
        engine, _ = store.load(frozen=data.draw(st.booleans()))
    except StateError as refusal:
        assert str(refusal)
    else:
        assert len(learn(engine, 20)) == 20
