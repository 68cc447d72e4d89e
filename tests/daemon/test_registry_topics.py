"""Topics in Avro and Protobuf, on the real broker."""

import json
import lzma

import pytest

from streamxml.codecs.registry import registry_of
from streamxml.codecs.settings import FieldMapping
from tests.broker import until
from tests.cli.commands import streamxml
from tests.daemons import drain, events, fingerprint, learner, running, saved_engine
from tests.data import data_path
from tests.registry import LocalRegistry, avro_serializer, protobuf_serializer, serialize

pytestmark = pytest.mark.slow

AVRO = ("id", "string"), ("text", "string"), ("labels", {"type": "array", "items": "string"})
PROTO = (
    'syntax = "proto3"; message Item { string id = 1; string text = 2; repeated string labels = 3;'
)


@pytest.fixture
def registry():
    registry_of.cache_clear()
    with LocalRegistry() as registry:
        yield registry


def versions(registry):
    """Return each format's serializers: the first, and one whose schema has changed."""
    return {
        "json": [lambda item, _: json.dumps(item).encode()] * 2,
        "avro": [
            avro_serializer(registry, *AVRO),
            avro_serializer(registry, ("site", ["null", "string"]), *reversed(AVRO)),
        ],
        "protobuf": [
            protobuf_serializer(registry, PROTO + "}"),
            protobuf_serializer(registry, PROTO + "string site = 4; }"),
        ],
    }


def test_each_format_ends_in_the_same_model_through_a_new_schema_and_a_restart(
    broker, registry, tmp_path
):
    with lzma.open(data_path("se-cooking/train.jsonl.xz")) as file:
        items = [item | {"id": str(item["id"])} for item in map(json.loads, file)]
    third, models = len(items) // 3, {}
    for name, (old, new) in versions(registry).items():
        topic, state = broker.topic(), tmp_path / name
        values = [serialize(old, item, topic) for item in items[:third]]
        values += [serialize(new, item | {"site": "cooking"}, topic) for item in items[third:]]
        broker.send(topic, values[: 2 * third], client="confluent")
        drain(broker.settings(), topic, state, mapping=FieldMapping(schema_registry=registry.url))
        registry_of.cache_clear()
        broker.send(topic, values[2 * third :], client="confluent")
        drain(broker.settings(), topic, state)  # The snapshot has the registry's address.
        models[name] = fingerprint(saved_engine(state))
    assert models["json"][0] == len(items)
    assert models["avro"] == models["protobuf"] == models["json"]


def test_a_registry_that_is_down_is_waited_for(broker, kafka, registry, tmp_path):
    topic, serializer = broker.topic(), avro_serializer(registry, *AVRO)
    broker.send(topic, [serialize(serializer, item, topic) for item in events(30)])
    registry.require_login("me:s3cret")
    registry.outage, registry.requests = 503, 0
    mapping = FieldMapping(schema_registry=registry.url, registry_login="me:s3cret")
    with running(learner(kafka, topic, tmp_path, mapping=mapping)):
        until(lambda: registry.requests > 1, "a second try")
        registry.outage = None
        until(lambda: len(broker.predictions(topic)) == 30, "the predictions")
    assert not broker.read(f"{topic}.dead-letter")
    assert saved_engine(tmp_path).learned == 30
    assert not any(b"s3cret" in x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())


def test_a_topic_is_previewed(broker, kafka, registry):
    topic, serializer = broker.topic(partitions=2), avro_serializer(registry, *AVRO)
    broker.send(topic, [serialize(serializer, item, topic) for item in events(30)])
    flags = "--topic", topic, "--bootstrap-servers", broker.address, "--client", kafka.client
    assert "--schema-registry" in streamxml("preview", *flags, status=3).stderr
    flags += "--schema-registry", registry.url
    assert "30 labelled items" in streamxml("preview", *flags).stdout
    assert streamxml("preview", *flags, "--json", "--events", 7).stdout.count("\n") == 7
