"""`undo` and `forget` end in the model of a stream that never had those events."""

import json
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from streamxml.errors import InputError
from streamxml.state.edits import roll_back
from streamxml.state.store import Store
from streamxml.transport.base import Gap
from streamxml.transport.kafka.client import Mark
from tests.cli.commands import streamxml
from tests.daemons import (
    SMALL,
    SMALL_FLAGS,
    drain,
    events,
    feedback,
    files_of,
    filled,
    fingerprint,
    read_lines,
    saved_engine,
    unlearn,
    write_lines,
)
from tests.memory_log import MemoryClient, MemoryLog

START = 1_700_000_000
SECRET = {"id": "secret-id", "text": "zanzibar quokka", "ts": START + 100}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def timed(count, start=0, **details):
    return [x | {"ts": START + n} for n, x in enumerate(events(count, start, **details), start)]


def spoiled(count, start):
    return [event | {"labels": ["wrong"]} for event in timed(count, start)]


def carry_on(*parts, name="log", flags=()):
    """Add each part to a file in turn, and run on it. Return the model."""
    for part in parts:
        write_lines(Path(f"{name}.jsonl"), part, "a")
        files = ["--input", f"{name}.jsonl", "--output", f"{name}.out"]
        streamxml("run", *SMALL_FLAGS, *files, "--state", name, *flags)
    return fingerprint(saved_engine(name))


def undo(since, until, *flags, **details):
    times = ["--from", START + since, "--until", START + until]
    return streamxml("undo", "--state", "log", *times, *flags, **details)


def holds(word, folder="log"):
    return any(word.encode() in content for content in files_of(Path(folder)).values())


def test_an_undo_keeps_later_labels_and_open_items_and_publishes_nothing():
    later = [*timed(50, 150), *timed(20, 200, labelled=False)]
    carry_on(timed(100), [*spoiled(50, 100), *later])
    said = undo(100, 150).output
    assert ": 50." in said and "from snapshot 1 " in said and "deleted: 2." in said
    answers = [*feedback(20, 200), *feedback(5, 100)]
    clean = [*timed(100), *timed(50, 100, labelled=False), *later, *answers]
    assert carry_on(answers) == carry_on(clean, name="clean")
    assert saved_engine("log").learned == 175
    assert [x["id"] for x in read_lines(Path("log.out"))] == [f"e{n}" for n in range(220)]


def test_an_undo_holds_in_later_replays_but_not_for_later_events():
    carry_on(timed(50), spoiled(20, 50), timed(30, 70), spoiled(20, 100))
    undo(100, 120)
    undo(50, 70)
    undo(50, 70)
    assert saved_engine("log").learned == 80
    expected = carry_on(timed(20, 100))
    assert saved_engine("log").learned == 100
    for number in Store("log").numbers()[1:]:
        Store("log").path(number).write_bytes(b"damaged")
    assert carry_on([]) == expected


def test_a_wild_timestamp_and_an_import_of_old_labels_do_not_hide_the_clean_snapshot():
    wild = {"text": "word1", "labels": ["label1"], "ts": START * 2}
    carry_on([*timed(50, 100), wild], spoiled(20, 0))
    assert "from snapshot 1 " in undo(0, 20).output


def test_without_an_old_enough_snapshot_files_are_replayed_in_the_order_they_were_read():
    def run(state, first):
        for name, part in [("a", first), ("b", feedback(10)), ("a", timed(20, 30))]:
            write_lines(Path(f"{state}-{name}.jsonl"), part, "a")
            inputs = ["--input", f"{state}-{name}.jsonl", "--keep-snapshots", 1]
            streamxml("run", *SMALL_FLAGS, *inputs, "--state", state)
            if name == "b":
                streamxml("labels", "retire", "label1", "--state", state)

    run("log", [*timed(10, labelled=False), *spoiled(20, 10)])
    run("clean", timed(30, labelled=False))
    assert "an empty model" in undo(10, 30).output
    assert fingerprint(saved_engine("log")) == fingerprint(saved_engine("clean"))


def test_what_a_rollback_forgot_stays_forgotten():
    carry_on(spoiled(20, 0), timed(30, 20), spoiled(10, 50))
    roll_back(Store("log"), 2)
    carry_on(timed(10, 60))
    undo(0, 20)
    assert saved_engine("log").learned == 40


def test_times_may_be_dates_or_durations_ago():
    now = time.time()
    carry_on([x | {"ts": now - 3600 * n - 60} for n, x in enumerate(events(5))], timed(3, 10))
    streamxml("undo", "--state", "log", "--from", "2h")
    streamxml("undo", "--state", "log", "--from", "2023-11-14T22:13:31Z", "--until", "100d")
    assert saved_engine("log").learned == 3 + 1


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["undo", "--from", START, "--dry-run"], 0, "Nothing was changed"),
        (["undo", "--from", "1h"], 3, "no label"),
        (["undo", "--from", "1h", "--until", "2h"], 2, "must be earlier"),
        (["undo", "--from", "soon"], 2, "not a time"),
        (["forget", "e1", "nobody\x9b\u202e"], 3, r"the id nobody\x9b\u202e."),
    ],
)
def test_a_request_that_is_not_carried_out_changes_nothing(arguments, status, reason):
    carry_on(timed(20))
    before = files_of(Path("log"))
    assert reason in streamxml(*arguments, "--state", "log", status=status).output
    assert files_of(Path("log")) == before


@pytest.mark.parametrize("loss", ["deleted", "edited", "piped"])
def test_a_history_that_cannot_be_replayed_changes_nothing_unless_the_loss_is_accepted(loss):
    carry_on(timed(20), spoiled(20, 20))
    other = write_lines(Path("other.jsonl"), timed(10, 40))
    source = "-" if loss == "piped" else other
    streamxml("run", *SMALL_FLAGS, "--input", source, "--state", "log", input=other.read_text())
    write_lines(other, timed(10, 41))
    if loss == "deleted":
        other.unlink()
    before = files_of(Path("log"))
    assert "nothing was changed" in undo(20, 40, status=7).output
    assert files_of(Path("log")) == before
    undo(20, 40, "--accept-loss")
    assert saved_engine("log").learned == 20


@pytest.mark.parametrize("flags", [(), ("--hold-memory", "4KiB")], ids=["in memory", "on disk"])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_forgotten_item_leaves_no_trace(flags, labelled):
    verdict = [{"id": "secret-id", "labels": ["private-label"]}] * labelled
    waiting = timed(300, 100, labelled=False)
    carry_on(timed(100), [SECRET, *waiting], verdict, timed(10, 400), flags=flags)
    assert bool(saved_engine("log").items_on_disk) == bool(flags)
    assert flags or holds("secret-id")
    assert "Done" in streamxml("forget", "--state", "log", "secret-id").output
    assert not any(map(holds, ["secret-id", "zanzibar", "private-label"]))
    assert "secret-id" not in dict(saved_engine("log").held_items())
    clean = [*timed(100), *waiting, *timed(10, 400), *feedback(300, 100)]
    assert carry_on(feedback(300, 100), flags=flags) == carry_on(clean, name="clean", flags=flags)


def test_held_items_can_be_dropped_when_their_input_is_gone():
    carry_on([*timed(20), SECRET], timed(5, 200))
    Path("log.jsonl").unlink()
    assert "--held-only" in streamxml("forget", "--state", "log", "secret-id", status=3).output
    streamxml("forget", "--state", "log", "secret-id", "--held-only")
    assert not holds("zanzibar")
    assert saved_engine("log").learned == 25


def topics(*parts, log=None):
    log = log or MemoryLog(poll_records=7)
    log.create("t", 2)
    for number, event in enumerate(event for part in parts for event in part):
        log.append(f"t/{number % 2}", json.dumps(event).encode())
    return log


def test_an_undo_on_topics_covers_what_was_committed_or_sent_after_the_last_snapshot():
    log, state = topics(timed(40)), Path("state")
    drain(log.connect, "t", state)
    drain(topics(spoiled(20, 40), log=log).connect, "t", state)
    drain(topics(spoiled(20, 60), timed(10, 100), log=log).connect, "t", state)
    Store(state).path(Store(state).numbers()[-1]).unlink()
    topics(spoiled(20, 80), log=log)
    assert unlearn(log.connect, state, times=(START + 40, START + 100)).events == 60
    assert drain(log.connect, "t", state).task.engine.learned == 50
    assert len(log.read("t.predictions")) == 110


def test_topics_that_no_longer_reach_back_are_named(monkeypatch):
    log, state, offsets = topics([SECRET], timed(39)), Path("state"), MemoryClient.offsets
    drain(log.connect, "t", state)
    drain(topics(spoiled(20, 40), log=log).connect, "t", state)

    def expired(self, partitions, mark):
        found = offsets(self, partitions, mark)
        return found | {"t/0": 25} if mark is Mark.FIRST else found

    monkeypatch.setattr(MemoryClient, "offsets", expired)
    before = files_of(state)
    with pytest.raises(Gap, match=r"t/0 can no longer be read .* rollback"):
        unlearn(log.connect, state, times=(START + 40, START + 60))
    with pytest.raises(InputError, match="--held-only"):
        unlearn(log.connect, state, ids=["secret-id"])
    assert files_of(state) == before


def test_the_published_copies_go_at_the_next_start():
    log, state = topics(timed(10), [SECRET]), Path("state")
    details = {"keeping": {"publish_snapshots": "copies"}}
    drain(log.connect, "t", state, **details)
    assert holds("zanzibar", "copies")
    unlearn(log.connect, state, ids=["secret-id"])
    drain(log.connect, "t", state, **details)
    assert not holds("zanzibar", "copies")


def test_what_a_replica_served_for_a_forgotten_item_goes_too():
    log, state = topics(timed(10), [SECRET]), Path("state")
    served = {"id": "secret-id", "predictions": [], "source": "t/0/5"}
    filled([served], "t.predictions/0", log)
    drain(log.connect, "t", state, replace(SMALL, replicas=True), replicated=True)
    unlearn(log.connect, state, ids=["secret-id"])
    assert not holds("secret-id", state)


def test_on_a_broker_the_command_finds_the_learners_cluster(broker, kafka):
    topic = broker.topic(3)
    flags = ["--state", "log", "--client", kafka.client]
    run = ["run", *SMALL_FLAGS, *flags, "--topic", topic, "--exit-at-end"]
    run += ["--bootstrap-servers", broker.address]
    broker.send(topic, [*timed(60), *spoiled(30, 60), *timed(30, 90, labelled=False), SECRET])
    streamxml(*run)
    undo(60, 90, *flags[2:])
    streamxml("forget", "secret-id", *flags)
    assert not holds("zanzibar")
    broker.send(topic, feedback(30, 90))
    streamxml(*run)
    assert saved_engine("log").learned == 90
    assert len(broker.predictions(topic)) == 121
