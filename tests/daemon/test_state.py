"""What can happen to a learner's state folder, and what the learner says of it."""

import errno
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.model.settings import ModelSettings
from streamxml.service import notices, snapshots
from streamxml.service.process import fence
from streamxml.state import background
from streamxml.state.inspection import check_state
from streamxml.state.lock import StateInUse
from streamxml.state.store import Store
from streamxml.transport.base import Fenced
from tests.broker import STREAMXML, until
from tests.cli.commands import streamxml
from tests.daemons import (
    SMALL,
    SMALL_FLAGS,
    drain,
    events,
    feedback,
    files_of,
    filled,
    learner,
    published,
    running,
    saved_engine,
    write_lines,
)

SPILLING = replace(SMALL, hold_memory=4096)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize("interval", [0.05, 300], ids=["while idle", "at the stop"])
@pytest.mark.parametrize("lost", ["the folder", "the snapshots"])
def test_a_state_that_is_deleted_under_an_idle_learner_is_saved_again(state, interval, lost):
    log = filled(events(10))
    drain(log.connect, "t", state)
    loop = learner(log.connect, "t", state, keeping={"snapshot_interval": interval})
    with running(loop):
        until(lambda: loop.service.health.waiting is None)
        if lost == "the folder":
            state.rename(state.with_name("trash"))
        for number in Store(state).numbers():
            Store(state).path(number).unlink()
        if interval < 1:
            until(Store(state).numbers)
            with pytest.raises(StateInUse), Store(state).lock():
                pass
    assert saved_engine(state).learned == 10


@pytest.mark.parametrize("step", ["open", "mkdir", "rename", "unlink"])
def test_a_folder_that_turns_read_only_is_logged_and_counted(state, monkeypatch, caplog, step):
    def refuse(path, mode="r", *arguments, **keywords):
        if mode == "rb":
            return opened(path, mode)
        raise OSError(errno.EROFS, "Read-only file system")

    log, opened, tracebacks = filled(events(10)), Path.open, []
    keeping = {"snapshot_interval": 0.05, "keep_snapshots": 1}
    drain(log.connect, "t", state, keeping=keeping)
    monkeypatch.setattr(threading, "excepthook", tracebacks.append)
    monkeypatch.setattr(snapshots, "RETRY_SECONDS", 0.05)
    loop = learner(log.connect, "t", state, keeping=keeping)
    with running(loop), monkeypatch.context() as patch:
        until(lambda: loop.service.health.waiting is None)
        for name in {step, "unlink"}:
            patch.setattr(Path, name, refuse)
        filled(events(10, 10), log=log)
        until(lambda: loop.service.stats.snapshot_failures)
        filled(events(10, 20), log=log)
        until(lambda: len(published(log)) == 30)
        failures = loop.service.stats.snapshot_failures
        until(lambda: loop.service.stats.snapshot_failures > failures)
        patch.undo()
        until(lambda: saved_engine(state).learned == 30)
    assert "a snapshot failed: cannot write to" in caplog.text
    assert not tracebacks


def test_a_start_on_a_full_tmpfs_exits_4(tmp_path, state):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*private, "mount -t tmpfs x /mnt"]).returncode
    ):
        pytest.skip("this system does not let a process mount a tmpfs of its own")
    Store(state).save(Engine(SMALL))
    script = """mount -t tmpfs -o size=4m x "$0" && cp --sparse=always "$1"/* "$0" || exit
        cat /dev/zero > "$0/filler" 2> /dev/null; shift; exec "$@" --state "$0" """
    (full := tmp_path / "full").mkdir()
    command = [*private, script, full, state, *STREAMXML, "run", *SMALL_FLAGS, "--input", "-"]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 4, done.stderr
    assert "file system is full" in done.stderr.splitlines()[-1]


def test_a_restart_with_fewer_flags_names_each_setting_that_differs(tmp_path, state):
    run = ["run", "--input", write_lines(tmp_path / "in", events(5)), "--state", state]
    run += ["--metrics-addr", "off", "--memory", "32MiB"]
    flags = ["--model", "popularity", "--challenger", "fast", "--threshold", 0.5, "--top-k", 2]
    assert "saved with" not in streamxml(*run, *flags, "--keep-snapshots", 9).stderr
    said = streamxml(*run, "--model", "fast").stderr
    for change in [
        "model name popularity, and now has fast",
        "challengers fast, and now has none",
        "threshold 0.5, and now has 0.0",
        "top_k 2, and now has 5",
        "keep_snapshots 9, and now has 3",
    ]:
        assert f"warning: the state was saved with {change}" in said
    assert "saved with" not in streamxml(*run, "--model", "fast").stderr


@pytest.mark.parametrize(
    "change",
    [{"model": ModelSettings(name="popularity"), "challengers": ()}, {"threshold": 0.25}],
    ids=["a promotion", "a threshold"],
)
def test_settings_that_change_on_an_idle_topic_are_saved(state, change):
    log = filled(events(10))
    first = replace(SMALL, challengers=(ModelSettings(name="popularity"),), memory=16 << 20)
    drain(log.connect, "t", state, first)
    drain(log.connect, "t", state, second := replace(first, **change))
    assert saved_engine(state).settings == second


def test_a_save_does_not_depend_on_the_limit_on_descriptors(tmp_path, monkeypatch):
    def job():
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(inherited.fileno())
        (tmp_path / "done").touch()

    monkeypatch.setattr(os, "sysconf", lambda _: 2**63 - 1)
    with (tmp_path / "lock").open("w") as inherited:
        background.fork(job)()
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("damage", ["deleted", "cut", "overwritten"])
def test_damaged_items_on_disk_make_their_snapshot_give_way_to_the_one_before(state, damage):
    log = filled(events(200, labelled=False))
    drain(log.connect, "t", state, SPILLING)
    drain(filled(events(200, 200, labelled=False), log=log).connect, "t", state, SPILLING)
    newest = max(max(state.glob("*.items")).glob("*.sst"))
    size = newest.stat().st_size
    newest.unlink()
    if damage != "deleted":
        newest.write_bytes(bytes(size - (damage == "cut")))
    service = drain(filled(feedback(400), log=log).connect, "t", state, SPILLING)
    assert (service.stats.replayed, service.task.engine.learned) == (200, 400)


def test_items_on_disk_go_when_their_snapshot_does(state):
    log = filled([])
    for start in range(0, 500, 100):
        filled(events(100, start, labelled=False), log=log)
        drain(log.connect, "t", state, SPILLING, {"keep_snapshots": 2})
    assert len(folders := [path.stem for path in state.iterdir() if path.is_dir()]) == 2
    assert sorted(map(int, folders)) == Store(state).numbers()


def test_a_users_own_folders_in_the_state_are_left_alone(state):
    for name in ("items", "my.items"):
        (state / name).mkdir(parents=True)
    drain(filled(events(200, labelled=False)).connect, "t", state, SPILLING)
    assert (state / "items").exists() and (state / "my.items").exists()


def test_checking_a_state_changes_nothing(tmp_path, state):
    assert check_state(state, SMALL) == []
    log = filled(events(10))
    drain(log.connect, "t", state)
    drain(filled(events(10, 10), log=log).connect, "t", state)
    Store(state).path(Store(state).numbers()[0]).write_bytes(b"")
    before = files_of(tmp_path)
    [warning] = check_state(state, SMALL)
    assert "is damaged" in warning
    with pytest.raises(StateError, match="is fast, not popularity"):
        check_state(state, replace(SMALL, model=ModelSettings(name="popularity")))
    with pytest.raises(StateError, match="not a writable folder"):
        check_state(state / "lock" / "below", SMALL)
    assert "MiB free" in check_state(tmp_path / "new", replace(SMALL, memory=1 << 60))[0]
    assert files_of(tmp_path) == before


def test_a_learner_that_was_fenced_stays_stopped_until_its_fence_file_is_deleted(tmp_path):
    run = ["run", *SMALL_FLAGS, "--input", "-", "--fence-file", path := tmp_path / "fenced"]
    with pytest.raises(Fenced), fence(path):
        raise Fenced("another learner has taken over")
    assert f"then delete {path}" in streamxml(*run, status=6).stderr
    path.unlink()
    streamxml(*run, input="")
    assert not path.exists()


def test_what_goes_unlearned_reaches_the_log_and_the_closing_summary(tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "FIRST_LOOK_SECONDS", 0)
    early = [*events(3, labelled=False), *feedback(2, 50)]
    late = [*events(2, 100), *feedback(1, 100)]
    late = [*events(2000, 1000), *late]
    stream = [x | {"ts": 1e9} for x in early] + [x | {"ts": 1e9 + 100} for x in late]
    flags = ["--input", write_lines(tmp_path / "in", stream), "--hold-time", "1m"]
    said = streamxml("run", *SMALL_FLAGS, *flags).stderr
    assert "expired without feedback (see --hold-time): 3 in the last" in said
    assert "expired without feedback (see --hold-time): 3 in all" in said
    assert "feedback whose item never came: 2 in all" in said
    assert "needs --upsert): 1" in said
    crowd = write_lines(tmp_path / "crowd", events(500, labelled=False))
    flags = ["--input", crowd, "--hold-memory", "4KiB", "--hold-disk", 0]
    assert "evicted for lack of room" in streamxml("run", *SMALL_FLAGS, *flags).stderr


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_command_prints_a_control_or_an_override_raw(tmp_path, state, log_format):
    label, flags = "a\x9bb\u202ec", ["--log-format", log_format]
    lines = write_lines(tmp_path / "in", [{"text": "x", "labels": [label]}, {"ts": label}])
    results = [
        streamxml("run", *SMALL_FLAGS, "--input", lines, "--state", state, *flags).stderr,
        streamxml("labels", "rename", label, f"{label}2", "--state", state, *flags).output,
        failed := streamxml("forget", label, "--state", state, *flags, status=3).stderr,
        streamxml("demo", lines, "--rate", 0, *SMALL_FLAGS, *flags).output,
    ]
    assert all("202e" in said and not {"\x9b", "\u202e"} & set(said) for said in results[1:])
    assert not {"\x9b", "\u202e"} & set(results[0])
    if log_format == "json":
        assert json.loads(failed.splitlines()[-1])["exit_code"] == 3
