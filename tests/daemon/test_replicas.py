"""Predict-only replicas, on the real broker and an S3-compatible server."""

import itertools
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import fsspec
import msgspec
import pytest
from moto.server import ThreadedMotoServer

from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.events.event import Event, EventBatch
from streamxml.service.follower import Follower
from streamxml.service.loop import Loop
from streamxml.service.service import NotReady, Service
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import HOST, free_port, until
from tests.daemons import SMALL, events, feedback, learner, running, spawned
from tests.engine.helpers import feed

_BUCKETS = itertools.count()


@pytest.fixture(scope="module")
def s3():
    """Options that reach a server on loopback, and leave the client nothing to look up."""
    server = ThreadedMotoServer(HOST, port := free_port(), verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        yield {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://{HOST}:{port}"}
        server.stop()


@pytest.fixture
def bucket(s3):
    name = f"models-{next(_BUCKETS)}"
    fsspec.filesystem("s3", **s3).mkdir(name)
    return f"s3://{name}/tickets"


def teach(store, engine, count=100):
    feed(engine, msgspec.convert(list(events(count, engine.learned)), list[Event]))
    return store.save(engine).path


def version(service):
    return service.loaded_task().predict(EventBatch.of([Event(text="word1")])).versions[0]


def test_a_follower_takes_the_newest_whole_snapshot(tmp_path):
    store, engine, service = Store(tmp_path), Engine(SMALL), Service("replica")
    follower = Follower(service, Remote(str(tmp_path)), tmp_path)
    assert not follower.refresh()
    with pytest.raises(NotReady):
        version(service)
    teach(store, engine)
    os.truncate(teach(store, engine), 5000)
    assert follower.refresh() and follower.refresh()
    assert (version(service), service.stats.snapshot_failures) == (100, 1)
    teach(store, engine)
    follower.refresh()
    assert version(service) == 300


def test_replicas_on_a_host_map_one_download(tmp_path, s3, bucket):
    store, engine, remote = Store(tmp_path / "state"), Engine(SMALL), Remote(bucket, s3)
    services = [Service("replica"), Service("replica")]
    followers = [Follower(s, Remote(bucket, s3), tmp_path / "cache") for s in services]
    for _ in range(4):
        remote.put(newest := teach(store, engine), keep=2)
        assert all(follower.refresh() for follower in followers)
    assert [version(service) for service in services] == [400, 400]
    assert [name for name, _ in remote.versions()] == [newest.name, "00000003.snapshot"]
    [cached] = tmp_path.glob(f"cache/*/*{newest.name}")
    assert len(list(cached.parent.glob("*.snapshot"))) == 2
    if (maps := Path("/proc/self/maps")).exists():
        assert maps.read_text().count(str(cached)) == 2
    with pytest.raises(StateError, match="later snapshots of another state"):
        remote.put(teach(Store(tmp_path / "other"), engine), keep=2)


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
