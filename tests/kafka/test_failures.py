"""What a cluster, its other users and its operators can do to a learner, on one real broker."""

import json
import os
import time
from contextlib import closing, suppress

import msgspec
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka import KafkaAdminClient

from streamxml.state.checkpoint import WHOLE, Checkpoint
from streamxml.transport.base import BrokerError, Interrupted
from streamxml.transport.kafka import client as library
from streamxml.transport.kafka import failures, log, open_transactions
from streamxml.transport.kafka.client import Mark
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.settings import CLIENTS, GUARANTEES, TopicSettings
from tests.broker import Broker, until
from tests.daemons import drain, events, learner, running


@pytest.fixture(autouse=True)
def _frequent_surveys(monkeypatch):
    monkeypatch.setattr(log, "SURVEY_SECONDS", 0.1)


def producer(broker, **settings):
    dotted = {name.replace("_", "."): value for name, value in settings.items()}
    return Producer({"bootstrap.servers": broker.address} | dotted)


def commits(broker, topic, partitions=1):
    with broker.client() as client:
        return client.commits(f"streamxml.{topic}", [f"{topic}/{n}" for n in range(partitions)])


def test_no_error_that_a_library_would_retry_is_taken_for_permanent():
    from confluent_kafka import KafkaError
    from kafka.errors import for_code

    assert not [code for code in failures.Code if for_code(code).retriable]
    for code in failures.Code:
        assert not KafkaError(code).name().startswith("ERR_")
        error = failures.classify([failures.Report(code, "detail")], None, failures.Uses())
        assert (error.exit_code, isinstance(error, Interrupted)) == (5, False), code


def test_an_open_transaction_upstream_is_exported_and_is_no_stall(
    broker, kafka, monkeypatch, caplog
):
    monkeypatch.setattr(open_transactions, "WARNING_SECONDS", 0.5)
    topic = broker.topic()
    upstream = producer(broker, transactional_id=topic)
    upstream.init_transactions(60)
    upstream.begin_transaction()
    upstream.produce(topic, json.dumps(next(events(1))))
    upstream.flush(60)
    broker.send(topic, events(4, 1))
    loop = learner(kafka, topic)
    stats, health = loop.service.stats, loop.service.health
    with running(loop):
        until(lambda: stats.blocked.get(f"{topic}/0", (0, 0))[1] > 2)
        health.stall_seconds = 1.5
        until(lambda: health.why_not_live() is None)
        assert (stats.blocked[f"{topic}/0"][0], stats.lag[f"{topic}/0"]) == (5, 0)
        assert caplog.text.count(f"{topic}/0 cannot be read past offset 0") == 1
        upstream.commit_transaction(60)
        until(lambda: stats.records == 5 and not stats.blocked)


@pytest.mark.parametrize("guarantee", GUARANTEES)
@pytest.mark.parametrize(
    ("role", "value"), [("predictions", b'{"text": "a"}'), ("dead-letter", b"{")]
)
def test_a_keyless_record_for_a_compacted_topic_stops_and_names_the_setting(
    broker, kafka, guarantee, role, value
):
    topic = broker.topic()
    broker.topic(name=f"{topic}.{role}", config={"cleanup.policy": "compact"})
    broker.send(topic, events(500))
    broker.send(topic, [value])
    broker.send(topic, events(2500, 500), "confluent")
    with pytest.raises(BrokerError, match=rf"{topic}\.{role} .*cleanup\.policy=compact"):
        drain(kafka, topic, guarantee=guarantee)
    assert commits(broker, topic)[f"{topic}/0"].offset <= 500


def test_a_transaction_log_that_cannot_be_created_is_named(tmp_path, broker):
    with Broker(tmp_path, ["--set=transaction.state.log.replication.factor=3"]) as lone:
        for client in CLIENTS:
            topic = lone.topic()
            lone.send(topic, events(5))
            with pytest.raises(BrokerError, match=r"transaction.state.log.replication.factor is 3"):
                drain(lone.settings(client), topic)

            def without_the_right_to_read_settings(client=client):
                found = connect(lone.settings(client, options={"delivery.timeout.ms": "2000"}))
                found.cluster = lambda: library.Cluster(1, {})
                return found

            with pytest.raises(BrokerError, match=r"transaction.state.log.replication.factor and"):
                drain(without_the_right_to_read_settings, topic)
            assert drain(lone.settings(client), topic, guarantee="at-least-once").stats.records == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transaction.timeout.ms": "2000000"}, "transaction.max.timeout.ms"),
        (
            {"session.timeout.ms": "900", "heartbeat.interval.ms": "100"},
            "group.min.session.timeout.ms",
        ),
    ],
)
def test_a_client_setting_that_the_brokers_refuse_is_named(broker, kafka, options, cause):
    settings = msgspec.structs.replace(kafka, options=options)
    transport = GroupTransport(lambda: connect(settings), TopicSettings(topics=(broker.topic(),)))
    with pytest.raises(BrokerError, match=cause) as refusal:
        transport.open({WHOLE: Checkpoint()})
        until(lambda: transport.poll(0.1), seconds=30)
    transport.close()
    assert not isinstance(refusal.value, Interrupted)


@pytest.mark.parametrize("limit", [256 << 10, 8 << 10])
def test_dead_letters_and_predictions_fit_topics_of_small_records(broker, kafka, limit):
    topic, small = broker.topic(), {"max.message.bytes": str(limit)}
    for role in ("dead-letter", "predictions"):
        broker.topic(name=f"{topic}.{role}", config=small)
    broker.send(topic, events(3000), "confluent")
    sender, headers = producer(broker, compression_type="gzip"), [("trace", b"t" * 60_000)]
    values = [b"{" * 360_000, os.urandom(360_000), b"{"]
    for value in [*values, b'{"text": "a"}']:
        sender.produce(topic, value, b"key", headers=headers)
    assert sender.flush(60) == 0
    stats = drain(kafka, topic).stats
    assert (stats.published, stats.recoveries) == (3001, 0)
    letters = broker.read(f"{topic}.dead-letter")
    assert [dict(x.headers).get("streamxml.truncated-from") for x in letters] == [
        *[b"360000"] * 2,
        None,
    ]
    for letter, value in zip(letters[:2], values, strict=False):
        assert value.startswith(letter.value) and len(letter.value) > limit // 2


def test_a_topic_that_gains_or_loses_its_id_is_the_same_topic(broker, kafka, tmp_path):
    topic, hidden = broker.topic(), True

    def upgrading():
        client = connect(kafka)
        describe = client.describe
        client.describe = lambda names: {
            name: found._replace(id="") if hidden else found
            for name, found in describe(names).items()
        }
        return client

    for turn in range(3):
        broker.send(topic, events(10, 10 * turn))
        service = drain(upgrading, topic, tmp_path, skip_gaps=True)
        assert (service.stats.records, service.stats.skipped) == (10, 0)
        hidden = not hidden
    loop = learner(upgrading, topic, tmp_path)
    with running(loop):
        until(lambda: loop.service.health.waiting is None)
        hidden = True
        time.sleep(0.5)
    assert (loop.service.stats.recoveries, loop.service.task.engine.learned) == (0, 30)


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_offsets_that_an_operator_sets_are_no_takeover(broker, kafka, guarantee, caplog):
    topic = broker.topic(2)
    broker.send(topic, events(10), partition=0)
    loop = learner(kafka, topic, guarantee=guarantee)
    operator = Consumer({"bootstrap.servers": broker.address, "group.id": f"streamxml.{topic}"})
    with running(loop):
        until(lambda: loop.service.stats.commits)
        wrong = [TopicPartition(topic, 0, 3), TopicPartition(topic, 1, 7, "another tool")]
        operator.commit(offsets=wrong, asynchronous=False)
        until(
            lambda: [at.offset for at in commits(broker, topic, 2).values()] in ([10, 0], [0, 10])
        )
        broker.send(topic, events(10, 10), partition=1)
        until(lambda: loop.service.stats.published == 20)
    operator.close()
    assert "another program has set offsets" in caplog.text
    assert (len(broker.predictions(topic)), loop.service.stats.recoveries) == (20, 0)


def test_a_learner_on_the_other_client_is_a_takeover(broker, kafka):
    topic = broker.topic()
    [other] = set(CLIENTS) - {kafka.client}
    old = learner(kafka, topic)
    with pytest.raises(log.Fenced), running(old) as run:
        until(lambda: old.service.health.waiting is None)
        drain(broker.settings(other), topic)
        until(lambda: not run.is_alive())


def test_only_moved_offsets_are_committed_and_all_of_them_now_and_then(broker, kafka, monkeypatch):
    topic, sent = broker.topic(3), []

    def watched():
        client = connect(kafka)
        send = client.send_offsets
        client.send_offsets = lambda commits: (sent.append(commits), send(commits))
        return client

    with running(learner(watched, topic)):
        broker.send(topic, events(1), partition=1)
        until(lambda: len(sent) == 2)
        monkeypatch.setattr(log, "CLAIM_SECONDS", 0.2)
        until(lambda: len(sent) >= 4)
    assert {name: commit.offset for name, commit in sent[1].items()} == {f"{topic}/1": 1}
    assert sent[2] == sent[3] == sent[0] | sent[1] and len(sent[0]) == 4


def test_headers_that_describe_the_value_stay_only_on_dead_letters(broker, kafka):
    topic = broker.topic()
    names = ["__value_schema_id", "__TypeId__", "Content-Type", "apicurio.value.globalId"]
    kept = [("traceparent", b"1"), ("__key_schema_id", b"1")]
    headers = [*((name, b"1") for name in names), *kept]
    broker.send(topic, [*events(1), b"{"], headers=headers)
    drain(kafka, topic)
    [prediction], [letter] = (broker.read(f"{topic}.{x}") for x in ("predictions", "dead-letter"))
    assert (prediction.headers, letter.headers[:-2]) == (kept, headers)


def test_a_poll_is_bounded_in_bytes(broker, kafka):
    topic, count, size = broker.topic(), 600, 500_000
    sender = producer(broker, compression_type="zstd")
    for _ in range(count):
        sender.produce(topic, b"x" * size)
    assert sender.flush(60) == 0
    client, polls = connect(kafka), []
    client.assign("reader", {f"{topic}/0": 0})
    while sum(polls) < count:
        polls.append(sum(len(batch.records) for batch in client.poll(0.5)))
    client.close()
    assert max(polls) * size < library.POLL_BYTES + library.CHUNK_BYTES


def test_a_join_that_ends_between_two_polls_is_not_forgotten(broker):
    topic = broker.topic(1)
    settings = broker.settings("kafka-python", options={"metadata.max.age.ms": "500"})

    def partitions(patience):
        with suppress(Interrupted):
            client.poll(patience)
        time.sleep(0.2)
        return len(client.positions())

    admin = KafkaAdminClient(bootstrap_servers=broker.address)
    with closing(connect(settings)) as client, closing(admin):
        client.subscribe(topic, [topic])
        until(lambda: partitions(0.5) == 1)
        admin.create_partitions({topic: 2})
        for _ in range(10):  # It hears of the partition and asks to join, and does not wait.
            partitions(0.001)
        until(lambda: partitions(0.5) == 2, "the new partition", seconds=30)


def test_the_consumer_group_protocol_works_for_learners_and_replicas(broker, kafka):
    settings = msgspec.structs.replace(kafka, options={"group.protocol": "consumer"})
    topic = broker.topic(2)
    broker.send(topic, events(10))
    assert drain(settings, topic).stats.published == 10
    replica = GroupTransport(lambda: connect(settings), TopicSettings(topics=(topic,)))
    replica.open({WHOLE: Checkpoint()})
    read = 0
    while read < 10:
        read += sum(len(batch.records) for batch in until(lambda: replica.poll(0.1)))
        replica.send_positions()
        replica.commit()
    replica.close()
    with broker.client() as client:
        ends = client.offsets([f"{topic}/0", f"{topic}/1"], Mark.STABLE)
        found = client.commits(f"streamxml.{topic}.replicas", ends)
    assert {name: at.offset for name, at in found.items()} == ends


def test_the_documented_settings_for_event_hubs_are_accepted(broker, kafka):
    size = "max.request.size" if kafka.client == "kafka-python" else "message.max.bytes"
    options = {size: "1000000", "request.timeout.ms": "60000", "delivery.timeout.ms": "120000"}
    options |= {"session.timeout.ms": "30000", "metadata.max.age.ms": "180000"}
    options |= {"connections.max.idle.ms": "180000"}
    topic = broker.topic()
    broker.send(topic, [*events(5), b"{" * 990_000])
    stats = drain(msgspec.structs.replace(kafka, options=options), topic).stats
    assert (stats.published, stats.dead_letters) == (5, 1)


def test_reviews_of_the_largest_size_fit_and_commit_with_the_predictions(broker, kafka):
    topic = broker.topic(2)
    reviews = broker.topic(2, config={"max.message.bytes": "200000"})
    broker.send(topic, events(2), partition=1, headers=[("trace", b"t" * 49_000)])
    settings = TopicSettings(topics=(topic,), review_topic=reviews)
    transport = log.KafkaTransport(lambda: connect(kafka), settings)
    transport.open({WHOLE: Checkpoint()})
    [batch] = until(lambda: transport.poll(0.1))
    transport.send_reviews(batch, [0], [value := b"r" * transport.review_limit])
    transport.flush()
    assert not broker.read(reviews)
    transport.send_positions()
    transport.commit()
    transport.close()
    [review] = until(lambda: broker.read(reviews))
    assert (review.key, review.value, review.source) == (b"e0", value, f"{reviews}/1/0")


def test_a_blank_start_warns_though_the_records_have_expired(broker, kafka, caplog):
    topic = broker.topic()
    broker.send(topic, events(5))
    drain(kafka, topic)
    admin = AdminClient({"bootstrap.servers": broker.address})
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 5)]).values()
    deletion.result(60)
    assert drain(kafka, topic).stats.replayed == 0
    assert "has offsets but there is no saved state" in caplog.text


def test_a_record_can_keep_an_earlier_timestamp(broker, kafka):
    topic, then = broker.topic(), round(time.time()) - 100.5
    with closing(connect(kafka)) as client:
        client.start_producer(None, 0)
        client.send(topic, 0, [(None, b"value", None)], then)
        client.flush()
    assert [record.timestamp for record in broker.read(topic)] == [then]
