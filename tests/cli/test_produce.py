import json

from tests.cli.commands import streamxml


def produce(broker, topic, *arguments, **details):
    cluster = "--bootstrap-servers", broker.address, "--broker-timeout", "60s"
    return streamxml("produce", "--topic", topic, *cluster, *arguments, **details)


def test_a_table_becomes_events_keyed_by_id(broker):
    topic = broker.topic()
    table = "sku,name,kinds\n7,Oak desk,wood|office\nx,too,many,cells\n,Lamp,\n"
    flags = "--id-field", "sku", "--text-field", "name", "--labels-field", "kinds"
    assert "stdin:3: " in produce(broker, topic, "-", *flags, input=table, status=3).stderr
    assert [(record.key, json.loads(record.value)) for record in broker.read(topic)] == [
        (b"7", {"id": "7", "text": "Oak desk", "labels": ["wood", "office"]}),
        (None, {"text": "Lamp"}),
    ]


def test_a_new_topic_gets_its_partitions(broker):
    produce(broker, "catalogue", "--generated", "--events", 300, "--partitions", 3)
    records = broker.read("catalogue")
    assert len({record.key for record in records}) == len(records) == 300
    assert len({record.source.split("/")[1] for record in records}) == 3


def test_a_deletion_becomes_a_tombstone(broker):
    topic, change = broker.topic(), '{"op": "d", "before": {"id": 7}, "after": null}'
    produce(broker, topic, "-", "--envelope", "debezium", input=change)
    assert [(record.key, record.value) for record in broker.read(topic)] == [(b"7", None)]
