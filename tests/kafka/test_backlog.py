"""How the learner's transport works through a backlog."""

import json
import time

import msgspec
from confluent_kafka import Producer

from streamxml.state.checkpoint import WHOLE, Checkpoint
from streamxml.transport.base import Kind
from streamxml.transport.kafka import log as learners
from streamxml.transport.kafka import reader
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.log import KafkaTransport
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import until
from tests.daemons import SMALL, drain, events, feedback, learner, running
from tests.memory_log import MemoryLog


def test_a_backlog_is_merged_by_record_time_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(reader, "BUFFER_BYTES", 10_000)
    log = MemoryLog(poll_records=10)
    for second in range(3000):
        log.append("items/0", b"x" * 100, timestamp=1 + second)
        if second % 10 == 0:
            log.append("feedback/0", b"x", timestamp=1 + second)
    kinds = {"items": Kind.EVENTS, "feedback": Kind.FEEDBACK}
    merged = reader.Reader(log.connect(), "group", kinds)
    ends = {"items/0": 3000, "feedback/0": 300}
    merged.add(dict.fromkeys(ends, 0))
    merged.note_ends(ends)
    while (at := merged.positions()) != ends:
        assert abs(at["items/0"] - 10 * at["feedback/0"]) <= 200
        assert merged._buffered_bytes() < 20_000
        for batch in merged.poll(0):
            assert batch.kind is kinds[batch.partition.removesuffix("/0")]


def test_commits_are_further_apart_only_while_there_is_a_backlog(monkeypatch):
    monkeypatch.setattr(learners, "BACKLOG_OFFSETS", 5)
    log = MemoryLog()
    log.create("t")
    for _ in range(10):
        log.append("t/0", b"x")
    transport = KafkaTransport(log.connect, TopicSettings(topics=("t",)))
    transport.open({WHOLE: Checkpoint()})
    assert transport.commit_interval() == learners.BACKLOG_COMMIT_SECONDS
    while any(transport.lag().values()):
        transport.poll(0)
    assert transport.commit_interval() == learners.COMMIT_SECONDS["exactly-once"]


def test_a_partition_that_is_held_back_is_not_awaited():
    log = MemoryLog(poll_records=10)
    for second in range(100):
        log.append("old/0", b"x", timestamp=1 + second)
    for _ in range(50):
        log.append("new/0", b"x", timestamp=1e9)
    merged = reader.Reader(log.connect(), "group", {"old": Kind.EVENTS, "new": Kind.EVENTS})
    merged.add({"old/0": 0, "new/0": 0})
    merged.note_ends({"old/0": 100, "new/0": 50})
    assert merged.awaited() == ["old/0", "new/0"]
    while merged.positions()["old/0"] < 90:
        merged.poll(0)
    assert (merged.lag()["new/0"], merged.awaited()) == (50, ["old/0"])


def test_a_learner_is_live_while_new_records_wait_behind_an_old_backlog(broker, kafka, monkeypatch):
    monkeypatch.setattr(reader, "PATIENCE_SECONDS", 60)
    topic = broker.topic(2)
    old = ((None, json.dumps(event).encode(), None) for event in events(10_000))
    with broker.client() as client:
        client.start_producer(None, 100)
        client.send(topic, 0, old, time.time() - 86_400)
        client.send(topic, 1, [(None, b'{"text": "new"}', None)])
        client.flush()
    loop, looks = learner(kafka, topic), []
    stats, health = loop.service.stats, loop.service.health
    monkeypatch.setattr(health, "track", lambda awaited: looks.append((stats.lag, set(awaited))))
    with running(loop):
        until(lambda: stats.records == 10_001)
    new = f"{topic}/1"
    held_back = [new in awaited for lag, awaited in looks if lag[new] and lag[f"{topic}/0"] < 9000]
    assert held_back and not any(held_back)


def test_replicas_predictions_for_old_items_are_all_scored(broker, kafka, tmp_path, monkeypatch):
    """The items span 60 days and are held for seven. Their predictions were all made today."""
    monkeypatch.setattr(reader, "PATIENCE_SECONDS", 60)  # A busy machine is slow to fetch.
    count, topic = 4000, broker.topic(2, config={"retention.ms": "-1"})
    broker.topic(2, f"{topic}.predictions")
    producer, began = Producer({"bootstrap.servers": broker.address}), time.time() - 60 * 86_400
    items = zip(events(count, labelled=False), feedback(count), strict=True)
    for number, (item, verdict) in enumerate(items):
        partition, ms = number % 2, int(began + number * 60 * 86_400 / count) * 1000
        for event in (item, verdict):
            producer.produce(topic, json.dumps(event), partition=partition, timestamp=ms)
        served = {"id": item["id"], "source": f"{topic}/{partition}/{number - partition}"}
        served["predictions"] = [{"label": verdict["labels"][0], "score": 1}]
        producer.produce(f"{topic}.predictions", json.dumps(served), partition=partition)
    assert producer.flush(60) == 0
    settings = msgspec.structs.replace(SMALL, replicas=True)
    service = drain(kafka, topic, tmp_path, settings, replicated=True)
    total = service.task.report().models[0].total
    assert (total.events, total.figures["P@1"]) == (count, 1)


def test_sparse_items_do_not_expire_before_their_feedback_topic_is_read():
    log = MemoryLog()
    for name, records in [("t", events(100, labelled=False)), ("labels", feedback(100))]:
        log.create(name)
        for day, record in enumerate(records, 1):
            log.append(f"{name}/0", json.dumps(record).encode(), timestamp=day * 86_400.0)
    assert drain(log.connect, "t", feedback_topics=("labels",)).task.engine.learned == 100


def test_no_poll_hands_out_more_than_it_is_allowed(broker, kafka):
    topic = broker.topic(2)
    broker.send(topic, events(700), "confluent")
    for kind in (KafkaTransport, GroupTransport):
        transport, counts = kind(lambda: connect(kafka), TopicSettings(topics=(topic,))), []
        transport.most_records = 256
        transport.open({WHOLE: Checkpoint()})
        while sum(counts) < 700:
            batches = until(lambda transport=transport: transport.poll(0.1))
            counts.append(sum(len(batch.records) for batch in batches))
        transport.close()
        assert max(counts) <= 256 and sum(counts) == 700
