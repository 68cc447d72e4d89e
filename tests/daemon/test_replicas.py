"""Predict-only replicas, on the real broker and an S3-compatible server."""

import itertools
import os
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.error import URLError
from urllib.request import Request, urlopen

import msgspec
import pytest

from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Record
from streamxml.service.follower import Follower
from streamxml.service.loop import Loop
from streamxml.service.service import NotReady, Service
from streamxml.state import mirror
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.base import RecordBatch
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import HOST, free_port, until
from tests.cli.commands import streamxml
from tests.daemons import (
    SMALL,
    SMALL_FLAGS,
    drain,
    events,
    feedback,
    filled,
    learner,
    running,
    spawned,
)
from tests.engine.helpers import feed


def teach(store, engine, count=100):
    feed(engine, msgspec.convert(list(events(count, engine.learned)), list[Event]))
    return store.save(engine)


def version(service):
    return service.loaded_task().predict(EventBatch.of([Event(text="word1")])).versions[0]


def test_a_follower_takes_the_newest_whole_snapshot(tmp_path):
    store, engine, service = Store(tmp_path), Engine(SMALL), Service("replica")
    follower = Follower(service, Remote(str(tmp_path)), tmp_path)
    assert not follower.refresh()
    with pytest.raises(NotReady):
        version(service)
    teach(store, engine)
    os.truncate(teach(store, engine).path, 5000)
    assert follower.refresh() and follower.refresh()
    assert (version(service), service.stats.snapshot_failures) == (100, 1)
    teach(store, engine)
    follower.refresh()
    assert version(service) == 300


def test_a_replicas_counters_carry_on_when_it_swaps_its_snapshot(tmp_path):
    store, service = Store(tmp_path), Service("replica")
    engine = Engine(msgspec.structs.replace(SMALL, threshold=0.9))
    follower = Follower(service, Remote(str(tmp_path)), tmp_path)
    batch = RecordBatch("t/0", [Record(0, "t/0/0", b'{"text": "unheard"}')], 1)
    for swaps in range(1, 4):
        teach(store, engine)
        follower.refresh()
        service.task.process(batch)
        report, first = service.task.report(), service.task.first_report
        assert report.events["unlabelled"] - first.events["unlabelled"] == swaps
        assert (report.abstained - first.abstained, report.learned) == (swaps, 100 * swaps)


def test_a_state_with_items_on_disk_goes_to_s3_and_comes_back(tmp_path, s3, bucket):
    log, spilling = filled([]), msgspec.structs.replace(SMALL, hold_memory=4096)
    keeping = {"publish_snapshots": bucket, "storage_options": s3, "restore": True}
    keeping["keep_snapshots"] = 1
    for start in (0, 200):
        filled(events(200, start, labelled=False), log=log)
        drain(log.connect, "t", tmp_path / "lost", spilling, keeping)
    [newest] = Store(tmp_path / "lost").snapshots()
    assert len(Remote(bucket, s3).names(mirror.ITEM_FILES)) == len(newest.manifest.items) > 0
    service = drain(
        filled(feedback(400), log=log).connect, "t", tmp_path / "new", spilling, keeping
    )
    assert (service.stats.replayed, service.task.engine.learned) == (0, 400)


def test_a_file_of_several_blocks_arrives_whole_or_not_at_all(tmp_path, s3, bucket, monkeypatch):
    def cut_short(source, sink, block):
        sink.write(source.read(block + 1))
        raise OSError("the disk failed")

    store, content = Remote(bucket, s3), os.urandom(9 << 20) + bytes(1 << 20)
    (tmp_path / "sent").write_bytes(content)
    with monkeypatch.context() as patch, pytest.raises(StateError, match="the disk failed"):
        patch.setattr(shutil, "copyfileobj", cut_short)
        store.upload(tmp_path / "sent", "file")
    assert store.names() == []
    store.upload(tmp_path / "sent", "file")
    store.download("file", tmp_path / "received")
    assert (tmp_path / "received").read_bytes() == content


def test_storage_options_may_be_numbers_but_credentials_are_not(tmp_path, s3, bucket):
    options = s3 | {"max_concurrency": 1, "default_block_size": 6 << 20, "key": 12, "secret": "007"}
    flags = [f"--storage-option={key}={value}" for key, value in options.items()]
    flags += ["--state", tmp_path, "--publish-snapshots", bucket, "--input", "-"]
    streamxml("run", *SMALL_FLAGS, *flags, input='{"text": "a", "labels": ["b"]}')
    assert len(Remote(bucket, s3).versions()) == 1


def test_replicas_on_a_host_map_one_download(tmp_path, s3, bucket):
    store, engine, remote = Store(tmp_path / "state"), Engine(SMALL), Remote(bucket, s3)
    services = [Service("replica"), Service("replica")]
    followers = [Follower(s, Remote(bucket, s3), tmp_path / "cache") for s in services]
    for _ in range(4):
        mirror.publish(store, newest := teach(store, engine), remote, keep=2)
        assert all(follower.refresh() for follower in followers)
    assert [version(service) for service in services] == [400, 400]
    assert [name for name, _ in remote.versions()] == [newest.path.name, "00000003.snapshot"]
    [cached] = tmp_path.glob(f"cache/*/*{newest.path.name}")
    assert len(list(cached.parent.glob("*.snapshot"))) == 2
    if (maps := Path("/proc/self/maps")).exists():
        assert maps.read_text().count(str(cached)) == 2
    with pytest.raises(StateError, match="later snapshots of another state"):
        mirror.publish(other := Store(tmp_path / "other"), teach(other, engine), remote, keep=2)


def test_replicas_come_and_go_and_each_item_is_answered_once(broker, kafka, tmp_path, s3, bucket):
    topic, rounds = broker.topic(6), itertools.count(step=1000)
    group = f"streamxml.{topic}.replicas"
    # The defaults would make the test wait half a minute for the killed replica's transaction.
    quick = {"transaction.timeout.ms": "6000", "session.timeout.ms": "6000"}
    quick |= {"delivery.timeout.ms": "6000", "request.timeout.ms": "5000"}
    flags = ["--topic", topic, "--state", bucket, "--cache-dir", tmp_path / "cache"]
    flags += ["--bootstrap-servers", broker.address, "--client", kafka.client]
    flags += ["--metrics-addr", "off", "--refresh-interval", "200ms"]
    flags += [f"--storage-option={key}={value}" for key, value in s3.items()]
    flags += [f"--client-option={key}={value}" for key, value in quick.items()]
    keeping = {"snapshot_interval": 1, "publish_snapshots": bucket, "storage_options": s3}
    settings = msgspec.structs.replace(SMALL, replicas=True, memory=32 << 20, hold_memory=20 << 20)
    loop = learner(kafka, topic, tmp_path / "state", settings, keeping, replicated=True)

    def replica():
        transport = GroupTransport(partial(connect, kafka), TopicSettings(topics=(topic,)))
        service = Service("replica")
        follower = Follower(service, Remote(bucket, s3), tmp_path / "cache", interval=0.2)
        stack.enter_context(running(Loop(service, transport, follower)))
        return service

    def send_round():
        start = next(rounds)
        broker.send(topic, [*events(1000, start, labelled=False), *feedback(1000, start)])

    with ExitStack() as stack:
        stack.enter_context(running(loop))
        victim = stack.enter_context(spawned("serve", *flags))
        services = [replica(), replica()]
        until(lambda: broker.members(group) == 3, "three replicas")
        send_round()
        until(lambda: all(version(service) for service in services), "a newer model")
        send_round()
        assert victim.poll() is None
        victim.kill()
        send_round()
        services.append(replica())
        send_round()
        until(lambda: services[-1].stats.lag, "the new replica to get partitions")
        until(lambda: all(s.task and version(s) == 4000 for s in services), "the last model")
        send_round()
        until(lambda: loop.service.task.report().models[0].total.events == 5000, "the scores")

    predictions = broker.predictions(topic)
    assert sorted(int(p["id"][1:]) for p in predictions) == list(range(5000))
    assert all(service.stats.published for service in services)
    assert min(p["model_version"] for p in predictions) == 0
    assert min(p["model_version"] for p in predictions if int(p["id"][1:]) >= 4000) >= 4000
    assert loop.service.stats.published == 0
    truth = {event["id"]: event["labels"][0] for event in events(5000)}
    hits = sum(
        truth[p["id"]] == p["predictions"][0]["label"] for p in predictions if p["predictions"]
    )
    assert 0 < hits < 5000
    assert loop.service.task.report().models[0].total.figures["P@1"] == pytest.approx(hits / 5000)


@pytest.mark.parametrize("command", ["run", "serve"])
def test_both_commands_put_posted_events_on_their_topic(broker, tmp_path, command):
    teach(Store(tmp_path), Engine(SMALL))
    topic, address = broker.topic(), f"{HOST}:{free_port()}"
    flags = ["--topic", topic, "--state", tmp_path, "--bootstrap-servers", broker.address]
    flags += SMALL_FLAGS if command == "run" else []

    def post():
        body = b'{"id": "posted", "text": "word1"}'
        request = Request(f"http://{address}/v1/events", body, {"Content-Type": "application/json"})
        with suppress(URLError), urlopen(request, timeout=30) as response:
            return response.status

    with spawned(command, *flags, "--metrics-addr", address):
        assert until(post) == 202
        assert until(lambda: broker.predictions(topic))[0]["id"] == "posted"
