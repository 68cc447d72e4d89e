"""`streamxml embed`, on files and on the real broker."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from msgspec.structs import replace

from streamxml.encoders.encoder import load_encoder
from streamxml.events.record import Record
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.relay import Relay
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import until
from tests.cli.commands import streamxml, write_events
from tests.encoders.helpers import MEANINGS, tiny_table

pytestmark = pytest.mark.slow


@pytest.fixture
def table(tmp_path):
    return tiny_table(tmp_path / "table")


def encoded(table, text):
    return base64.b64encode(load_encoder(table).encode(text)).decode()


def embed(table, *arguments, **details):
    result = streamxml("embed", "--encoder", table, *arguments, **details)
    return list(map(json.loads, result.stdout.splitlines()))


def test_json_keeps_its_fields_and_feedback_gains_only_its_labels_names(table, tmp_path):
    item = {"id": 1, "large": 2**70, "subject": "loaf", "more": {"kept": [1.5, None]}}
    feedback = {"id": 1, "tags": ["bread"]}
    file = write_events(tmp_path / "in.jsonl", [item, feedback])
    assert embed(table, "--input", file, "--text-field", "subject", "--labels-field", "tags") == [
        item | {"vector": encoded(table, "loaf")},
        feedback | {"label_vectors": {"bread": encoded(table, "bread")}},
    ]


def test_a_table_becomes_events(table, tmp_path):
    (file := tmp_path / "in.csv").write_text("id,text,labels\na,cod,fish\n")
    names = {"fish": encoded(table, "fish")}
    event = {"id": "a", "text": "cod", "labels": ["fish"]}
    assert embed(table, "--input", file) == [
        event | {"vector": encoded(table, "cod"), "label_vectors": names}
    ]


def test_a_bad_record_is_reported_and_the_rest_are_written(table):
    lines = '{"text": "cod"}\n{"text": \n{"text": "loaf"}\n'
    written = embed(table, "--input", "-", input=lines, status=3)
    assert [event["text"] for event in written] == ["cod", "loaf"]


@pytest.mark.parametrize("more", [["--output", "FILE"], ["--topic", "events"]])
def test_options_at_odds_are_refused_before_anything_is_written(table, tmp_path, more):
    file = write_events(tmp_path / "in.jsonl", [{"text": "cod"}])
    embed(table, "--input", file, *(file if x == "FILE" else x for x in more), status=2)
    assert json.loads(file.read_text()) == {"text": "cod"}


def test_embedding_ahead_gives_the_predictions_of_an_encoder_in_the_learner(table, tmp_path):
    events = []
    for i in range(60):
        words = MEANINGS[i % 3]
        events += [{"id": i, "text": words[i // 30 + 1]}, {"id": i, "labels": [words[0]]}]
    plain, embedded = write_events(tmp_path / "in.jsonl", events), tmp_path / "out.jsonl"
    embed(table, "--input", plain, "--output", embedded)

    def predictions(file, *options):
        streamxml("run", "--input", file, "--output", tmp_path / f"{file.stem}.out", *options)
        lines = (tmp_path / f"{file.stem}.out").read_text().splitlines()
        return [json.loads(line)["predictions"] for line in lines]

    options = "--metrics-addr", "off", "--memory", "64MiB"
    ahead = predictions(embedded, "--vector-field", "vector", *options)
    assert ahead == predictions(plain, "--encoder", table, *options)
    assert [x[0]["label"] for x in ahead[30:33]] == ["bread", "fish", "coffee"]


def send(broker, topic, partition, records):
    with broker.client() as client:
        client.start_producer(None, 0)
        for x in records:
            client.send(topic, partition, [(x.key, x.value, x.headers)], x.timestamp)
        client.flush()


def test_a_topic_keeps_its_keys_order_timestamps_and_headers(broker, kafka, table):
    topic = broker.topic(partitions=2)
    output = broker.topic(2, f"{topic}.embedded", {"max.message.bytes": "2000"})
    almost_too_large = json.dumps({"text": "cod " * 400}).encode()
    unchanged = [None, b"not JSON", almost_too_large]
    values = [b'{"text": "cod"}', b'{"labels": ["fish"]}', *unchanged]
    headers = [("trace", b"1"), ("trace", b"2")]
    start = int(time.time()) - 99.877
    for partition in range(2):
        records = [
            Record(0, "", x, b"%d" % i, round(start + i, 3), headers) for i, x in enumerate(values)
        ]
        send(broker, topic, partition, records)

    arguments = "--topic", topic, "--output-topic", output, "--exit-at-end"
    for _ in range(2):  # The second finds the first's offsets, and has nothing to do.
        embed(table, *arguments, "--bootstrap-servers", broker.address, "--client", kafka.client)

    written = broker.read(output)
    for partition in range(2):
        own = [record for record in written if record.source.startswith(f"{output}/{partition}/")]
        assert [(x.key, x.timestamp, list(x.headers)) for x in own] == [
            (x.key, x.timestamp, headers) for x in records
        ]
        assert json.loads(own[0].value) == {"text": "cod", "vector": encoded(table, "cod")}
        assert json.loads(own[1].value)["label_vectors"] == {"fish": encoded(table, "fish")}
        assert [record.value for record in own[2:]] == unchanged


def test_members_share_the_partitions_and_a_failure_repeats_nothing(broker):
    topic = broker.topic(partitions=2)
    topics = TopicSettings(topics=(topic,), output_topic=f"{topic}.out", group=f"{topic}.relay")
    relays = [Relay(partial(connect, broker.settings()), topics) for _ in range(2)]
    commit, failures = relays[0].commit, [Interrupted("the commit was lost")]

    def fail_once():
        if failures:
            raise failures.pop()
        commit()

    def shout(records):
        return [replace(record, value=record.value.upper()) for record in records]

    relays[0].commit, stop = fail_once, threading.Event()
    values = [b"event %d" % i for i in range(40)]
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(relay.run, shout, stop) for relay in relays]
        try:
            until(lambda: broker.members(topics.group) == 2, "both members")
            for partition in range(2):
                send(broker, topic, partition, [Record(0, "", x) for x in values[partition::2]])
            until(lambda: sum(relay.relayed for relay in relays) == len(values), "every record")
        finally:
            stop.set()
    assert [future.exception() for future in running] == [None, None]
    assert not failures
    assert sorted(x.value for x in broker.read(topics.output_topic)) == sorted(
        value.upper() for value in values
    )
