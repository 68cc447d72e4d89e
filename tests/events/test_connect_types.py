"""Kafka Connect's and Debezium's logical types, as each converter writes them."""

import base64
import json

import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.registry import registry_of
from streamxml.codecs.settings import FieldMapping
from streamxml.events.record import Record
from tests.registry import LocalRegistry, avro_serializer, protobuf_serializer, serialize

CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
NEW_YEAR = 31_536_000
"""Of 1971, which is too early for a count's size to tell its unit."""
TIMES = [
    (DEBEZIUM + "Date", "int", 365),
    (DEBEZIUM + "Timestamp", "long", NEW_YEAR * 10**3),
    (DEBEZIUM + "MicroTimestamp", "long", NEW_YEAR * 10**6),
    (DEBEZIUM + "NanoTimestamp", "long", NEW_YEAR * 10**9),
    (DEBEZIUM + "ZonedTimestamp", "string", "1971-01-01T01:00:00+01:00"),
    (CONNECT + "Date", "int", 365),
    (CONNECT + "Timestamp", "long", NEW_YEAR * 10**3),
]


@pytest.fixture(scope="module")
def registry():
    registry_of.cache_clear()
    with LocalRegistry() as registry:
        yield registry


def read(registry, value, **flags):
    """Return the event, or the reason for its refusal."""
    reader = Reader(FieldMapping(schema_registry=registry.url, **flags))
    events, _, refusals = reader.read([Record(0, "", value)])
    return refusals[0][1] if refusals else events[0]


def in_avro(registry, type_name, kind, value):
    column = ["null", {"type": kind, "connect.name": type_name}]
    members = [{"name": "text", "type": "string"}, {"name": "x", "type": column}]
    row = {"type": "record", "name": "Value", "fields": members}
    serializer = avro_serializer(
        registry, ("before", ["null", row]), ("after", ["null", "Value"]), ("op", "string")
    )
    return serialize(serializer, {"before": None, "after": {"text": "a", "x": value}, "op": "c"})


def in_json(_, type_name, __, value):
    row = {"field": "after", "fields": [{"field": "x", "name": type_name}]}
    change = {"after": {"text": "a", "x": value}, "op": "c"}
    return json.dumps({"schema": {"fields": [row]}, "payload": change}).encode()


converters = pytest.mark.parametrize("convert", [in_avro, in_json])


@converters
@pytest.mark.parametrize("column", TIMES, ids=lambda column: column[0])
def test_the_time_is_read_in_its_types_unit(registry, convert, column):
    value = convert(registry, *column)
    assert read(registry, value, envelope="debezium", time="x").ts == NEW_YEAR
    assert read(registry, value, text=("after.text",), time="after.x").ts == NEW_YEAR


@converters
@pytest.mark.parametrize("name", [DEBEZIUM + "MicroTime", DEBEZIUM + "Year", CONNECT + "Time"])
def test_a_type_without_a_date_is_refused_as_the_time(registry, convert, name):
    value = convert(registry, name, "long", 2024)
    assert "has no date" in read(registry, value, envelope="debezium", time="x")


@converters
def test_elsewhere_a_count_stays_a_number_even_if_it_is_infinity(registry, convert):
    infinity = 9_223_372_036_825_200_000  # As Debezium writes PostgreSQL's.
    value = convert(registry, DEBEZIUM + "MicroTimestamp", "long", infinity)
    assert read(registry, value, envelope="debezium", features=("x",)).features == {
        "x": infinity * 1.0
    }
    assert "out of range" in read(registry, value, envelope="debezium", time="x")


def test_a_date_without_its_type_is_read_as_days_in_a_change_event(registry):
    source = """syntax = "proto3";
        message Item { message Value { string text = 1; int32 x = 2; }
            Value after = 1; string op = 2; }"""
    change = {"after": {"text": "a", "x": 365}, "op": "c"}
    proto = serialize(protobuf_serializer(registry, source), change)
    for value in (proto, json.dumps(change).encode()):
        assert read(registry, value, envelope="debezium", time="x").ts == NEW_YEAR
        assert read(registry, value, text=("after.text",), time="after.x").ts == NEW_YEAR
    assert read(registry, b'{"text": "a", "x": 365}', time="x").ts == 365


def test_decimals_in_a_flattened_avro_row(registry):
    fixed = {"type": "bytes", "connect.name": CONNECT + "Decimal"}
    fixed["connect.parameters"] = {"scale": "2"}
    variable = {"type": "record", "name": "VariableScaleDecimal"}
    variable["connect.name"] = "io.debezium.data.VariableScaleDecimal"
    variable["fields"] = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    serializer = avro_serializer(registry, ("a", fixed), ("b", variable))
    value = serialize(serializer, {"a": b"\x83", "b": {"scale": 1, "value": b"\x7d"}})
    assert read(registry, value, features=("a", "b")).features == {"a": -1.25, "b": 12.5}


def test_a_variable_decimal_in_a_flattened_json_row(registry):
    schema = {"fields": [{"field": "b", "name": "io.debezium.data.VariableScaleDecimal"}]}
    value = json.dumps({"schema": schema, "payload": {"b": {"scale": 1, "value": "fQ=="}}})
    assert read(registry, value.encode(), features=("b",)).features == {"b": 12.5}


def test_dates_and_decimals_in_protobuf(registry):
    source = """syntax = "proto3"; import "google/type/date.proto";
        import "google/type/timeofday.proto"; import "google/type/decimal.proto";
        message Item { message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
            google.type.Date day = 1; google.type.TimeOfDay hour = 2;
            VariableScaleDecimal whole = 3; google.type.Decimal price = 4; }"""
    row = {"day": {"year": 1971, "month": 1, "day": 1}, "hour": {"hours": 9}}
    row |= {"whole": {"value": base64.b64encode(b"\x07").decode()}, "price": {"value": "1.25"}}
    value = serialize(protobuf_serializer(registry, source), row)
    event = read(registry, value, features=("whole", "price", "hour"), time="day")
    assert event.ts == NEW_YEAR
    assert event.features == {"whole": 7, "price": 1.25, "hour=09:00:00": 1}
    assert "not a time" in read(registry, value, features=("price",), time="hour")
