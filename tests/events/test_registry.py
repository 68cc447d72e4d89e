"""Records made by Confluent's own serializers, read through a local registry."""

import json
import ssl
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest
import trustme
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer

from streamxml.codecs.reader import Reader
from streamxml.codecs.registry import RegistryError, RegistryUnavailable, registry_of
from streamxml.codecs.settings import FieldMapping
from streamxml.events import limits
from streamxml.events.event import Event
from streamxml.events.record import Record
from tests.registry import LocalRegistry, avro_serializer, protobuf_serializer, serialize

STRINGS = {"type": "array", "items": "string"}
TEXT = ("text", "string")


@pytest.fixture
def registry():
    registry_of.cache_clear()  # Another test's registry may have had this port.
    with LocalRegistry() as registry:
        yield registry


def read(registry, *values, key=None, headers=None, **mapping):
    """Return the events, and then the reasons for refusals."""
    reader = Reader(FieldMapping(**{"schema_registry": registry.url} | mapping))
    events, _, refusals = reader.read([Record(0, "", x, key, None, headers) for x in values])
    return [*events, *(reason for _, reason in refusals)]


def framed(registry, schema, body, kind="AVRO", references=()):
    entry = {"schema": schema, "schemaType": kind, "references": list(references)}
    return b"\0" + registry.register("items-value", entry)["id"].to_bytes(4) + body


def test_avro_fields_come_and_go_and_each_schema_is_fetched_once(registry):
    old = serialize(avro_serializer(registry, TEXT, ("gone", "int")), {"text": "a", "gone": 1})
    newer = avro_serializer(registry, ("labels", ["null", STRINGS]), TEXT)
    new = serialize(newer, {"text": "b", "labels": ["x"]})
    registry.requests = 0
    expected = [Event("", "a"), Event("", "b", labels=["x"])]
    assert read(registry, *[old, new] * 3, b'{"text": "a"}') == [*expected * 3, expected[0]]
    assert registry.requests == 2


def test_avro_logical_types(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    serializer = avro_serializer(
        registry,
        ("id", {"type": "string", "logicalType": "uuid"}),
        ("price", decimal),
        ("weight", "double"),
        ("ts", {"type": "long", "logicalType": "timestamp-micros"}),
        ("day", {"type": "int", "logicalType": "date"}),
        ("label", {"type": "enum", "name": "Kind", "symbols": ["DESK"]}),
    )
    item = {"id": UUID(int=1), "price": Decimal("2.50"), "weight": float("nan"), "label": "DESK"}
    item |= {"ts": datetime(2024, 1, 1, tzinfo=UTC), "day": date(2024, 1, 1)}
    expected = Event(str(UUID(int=1)), None, {"price": 2.5}, ["DESK"], ts=1704067200)
    for time in ("ts", "day"):
        flags = {"features": ("price", "weight"), "time": time}
        assert read(registry, serialize(serializer, item), **flags) == [expected]


def test_avro_references(registry):
    def record(name, field, kind):
        members = [{"name": field, "type": kind}]
        return json.dumps({"type": "record", "name": name, "fields": members})

    registry.register("a/words", {"schema": record("shop.Words", "en", "string")})
    words = [{"name": "shop.Words", "subject": "a/words", "version": 1}]
    registry.register("p", {"schema": record("shop.P", "name", "shop.Words"), "references": words})
    product = [{"name": "shop.P", "subject": "p", "version": 1}]
    value = framed(registry, record("Item", "product", "shop.P"), b"\6Oak", references=product)
    assert read(registry, value, text=("product.name.en",)) == [Event("", "Oak")]


def test_a_recursive_avro_record_is_read_up_to_the_limit_of_nesting(registry):
    members = [{"name": "next", "type": ["null", "Node"]}, {"name": "text", "type": "string"}]
    schema = json.dumps({"type": "record", "name": "Node", "fields": members})
    depths = limits.MAX_NESTING, limits.MAX_NESTING + 1, 100_000
    values = [framed(registry, schema, b"\2" * (n - 1) + b"\0" + b"\2a" * n) for n in depths]
    fits, too_deep, endless = read(registry, *values)
    assert fits.text == "a"
    assert "nested deeper" in too_deep
    assert "RecursionError" in endless


ITEM = """syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    import "kinds.proto";
    message Other { message Item {
        int64 id = 1; string title = 2; repeated Kind labels = 3; map<string, double> features = 4;
        google.protobuf.Timestamp ts = 5; google.protobuf.StringValue body = 6; } }"""
KINDS = 'syntax = "proto3"; package shop; enum Kind { NONE = 0; DESK = 1; }'


def test_protobuf_nested_types_imports_and_well_known_types(registry):
    serializer = protobuf_serializer(registry, ITEM, "shop.Other.Item", kinds=KINDS)
    item = {"id": 2**60, "title": "Oak", "body": "big", "labels": ["DESK"], "features": {"w": 2}}
    values = [item | {"ts": "2024-01-01T00:00:00Z"}, {"title": "Elm"}]
    flags = {"text": ("title", "body"), "features": ("features",)}
    assert read(registry, *(serialize(serializer, value) for value in values), **flags) == [
        Event(2**60, "Oak\nbig", {"w": 2}, ["DESK"], ts=1704067200),
        Event("", "Elm"),
    ]


def test_protobuf_as_source_text_with_confluents_decimal(registry):
    source = """syntax = "proto3"; import "confluent/meta.proto"; import "google/type/date.proto";
        import "confluent/type/decimal.proto";
        message Item { confluent.type.Decimal price = 1 [(confluent.field_meta) = {
            params: [{key: "scale", value: "2"}] }]; }"""
    value = framed(registry, source, b"\0" + b"\n\5" + b"\n\1\x7d\x18\2", "PROTOBUF")
    assert read(registry, value, features=("price",))[0].features == {"price": 1.25}


def test_a_schema_cannot_write_outside_its_folder(registry):
    registry.register("x", {"schema": KINDS, "schemaType": "PROTOBUF"})
    outside = [{"name": "../x.proto", "subject": "x", "version": 1}]
    with pytest.raises(RegistryError, match="not a relative path"):
        read(registry, framed(registry, KINDS, b"\0", "PROTOBUF", outside))


def test_json_schema(registry):
    serializer = JSONSerializer('{"title": "Item", "type": "object"}', registry.client())
    assert read(registry, serialize(serializer, {"text": "a"})) == [Event("", "a")]


def test_a_schema_named_in_a_header(registry):
    options, headers = {"schema.id.serializer": header_schema_id_serializer}, []
    value = serialize(avro_serializer(registry, TEXT, **options), {"text": "a"}, headers=headers)
    assert read(registry, value, headers=headers) == [Event("", "a")]


def test_keys_in_each_format(registry):
    proto = protobuf_serializer(registry, 'syntax = "proto3"; message Item { int64 no = 1; }')
    keys = [
        serialize(AvroSerializer(registry.client(), '"long"'), 70_000),
        serialize(avro_serializer(registry, ("no", "long")), {"no": 70_000}),
        serialize(proto, {"no": 70_000}),
        (70_000).to_bytes(8),
    ]
    assert [read(registry, None, key=key) for key in keys] == [[Event(70_000, tombstone=True)]] * 4


def test_a_damaged_record_is_refused_and_the_next_is_read(registry):
    proto = protobuf_serializer(registry, 'syntax = "proto3"; message Item { string text = 1; }')
    for serializer in (avro_serializer(registry, TEXT), proto):
        good = serialize(serializer, {"text": "abc"})
        bad = [good[:-1], good + b"\xff", good[:5], good[:5] + b"\xfe" * 20, b"\0\0\0\1\0abc"]
        bad.append(serialize(serializer, {"text": "a" * (limits.MAX_TEXT_CHARS + 1)}))
        event, *reasons = read(registry, *bad, good)
        assert event.text == "abc"
        assert len(reasons) == len(bad)
        assert "has no schema 256" in reasons[-2]


@pytest.mark.parametrize("outage", [0, 404, 429, 503])
def test_an_outage_refuses_nothing_and_changes_nothing(registry, outage):
    key = serialize(AvroSerializer(registry.client(), '"string"'), "q1")
    records = [Record(0, "", b'{"id": 1, "title": "a"}'), Record(1, "", b'{"title": "b"}', key)]
    reader = Reader(FieldMapping(schema_registry=registry.url))
    before, registry.outage = reader.state(), outage
    with pytest.raises(RegistryUnavailable):
        reader.read(records)
    assert reader.state() == before
    registry.outage = None
    assert reader.read(records).events.id == [1, "q1"]


def test_a_login_or_a_token_is_sent_and_never_saved(registry):
    value = serialize(avro_serializer(registry, TEXT), {"text": "a"})
    registry.require_login("me:s3cr@t")
    with pytest.raises(RegistryError, match=r"401.*--schema-registry-login"):
        read(registry, value)
    url = registry.url.replace("//", "//me:s3cr%40t@")
    assert read(registry, value, schema_registry=url) == [Event("", "a")]
    registry.authorization = "Bearer s3cr"
    assert read(registry, value, registry_token="s3cr") == [Event("", "a")]
    mapping = FieldMapping(schema_registry=url, registry_token="s3cr")
    assert b"s3cr" not in msgspec.json.encode(mapping.without_secrets())


def test_tls_with_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    files = {"registry_ca": str(tmp_path / "ca"), "registry_cert": str(tmp_path / "client")}
    authority.cert_pem.write_to_path(files["registry_ca"])
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(files["registry_cert"])
    with LocalRegistry(context) as registry:
        value = framed(registry, "{}", b'{"text": "a"}', "JSON")
        assert read(registry, value, **files) == [Event("", "a")]
        with pytest.raises(RegistryError, match="--schema-registry-ca"):
            read(registry, value)
