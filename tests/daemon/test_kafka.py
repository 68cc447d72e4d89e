"""The learner on the real broker, through each client."""

import json
import signal
from contextlib import closing

import msgspec
import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient, TopicPartition

from streamxml.errors import InputError
from streamxml.service import health
from streamxml.service.learning import learning_loop
from streamxml.service.settings import LearnerSettings
from streamxml.transport.base import BrokerError, Fenced, Gap
from streamxml.transport.files import FileTransport
from streamxml.transport.kafka import reader
from streamxml.transport.kafka.client import Mark, partitions_of
from streamxml.transport.kafka.connection import ensure_topic
from streamxml.transport.kafka.producer import send_commands
from streamxml.transport.kafka.settings import CLIENTS, GUARANTEES
from tests.broker import until
from tests.daemons import SMALL, drain, events, feedback, fingerprint, learner, running, write_lines


@pytest.fixture
def admin(broker):
    with KafkaAdminClient(bootstrap_servers=broker.address) as client:
        yield client


def ids(predictions):
    return sorted(int(prediction["id"][1:]) for prediction in predictions)


@pytest.mark.parametrize("guarantee", GUARANTEES)
@pytest.mark.quick
def test_every_event_is_answered_once_across_a_restart(broker, kafka, tmp_path, guarantee):
    topic, more, labels = broker.topic(3), broker.topic(), broker.topic(2)
    details = {"guarantee": guarantee, "feedback_topics": (labels,)}
    headers = [("trace", b"\x00\x01"), ("trace", b"again"), ("empty", None)]
    broker.send(topic, [*events(60), b"{"], "confluent", headers=headers)
    broker.send(more, events(20, 60, labelled=False), headers=headers)
    drain(kafka, [topic, more], tmp_path, **details)
    broker.send(topic, events(20, 80), headers=headers)
    broker.send(labels, feedback(20, 60))
    service = drain(kafka, [topic, more], tmp_path, **details)

    records = broker.read(f"{topic}.predictions")
    assert ids(json.loads(record.value) for record in records) == list(range(100))
    assert (service.task.engine.learned, service.stats.replayed) == (100, 0)
    latest = {}
    for record in records:
        prediction = json.loads(record.value)
        assert record.key.decode() == prediction["id"]
        assert [(k, v or None) for k, v in record.headers] == headers
        partition, _, offset = prediction["source"].rpartition("/")
        assert int(offset) > latest.get(partition, -1)
        latest[partition] = int(offset)
    assert [letter.value for letter in broker.read(f"{topic}.dead-letter")] == [b"{"]
    with broker.client() as client:
        commits = client.commits(f"streamxml.{topic}", partitions_of(client.describe([topic])))
        ends = client.offsets(commits, Mark.STABLE)
        assert len(commits) == 3
        assert {name: commit.offset for name, commit in commits.items()} == ends


def test_a_paused_replay_rebuilds_the_same_model_on_the_other_client(
    broker, kafka, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "BUFFER_BYTES", 1)
    topic = broker.topic(3)
    broker.send(topic, events(6000))
    first = drain(kafka, topic, tmp_path)
    max(tmp_path.glob("*.snapshot")).unlink()
    [other] = set(CLIENTS) - {kafka.client}
    second = drain(broker.settings(other), topic, tmp_path)
    assert second.stats.replayed > 0 == second.stats.published
    assert fingerprint(second.task.engine) == fingerprint(first.task.engine)
    assert first.task.engine.learned == 6000


@pytest.mark.quick
def test_all_four_codecs_are_read(broker, kafka):
    topic = broker.topic()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer({"bootstrap.servers": broker.address, "compression.type": codec})
        producer.produce(topic, json.dumps({"text": "packs well " * 200, "labels": [codec]}))
        assert producer.flush(60) == 0
    assert drain(kafka, topic).task.engine.learned == 4


def test_a_header_name_that_is_not_utf8_does_not_stop_the_stream(broker, kafka):
    class BadName(str):
        def encode(self, *_):
            return b"\xff\xfe"

    topic = broker.topic()
    broker.send(topic, events(99), headers=[(BadName("xx"), b"1"), ("trace", b"2")])
    broker.send(topic, events(1, 99), headers=[("trace", b"3")])
    assert drain(kafka, topic).task.engine.learned == 100
    assert ids(broker.predictions(topic)) == list(range(100))
    assert broker.read(f"{topic}.predictions")[-1].headers == [("trace", b"3")]


def test_predictions_that_the_broker_refuses_commit_nothing_and_stop_the_run(broker, kafka):
    topic = broker.topic()
    broker.send(topic, events(5))
    with broker.client() as client:
        ensure_topic(client, f"{topic}.predictions", 1, {"max.message.bytes": "100"})
        with pytest.raises(BrokerError, match=r"(?i)too ?large"):
            drain(kafka, topic)
        assert client.commits(f"streamxml.{topic}", [f"{topic}/0"])[f"{topic}/0"].offset == 0


@pytest.mark.quick
def test_aborted_records_are_not_learned_and_leave_no_lag(broker, kafka):
    topic = broker.topic()
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions(60)
    for count, end in [(3, producer.commit_transaction), (2, producer.abort_transaction)]:
        producer.begin_transaction()
        for event in events(count):
            producer.produce(topic, json.dumps(event | {"id": None}))
        producer.flush(60)
        end(60)
    with broker.client() as client:
        until(lambda: client.offsets([f"{topic}/0"], Mark.STABLE) == {f"{topic}/0": 7})
        service = drain(kafka, topic)
        assert client.commits(f"streamxml.{topic}", [f"{topic}/0"])[f"{topic}/0"].offset == 7
    assert service.task.engine.learned == 3
    assert service.stats.lag[f"{topic}/0"] == 0


def test_a_gap_stops_the_stream_unless_it_is_skipped(broker, kafka, admin, tmp_path):
    topic = broker.topic()
    broker.send(topic, events(10))
    drain(kafka, topic, tmp_path)
    broker.send(topic, events(10, 10))
    admin.delete_records({TopicPartition(topic, 0): 17})
    with pytest.raises(Gap, match=f"{topic}/0 no longer holds offsets 10 to 16"):
        drain(kafka, topic, tmp_path)
    service = drain(kafka, topic, tmp_path, skip_gaps=True)
    assert (service.stats.skipped, service.task.engine.learned) == (7, 13)

    admin.delete_topics([topic])
    until(lambda: topic not in admin.list_topics())
    broker.send(broker.topic(name=topic), events(30, 20))
    with pytest.raises(Gap, match="deleted and created again"):
        drain(kafka, topic, tmp_path)
    assert drain(kafka, topic, tmp_path, skip_gaps=True).task.engine.learned == 43


@pytest.mark.quick
def test_new_partitions_and_commands_are_read_while_running(broker, kafka, admin):
    topic = broker.topic()
    broker.send(topic, events(10))
    loop = learner(kafka, topic)
    with running(loop):
        until(lambda: loop.service.stats.commits)
        admin.create_partitions({topic: 2})
        with broker.client() as client:
            until(lambda: client.describe([topic])[topic].partitions == 2)
        broker.send(topic, events(10, 10), partition=1)
        send_commands(kafka, f"{topic}.control", [b'{"action": "retire", "label": "label1"}'])
        until(lambda: loop.service.stats.records == 21)
    assert ids(broker.predictions(topic)) == list(range(20))
    assert loop.service.task.report().retired == 1
    assert loop.service.stats.recoveries == 0


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_of_two_learners_with_one_identity_the_older_exits(broker, kafka, tmp_path, guarantee):
    topic = broker.topic()
    broker.send(topic, events(10))
    old, new = (learner(kafka, topic, tmp_path / n, guarantee=guarantee) for n in ("old", "new"))
    with pytest.raises(Fenced, match="another learner has taken over"), running(old) as old_run:
        until(lambda: old.service.stats.commits)
        with running(new):
            until(lambda: new.service.health.waiting is None)
            broker.send(topic, events(10, 10))
            until(lambda: not old_run.is_alive() and new.service.stats.commits)
    assert new.service.task.engine.learned == 20
    answered = ids(broker.predictions(topic))
    assert (answered if guarantee == "exactly-once" else sorted(set(answered))) == list(range(20))


def test_a_stalled_broker_fails_readiness_and_loses_nothing(broker, kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(health, "SILENCE_SECONDS", 1)
    topic = broker.topic(2)
    broker.send(topic, events(3000))
    loop = learner(msgspec.structs.replace(kafka, timeout=2), topic, tmp_path)
    with running(loop):
        until(lambda: loop.service.stats.records)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            until(loop.service.health.why_not_ready)
            assert loop.service.health.why_not_live() is None
        finally:
            broker.process.send_signal(signal.SIGCONT)
        broker.send(topic, events(100, 3000))
        until(lambda: (task := loop.service.task) and task.report().learned == 3100)
        until(lambda: not loop.service.health.why_not_ready())
    assert ids(broker.predictions(topic)) == list(range(3100))


def test_a_missing_topic_is_named_and_nothing_is_created(broker, kafka):
    with pytest.raises(InputError, match="the topic misspelt does not exist"):
        drain(kafka, "misspelt")
    with broker.client() as client:
        assert not client.describe(["misspelt", "misspelt.predictions"])


def test_a_state_warmed_on_files_goes_on_from_a_topic(broker, tmp_path):
    history = write_lines(tmp_path / "history.jsonl", events(200))
    with closing(FileTransport([str(history)], str(tmp_path / "out"))) as files:
        learning_loop(files, SMALL, settings=LearnerSettings(state=tmp_path / "state")).run()
    topic = broker.topic()
    [event] = events(1, 200)
    broker.send(topic, [event])
    drain(broker.settings(), topic, tmp_path / "state")
    [prediction] = broker.predictions(topic)
    assert prediction["model_version"] == 200
    assert [prediction["predictions"][0]["label"]] == event["labels"]
