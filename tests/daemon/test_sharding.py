"""A sharded state, and all that reads or changes one, on the in-memory log."""

import json
import shutil

import pytest
from msgspec.structs import replace

from streamxml.cli import unlearning
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import SettingsError, StateError
from streamxml.service import prometheus
from streamxml.service.follower import Follower
from streamxml.service.http.server import Server
from streamxml.service.http.settings import HttpSettings
from streamxml.service.service import Service
from streamxml.state import mirror
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.archive import Archive
from streamxml.transport.base import Gap, Revoked
from streamxml.transport.kafka.client import Mark
from tests import shards
from tests.broker import until
from tests.cli.commands import streamxml, write_events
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
    saved_engine,
    unlearn,
)
from tests.http.client import best, call
from tests.memory_log import MemoryClient, MemoryLog

BY_TENANT = FieldMapping(tenant="org")
SPILLING = replace(SMALL, hold_memory=4096)


def wide_log(*topics, **details):
    log = MemoryLog(**details)
    for topic in ("t", *topics):
        log.create(topic, 2)
    return log


def of(tenant, items):
    """The same texts for every tenant, under labels that begin with its name."""
    for item in items:
        labels = {"labels": [f"{tenant}-{x}" for x in item["labels"]]} if "labels" in item else {}
        yield item | labels | {"org": tenant}


def sharded(log, state, *arguments, **details):
    return drain(log.connect, "t", state, *arguments, sharded=True, **details)


def with_a_second_member(log, share):
    """Leave the next learner one partition. A member that never polls has the other."""
    group = log.memberships["streamxml.t"]
    group.members = [object()]
    if share == 0:
        group.before_poll = lambda: group.members.sort(
            key=lambda x: not isinstance(x, MemoryClient)
        )


@pytest.fixture
def tenants(tmp_path, monkeypatch):
    """The log of a state in which partition 0 has `acme`, and partition 1 has `bolt`."""
    log = wide_log()
    for number, tenant in enumerate(("acme", "bolt")):
        filled(of(tenant, events(100)), f"t/{number}", log)
    sharded(log, tmp_path / "state", mapping=BY_TENANT)
    monkeypatch.setattr(unlearning, "_open_archive", lambda _, saved: Archive(saved, log.connect))
    return log


def test_each_partition_learns_what_a_learner_of_that_partition_alone_would(tmp_path):
    log = wide_log()
    for number in range(2):
        filled(events(60, 100 * number), f"t/{number}", log)
    service = sharded(log, tmp_path)
    for number in range(2):
        alone = drain(filled(events(60, 100 * number)).connect, "t").task.engine
        assert fingerprint(saved_engine(tmp_path / f"partition-{number}")) == fingerprint(alone)
    assert not log.read("streamxml.t.order")
    value = prometheus.registry(service).get_sample_value
    assert value("streamxml_tasks") == 2
    assert value("streamxml_events_total", {"outcome": "labelled", "partition": "1"}) == 60


def test_behind_replicas_each_task_scores_what_was_served_for_its_partition(tmp_path):
    log = wide_log("t.predictions")
    served = [{"id": f"e{n}", "predictions": [{"label": "x", "score": 1}]} for n in range(4)]
    filled(served, "t.predictions/1", filled(events(4), "t/1", log))
    service = sharded(log, tmp_path, replace(SMALL, replicas=True), replicated=True)
    assert [task.report().models[0].total.events for task in service.tasks.values()] == [0, 4]
    assert service.stats.published == 0


def test_a_task_that_arrives_does_not_count_what_it_replays(tmp_path):
    log = filled(events(60), log=wide_log())
    sharded(log, tmp_path / "lost")
    service = sharded(filled(events(5, 60), log=log), tmp_path / "new")
    value = prometheus.registry(service).get_sample_value
    assert value("streamxml_model_version", {"partition": "0"}) == 65
    assert value("streamxml_events_total", {"outcome": "labelled", "partition": "0"}) == 5


def test_every_task_applies_each_command_and_a_bad_one_is_one_dead_letter(tmp_path):
    log = filled([{"action": "retire", "label": "label1"}, b"{"], "t.control/0", wide_log())
    service = sharded(log, tmp_path)
    assert [task.report().retired for task in service.tasks.values()] == [1, 1]
    assert len(log.read("t.dead-letter")) == 1
    assert sharded(log, tmp_path).stats.records == 0


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_tasks_and_their_held_items_move_through_s3(tmp_path, s3, bucket, guarantee):
    log = wide_log("f")
    keeping = {"state_is_cache": True, "publish_snapshots": bucket, "restore": True}
    keeping["storage_options"] = s3
    details = {"feedback_topics": ("f",), "guarantee": guarantee}
    sharded(
        filled(events(200, labelled=False), "t/1", log),
        tmp_path / "a",
        SPILLING,
        keeping,
        **details,
    )
    service = sharded(
        filled(feedback(200), "f/1", log), tmp_path / "b", SPILLING, keeping, **details
    )
    assert (service.stats.replayed, service.tasks[1].engine.learned) == (0, 200)
    assert Remote(bucket, s3).folder("partition-1").names(mirror.ITEM_FILES)
    assert not list(tmp_path.rglob("*.snapshot"))
    Follower(replica := Service("replica"), Remote(bucket, s3), tmp_path / "cache").refresh()
    assert {n: task.engine.learned for n, task in replica.tasks.items()} == {0: 0, 1: 200}


def test_a_state_at_a_url_keeps_its_history_and_is_changed_through_a_folder(tmp_path):
    log, url = wide_log(), tmp_path / "url"
    fetching = {"publish_snapshots": str(url), "restore": True}
    at_url = fetching | {"state_is_cache": True}
    for start in range(0, 40, 10):
        sharded(filled(events(10, start), log=log), tmp_path / "cache", keeping=at_url)
    oldest, *others = Store(url / "partition-0").numbers()
    assert len(others) == 2
    sharded(log, tmp_path / "copy", keeping=fetching)
    streamxml("rollback", "--state", tmp_path / "copy" / "partition-0", "--to", oldest)
    sharded(log, tmp_path / "copy", keeping=fetching)
    assert sharded(log, tmp_path / "cache", keeping=at_url).tasks[0].engine.learned == 20


def test_a_learner_that_has_lost_its_task_uploads_and_deletes_nothing(tmp_path):
    def revoked():
        raise Revoked("another learner has taken t/0")

    log, keeping = filled(events(200, labelled=False)), {"publish_snapshots": str(tmp_path / "url")}
    drain(log.connect, "t", tmp_path / "next", SPILLING, keeping)
    drain(filled(events(5)).connect, "t", tmp_path / "stale")
    before, stale = files_of(tmp_path / "url"), Store(tmp_path / "stale")
    with pytest.raises(Revoked):
        mirror.publish(stale, stale.snapshots()[-1], Remote(str(tmp_path / "url")), 1, revoked)
    assert files_of(tmp_path / "url") == before


def test_the_two_kinds_of_state_are_not_taken_for_each_other(tmp_path):
    log = filled(events(10), log=wide_log())
    drain(log.connect, "t", tmp_path / "whole")
    sharded(log, tmp_path / "sharded")
    before = files_of(tmp_path / "sharded")
    with pytest.raises(StateError, match="holds one model for all partitions"):
        sharded(log, tmp_path / "whole")
    with pytest.raises(StateError, match="is a sharded state"):
        drain(log.connect, "t", tmp_path / "sharded")
    with pytest.raises(StateError, match="is partition 1 of a sharded state"):
        drain(log.connect, "t", tmp_path / "sharded" / "partition-1")
    assert files_of(tmp_path / "sharded") == before


@pytest.mark.parametrize("copies", [True, False])
def test_an_unsharded_state_moves_over_and_nothing_is_published_again(tmp_path, copies):
    log = filled([{"action": "retire", "label": "x", "tenant": "bolt"}], "t.control/0", wide_log())
    for number, tenant in enumerate(("acme", "bolt")):
        filled(of(tenant, events(50, labelled=False)), f"t/{number}", log)
    drain(log.connect, "t", tmp_path / "whole", mapping=BY_TENANT)
    for number in range(2 * copies):
        shutil.copytree(tmp_path / "whole", tmp_path / "new" / f"partition-{number}")
    filled(of("bolt", [*feedback(50), *events(1, 50)]), "t/1", log)
    service = sharded(log, tmp_path / "new", mapping=BY_TENANT)
    assert (len(published(log)), service.stats.replayed) == (101, 0 if copies else 102)
    report = service.tasks[1].report()
    assert (report.learned, report.retired, report.events["command"]) == (51, 1, 1)
    assert service.stats.spread == {"tenant": 0, "feedback": 0}
    answer = streamxml("predict", "--state", tmp_path / "new", "--tenant", "bolt", "word1 other1")
    assert best(json.loads(answer.stdout)) == "bolt-label1"


def test_a_state_that_is_not_shared_is_a_gap_once_the_log_has_lost_its_start(tmp_path, monkeypatch):
    log, offsets = wide_log(), MemoryClient.offsets
    for start in (0, 10):
        sharded(filled(events(10, start), log=log), tmp_path / "one")

    def expired(client, partitions, mark):
        return offsets(client, partitions, mark) | {"t/0": 5 if mark is Mark.FIRST else 20}

    monkeypatch.setattr(
        MemoryClient, "offsets", lambda *x: {k: v for k, v in expired(*x).items() if k in x[1]}
    )
    with pytest.raises(Gap, match="all learners must share"):
        sharded(log, tmp_path / "other")
    assert sharded(log, tmp_path / "other", skip_gaps=True).tasks[0].engine.learned == 15


def test_a_feedback_topic_of_another_width_is_refused(tmp_path):
    log = filled([], "f/0", wide_log())
    with pytest.raises(
        SettingsError, match="as many partitions in f as in t, and they have 1 and 2"
    ):
        sharded(log, tmp_path, feedback_topics=("f",))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "-"], "needs --topic"),
        (["--topic", "t"], "needs --state"),
        (["--topic", "t", "--state", "s", "--fence-file", "f"], "--fence-file"),
        (["--topic", "t", "--state", "s3://a/b", "--publish-snapshots", "c"], "drop --publish"),
    ],
)
def test_flags_that_do_not_go_with_sharding_are_named(flags, message):
    assert message in streamxml("run", "--sharded", *flags, status=2).output


@pytest.mark.parametrize("on_one_learner", [True, False])
def test_a_spread_tenant_and_its_misplaced_feedback_are_said(tmp_path, caplog, on_one_learner):
    log = wide_log()
    filled([*of("acme", events(3, labelled=False)), *of("tidy", events(3))], "t/0", log)
    filled([*of("acme", feedback(2)), *of("bolt", feedback(3))], "t/1", log)
    if on_one_learner:
        service = sharded(log, tmp_path, mapping=BY_TENANT)
    for share in () if on_one_learner else (1, 0):
        with_a_second_member(log, share)
        loop = learner(log.connect, "t", tmp_path, mapping=BY_TENANT, sharded=True)
        service = loop.service
        with running(loop):
            until(lambda: share in service.tasks and service.stats.commits)  # noqa: B023
        assert list(service.tasks) == [share]
    value = prometheus.registry(service).get_sample_value
    counts = [value("streamxml_spread_total", {"kind": kind}) for kind in ("tenant", "feedback")]
    assert counts == [1, 2]
    assert "spread over partitions: 1, such as 'acme' in partitions" in caplog.text
    assert "in partition 0 with feedback in partition 1" in caplog.text


def test_predict_and_inspect_find_each_tenants_partition(tmp_path, tenants):
    state = "--state", tmp_path / "state"
    asked = [{"org": org, "text": "word2 other2"} for org in ("bolt", "acme", "new", "bolt")]
    lines = streamxml(
        "predict", *state, "--input", write_events(tmp_path / "q.jsonl", asked)
    ).stdout
    firsts = [
        [x["label"] for x in json.loads(line)["predictions"][:1]] for line in lines.splitlines()
    ]
    assert firsts == [["bolt-label2"], ["acme-label2"], [], ["bolt-label2"]]
    facts = json.loads(streamxml("inspect", *state, "--tenant", "bolt", "--json").stdout)
    assert (facts["partition"], facts["learned"]) == (1, 100)
    facts = json.loads(streamxml("inspect", *state, "--json").stdout)
    assert [x["tenants"][0]["tenant"] for x in facts["partitions"]] == ["acme", "bolt"]
    assert "Partitions" in streamxml("inspect", *state).stdout


def test_commands_that_need_one_partition_or_the_topic_say_so(tmp_path):
    sharded(filled(events(10), log=wide_log()), tmp_path)
    one = tmp_path / "partition-0"
    assert str(one) in streamxml("predict", "--state", tmp_path, "word1", status=2).output
    assert str(one) in streamxml("rollback", "--state", tmp_path, "--to", 1, status=4).output
    assert "a folder" in streamxml("rollback", "--state", "s3://a/b", "--to", 1, status=2).output
    for state in (tmp_path, one):
        assert "--topic" in streamxml("labels", "retire", "x", "--state", state, status=2).output
    assert json.loads(streamxml("predict", "--state", one, "word1").stdout)["model_version"] == 10


def test_a_partition_rolls_back_alone_and_not_under_its_learner(tmp_path):
    log, one = wide_log(), tmp_path / "partition-1"
    for start in (0, 10):
        sharded(filled(events(10, start), "t/1", filled(events(10, start), log=log)), tmp_path)
    rollback = "rollback", "--state", one, "--to", Store(one).numbers()[-2]
    loop = learner(log.connect, "t", tmp_path, sharded=True)
    with running(loop):
        until(lambda: loop.service.health.waiting is None)
        streamxml(*rollback, status=6)
    streamxml(*rollback)
    service = sharded(filled(events(1, 20), "t/1", log), tmp_path)
    assert [task.engine.learned for task in service.tasks.values()] == [20, 11]


def test_forget_changes_only_the_partitions_that_have_it(tmp_path, tenants):
    state, other = tmp_path / "state", files_of(tmp_path / "state" / "partition-0")
    forget = "forget", "--state", state, "--tenant", "bolt"
    assert "nowhere" in streamxml(*forget, "e1", "nowhere", status=3).output
    assert "partition 1: " in streamxml(*forget, "e1").output
    assert saved_engine(state / "partition-1").learned == 99
    streamxml(*forget)
    assert not any(b"bolt" in content for content in files_of(state).values())
    assert files_of(state / "partition-0") == other
    assert list(sharded(tenants, state, mapping=BY_TENANT).tasks[1].engine.tenants) == []


def test_undo_replays_each_partition_in_its_recorded_order(tmp_path):
    def learned(state, labels):
        log = wide_log("f", poll_records=7)
        for number in range(2):
            filled(events(40, labelled=False), f"t/{number}", log)
            filled([*feedback(30), *labels], f"f/{number}", log)
        sharded(log, state, feedback_topics=("f",))
        return log

    log = learned(tmp_path / "undone", [{"id": "e35", "labels": ["bad"], "ts": 1_700_000_000}])
    assert list(unlearn(log.connect, tmp_path / "undone", times=(1.6e9, 1.8e9))) == [0, 1]
    log.entries["f/0"][-1] = log.entries["f/1"][-1] = (None, b"{}", None), log.entries["f/0"][0][1]
    assert shards.verify(log.read, tmp_path / "undone", "t", 2, "f") == 80


def test_http_asks_the_tenants_task_and_a_learner_says_what_it_lacks(tmp_path, tenants):
    service = Service("replica")
    Follower(service, Remote(str(tmp_path / "state")), tmp_path).refresh()
    asked = [{"org": org, "text": "word2 other2"} for org in ("bolt", "acme", "new")]
    with Server(HttpSettings.parse("127.0.0.1:0", None), service) as server:
        _, (bolt, acme, new) = call(server, "/v1/predict", asked)
        assert (best(bolt), best(acme), new["predictions"]) == ("bolt-label2", "acme-label2", [])
        assert call(server, "/v1/predict?partition=0", asked[0])[1]["predictions"] == []
        assert call(server, "/v1/predict?partition=2", asked[0])[0] == 421
        assert [x["tenant"] for x in call(server, "/v1/tenants")[1]] == ["acme", "bolt"]
        assert "0 (2 here)" in call(server, "/")[1]
        service.role = "learner"
        service.drop(1)
        status, refusal = call(server, "/v1/predict", asked[0])
        assert status == 421
        assert "this learner has partitions 0," in refusal["error"]
