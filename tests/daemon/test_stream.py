"""What a stream can do to the loop, where the in-memory log shows it as well as a broker."""

import base64
import threading

import msgspec
import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.registry import RegistryUnavailable
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError, StateError
from streamxml.model.settings import ModelSettings
from streamxml.service import snapshots
from streamxml.service.follower import Follower
from streamxml.service.service import Service
from streamxml.state.edits import roll_back
from streamxml.state.lock import StateInUse
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka import log as kafka
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import until
from tests.daemons import (
    SMALL,
    drain,
    events,
    feedback,
    files_of,
    filled,
    fingerprint,
    learner,
    published,
    running,
)
from tests.memory_log import MemoryClient

BAD = [
    b'{"text": "\xff"}',
    b'{"text": "cut o',
    b"[]",
    b"[" * 100_000,
    b'{"text": "\\ud800"}',
    b'{"features": {"x": NaN}}',
    b"",
]


def labels_in(predictions):
    return {item["label"] for prediction in predictions for item in prediction["predictions"]}


def test_bad_records_become_dead_letters_and_leave_the_model_alone():
    good = list(events(len(BAD)))
    log = filled(item for pair in zip(BAD, good, strict=True) for item in pair)
    service = drain(log.connect, "t")
    letters = log.read("t.dead-letter")
    assert [letter.value for letter in letters] == BAD
    for number, letter in enumerate(letters):
        headers = dict(letter.headers)
        assert headers["streamxml.source"] == f"t/0/{2 * number}".encode()
        assert len(headers["streamxml.reason"]) > 10
    assert [p["id"] for p in published(log)] == [event["id"] for event in good]
    assert fingerprint(service.task.engine) == fingerprint(
        drain(filled(good).connect, "t").task.engine
    )


def test_a_restart_and_a_replica_without_the_field_flags_read_as_before(tmp_path):
    mapping = FieldMapping(text=("name",), labels="kinds")
    records = [{"name": event["text"], "kinds": event["labels"]} for event in events(60)]
    log = filled(records[:30])
    drain(log.connect, "t", tmp_path, mapping=mapping)
    expected = drain(
        filled(records[30:], log=log).connect, "t", tmp_path, mapping=mapping
    ).task.engine
    store = Store(tmp_path)
    store.path(store.numbers()[-1]).unlink()
    service = drain(log.connect, "t", tmp_path)
    assert (service.stats.replayed, service.task.engine.learned) == (30, 60)
    assert fingerprint(service.task.engine) == fingerprint(expected)
    replica = Service("replica")
    Follower(replica, Remote(str(tmp_path)), tmp_path).refresh()
    assert replica.task.reader.mapping == mapping


def test_a_dead_letter_too_large_for_kafka_is_cut_and_says_so():
    log = filled([b"x" * 2_000_000])
    log.append("t/0", b'{"id": 1, "text": "fine"}', key=b"k" * 1_000_000)
    drain(log.connect, "t")
    letter, long_key = log.read("t.dead-letter")
    assert len(letter.value) + len(long_key.key) < 1_000_000
    assert b"the key is longer" in dict(long_key.headers)["streamxml.reason"]
    assert dict(letter.headers)["streamxml.truncated-from"] == b"2000000"


@pytest.mark.parametrize("count", [30, 500])
def test_a_topic_of_avro_stops_the_stream_and_names_the_cause(count):
    log = filled([b"\0\0\0\0\x2a" + base64.b16decode("0C666F6F")] * count)
    with pytest.raises(InputError, match=r"were refused.*schema id 42.*Avro.*--max-refused"):
        drain(log.connect, "t")
    assert drain(log.connect, "t", keeping={"max_refused": 1}).task.engine.learned == 0
    assert len(log.read("t.dead-letter")) == count


def test_a_burst_of_bad_records_does_not_stop_a_good_stream():
    log = filled([*events(100), *[b"?"] * 2000, *events(5, 100)], poll_records=50)
    assert drain(log.connect, "t").task.engine.learned == 105


def test_schema_registry_framing_is_read_around_json_only():
    frame = b"\0\0\0\0\x07"
    log = filled([frame + b'{"text": "a", "labels": ["b"]}', frame + b"\x02a"])
    assert drain(log.connect, "t").task.engine.learned == 1
    [letter] = log.read("t.dead-letter")
    assert b"framing with schema id 7" in dict(letter.headers)["streamxml.reason"]


def test_a_tombstone_forgets_the_held_item_and_is_no_error():
    log = filled(events(2, labelled=False))
    log.append("t/0", None, key=b"e0")
    log.append("t/0", None)
    service = drain(filled(feedback(2), log=log).connect, "t")
    assert service.task.report().events["tombstone"] == 2
    assert (service.task.engine.learned, service.stats.dead_letters) == (1, 0)


def test_feedback_after_many_updates_and_a_restart_scores_what_was_published(tmp_path):
    [item] = events(1, 5000, labelled=False)
    log = filled([item, *events(1000)])
    filled([], "labels/0", log)
    before = drain(log.connect, "t", tmp_path, feedback_topics=("labels",)).task.report()
    assert published(log)[0]["predictions"] == []
    filled(feedback(1, 5000), "labels/0", log)
    after = drain(log.connect, "t", tmp_path, feedback_topics=("labels",)).task.report()
    assert (after.learned, len(published(log))) == (1001, 1001)
    # By now the model would get it right. What was published was empty, so it is one more miss.
    old, new = before.models[0].total, after.models[0].total
    assert new.events == old.events + 1
    assert new.figures["P@1"] * 1001 == pytest.approx(old.figures["P@1"] * 1000)


@pytest.mark.parametrize(
    "clash",
    [
        {"output_topic": "t"},
        {"dead_letter_topic": "t"},
        {"control_topic": "t"},
        {"feedback_topics": ("t.predictions",)},
        {"output_topic": "x", "dead_letter_topic": "x"},
    ],
)
def test_a_topic_cannot_have_two_roles(clash):
    with pytest.raises(SettingsError, match="cannot also be"):
        TopicSettings(topics=("t",), **clash)


def test_a_second_learner_on_the_same_state_exits_and_the_first_goes_on(tmp_path):
    log = filled(events(5))
    first = learner(log.connect, "t", tmp_path)
    with running(first):
        until(lambda: first.service.stats.commits)
        with pytest.raises(StateInUse, match="another learner is using"):
            drain(log.connect, "t", tmp_path)
        filled(events(5, 5), log=log)
        until(lambda: len(published(log)) == 10)
    assert first.service.stats.recoveries == 0


def test_lost_state_is_rebuilt_aloud_without_publishing_again(tmp_path, caplog):
    log = filled(events(20))
    first = drain(log.connect, "t", tmp_path / "lost")
    second = drain(log.connect, "t", tmp_path / "new")
    assert "no saved state" in caplog.text
    assert fingerprint(second.task.engine) == fingerprint(first.task.engine)
    assert len(published(log)) == 20


def test_expired_group_offsets_resume_from_the_snapshot(tmp_path):
    log = filled(events(20))
    drain(log.connect, "t", tmp_path)
    log.groups.clear()
    assert drain(filled(events(5, 20), log=log).connect, "t", tmp_path).task.engine.learned == 25
    assert len(published(log)) == 25


def test_an_idle_topic_is_healthy_and_a_stuck_partition_is_not(monkeypatch):
    monkeypatch.setattr(kafka, "SURVEY_SECONDS", 0.05)
    log = filled(events(5))
    loop = learner(log.connect, "t")
    service = loop.service
    assert service.health.why_not_ready() == "starting"
    with running(loop):
        until(lambda: service.stats.commits)
        service.health.stall_seconds = 1
        assert not threading.Event().wait(1.2)
        until(
            lambda: service.health.why_not_ready() is None and service.health.why_not_live() is None
        )
        with monkeypatch.context() as patch:
            patch.setattr(
                MemoryClient, "poll", lambda _, timeout: threading.Event().wait(timeout) or []
            )
            filled(events(3, 5), log=log)
            until(lambda: "t/0 has lag" in (service.health.why_not_live() or ""))
            assert service.stats.lag["t/0"] == 3
            assert service.health.why_not_ready()
        until(lambda: service.health.why_not_live() is None and service.stats.records == 8)


def command(action, label):
    return {"action": action, "label": label}


def test_commands_apply_before_a_backlog_and_bad_ones_are_dead_letters():
    log = filled(events(200), poll_records=20)
    filled([command("retire", "label1"), command("explode", "x")], "t.control/0", log)
    drain(log.connect, "t")
    assert labels_in(published(log)) == {f"label{n}" for n in range(8)} - {"label1"}
    [letter] = log.read("t.dead-letter")
    assert b"not a label command" in dict(letter.headers)["streamxml.reason"]


@pytest.mark.parametrize("saved_after_retiring", [True, False])
def test_a_retired_label_stays_so_through_a_restart_and_a_rollback(tmp_path, saved_after_retiring):
    log, store = filled([*events(200), *events(20, 900, labelled=False)]), Store(tmp_path)
    # The default model always has k labels to offer, and `fast` does not.
    default = msgspec.structs.replace(SMALL, model=ModelSettings())
    details = {"settings": default, "keeping": {"keep_snapshots": 9}}
    drain(log.connect, "t", tmp_path, **details)
    before_retiring = store.numbers()[-1]
    assert "label1" in labels_in(published(log))
    filled([command("retire", "label1")], "t.control/0", log)
    for start, rolls_back in [(200, False), (300, False), (400, True)]:
        if rolls_back:
            roll_back(store, before_retiring)
        filled([*feedback(20, 900), *events(100, start)], log=log)
        service = drain(log.connect, "t", tmp_path, **details)
        if not saved_after_retiring and not rolls_back:
            store.path(store.numbers()[-1]).unlink()
        latest = published(log)[-100:]
        assert "label1" not in labels_in(latest)
        assert {len(prediction["predictions"]) for prediction in latest} == {3}
    assert service.stats.replayed == (0 if saved_after_retiring else 1)
    assert service.task.engine.learned == 200 + 20 + 100
    assert len({prediction["id"] for prediction in published(log)}) == len(published(log)) == 520


def test_a_failing_snapshot_is_counted_and_the_stream_goes_on(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(snapshots, "RETRY_SECONDS", 0.05)
    log = filled(events(10))
    drain(log.connect, "t", tmp_path)
    monkeypatch.setattr("streamxml.state.format.write", full_disk)
    loop = learner(log.connect, "t", tmp_path, keeping={"snapshot_interval": 0.05})
    with pytest.raises(StateError, match="No space left"), running(loop):
        filled(events(10, 10), log=log)
        until(lambda: loop.service.stats.snapshot_failures)
        filled(events(10, 20), log=log)
        until(lambda: len(published(log)) == 30)
    assert not list(tmp_path.glob("*.partial"))
    monkeypatch.undo()
    assert drain(log.connect, "t", tmp_path).stats.replayed == 20


def test_a_registry_that_is_down_is_waited_for_and_a_stop_meanwhile_commits_nothing(monkeypatch):
    def down(*_, **__):
        raise RegistryUnavailable("the registry does not answer")

    monkeypatch.setattr("streamxml.service.loop.BACKOFF_SECONDS", 0.01)
    log = filled(events(5))
    for recovers in (False, True):
        loop = learner(log.connect, "t")
        health = loop.service.health
        with monkeypatch.context() as patch:
            patch.setattr(Reader, "read", down)
            with running(loop):
                until(lambda health=health: "registry" in (health.why_not_ready() or ""))
                assert health.why_not_live() is None
                if recovers:
                    patch.undo()
                    until(lambda: published(log))
                    assert health.why_not_ready() is None
        assert len(published(log)) == 5 * recovers


def test_an_envelope_implies_upsert_after_a_restart_and_no_login_is_saved(tmp_path):
    mapping = FieldMapping(envelope="debezium", registry_login="user:hunter2")
    changes = [{"op": "c", "before": None, "after": event} for event in events(3)]
    log = filled(changes)
    drain(log.connect, "t", tmp_path, mapping=mapping)
    assert drain(filled(changes, log=log).connect, "t", tmp_path).task.engine.learned == 3
    assert not any(b"hunter2" in content for content in files_of(tmp_path).values())


def test_a_vector_field_adds_the_dense_sources_and_keeps_them_without_the_flag(tmp_path, caplog):
    log = filled(event | {"v": [1.0, n]} for n, event in enumerate(events(5)))
    roomy = msgspec.structs.replace(SMALL, memory=64 << 20)
    drain(log.connect, "t", tmp_path, roomy, mapping=FieldMapping(vector="v"))
    assert drain(log.connect, "t", tmp_path, roomy).task.engine.settings.model.vectors
    assert "saved with" not in caplog.text


def test_counters_keep_their_baseline_through_a_reload_and_a_report_need_not_wait(monkeypatch):
    def fail_once(_):
        monkeypatch.setattr(MemoryClient, "flush", flush)
        raise Interrupted("the broker went away")

    monkeypatch.setattr("streamxml.service.loop.BACKOFF_SECONDS", 0)
    log, flush = filled(events(5)), MemoryClient.flush
    loop = learner(log.connect, "t")
    with running(loop):
        until(lambda: loop.service.stats.commits)
        first = loop.service.task
        report = first.report()
        with first.lock:
            assert first.report(patience=0) is report
        monkeypatch.setattr(MemoryClient, "flush", fail_once)
        filled(events(5, 5), log=log)
        until(lambda: len(published(log)) == 10)
    assert loop.service.task is not first
    assert loop.service.task.first_report is first.first_report
