"""Change events and keys.

debezium/*.jsonl were captured from Debezium 3.0.8's embedded engine on PostgreSQL 15, with and
without schemas. After a snapshot of rows 1 and 2, they hold these changes in turn:

    insert 3; tag 3; reprice 2, whose long description is TOAST; tag 2; give 1 so many tags that
    they are TOAST; retitle 1; delete 3; under REPLICA IDENTITY FULL, reprice 2; delete 2; truncate
"""

import json
import struct
from pathlib import Path

import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.events.event import Event
from streamxml.events.record import Record

PRODUCTS = FieldMapping(
    envelope="debezium", text=("title", "description"), features=("price", "weight")
)


def encode(value):
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def captured(name):
    lines = (Path(__file__).with_name("debezium") / f"{name}.jsonl").read_text().splitlines()
    changes = enumerate(map(json.loads, lines))
    return [Record(n, f"t/0/{n}", encode(x["value"]), encode(x["key"])) for n, x in changes]


def read(value, key=None, saved=None, **mapping):
    reader = Reader(FieldMapping(**mapping), saved)
    events, _, refusals = reader.read([Record(0, "", encode(value), encode(key))])
    return refusals[0][1] if refusals else events[0]


def story(event):
    title = event.text and event.text.partition("\n")[0]
    return event.id, "deleted" if event.tombstone else title, event.labels and event.labels[0]


@pytest.mark.parametrize("name", ["with-schemas", "without-schemas"])
def test_a_tables_history(name, caplog):
    events, _, refusals = Reader(PRODUCTS).read(captured(name))
    assert not refusals
    assert list(map(story, events)) == [
        (1, "Oak desk", "furniture"),
        (2, "Desk lamp", None),
        (3, "Chair", None),
        (3, "Chair", "furniture"),
        (2, None, "lighting"),
        (1, "Oak desk", "tag1"),
        (1, "Oak table", None),
        *[(3, "deleted", None)] * 2,
        (2, "Desk lamp", "lighting"),
        *[(2, "deleted", None)] * 2,
    ]
    assert events[9].text == events[1].text
    assert "REPLICA IDENTITY" in caplog.text
    assert "the op 't'" in caplog.text


def test_a_decimal_is_a_number_where_its_schema_is_known_and_else_gets_a_warning(caplog):
    events = Reader(PRODUCTS).read(captured("with-schemas")).events
    assert events.features[:2] == [
        {"price": 249.9, "weight": 31.5},
        {"price": -19.99, "weight": 0.75},
    ]
    assert "base64" not in caplog.text
    assert Reader(PRODUCTS).read(captured("without-schemas")).events[0].features["weight"] == 31.5
    assert "'price' is read as a category" in caplog.text


def test_dotted_paths_into_the_envelope_still_work_and_a_delete_is_a_tombstone():
    row = "payload.after."
    reader = Reader(FieldMapping(text=(row + "title",), features=(row + "price",), id=row + "sku"))
    events = reader.read(captured("with-schemas")).events
    assert events[0].features == {"payload.after.price": 249.9}
    assert story(events[8]) == (3, "deleted", None)
    for question in ({"features": {"price": 2}}, {"payload": {"after": {"price": 2}}}):
        asked = reader.read_questions([Record(0, "", encode(question))]).events
        assert asked.features == [{"payload.after.price": 2}]


def test_mongodb_documents_and_keys():
    id = {"$oid": "596e275826f08b2730779e1f"}
    document = {"_id": id, "title": "Oak", "stock": {"$numberLong": "7"}}
    change, key = {"op": "c", "after": json.dumps(document)}, {"id": json.dumps(id)}
    expected = Event(id["$oid"], "Oak", {"stock": 7})
    flags = {"envelope": "debezium", "text": ("title",), "features": ("stock",)}
    assert read(change, key, **flags) == read(change, **flags) == expected
    assert read({"op": "d", "after": None}, key, **flags) == Event(id["$oid"], tombstone=True)
    assert "whole documents" in read({"op": "u", "after": None}, key, **flags)


def test_feedback_in_the_documented_form_passes_the_envelope():
    assert read({"id": 1, "labels": ["x"]}, envelope="debezium") == Event(1, labels=["x"])


def test_connects_wrapper_needs_no_flag():
    assert read({"schema": {"type": "struct"}, "payload": {"title": "a"}}).text == "a"


@pytest.mark.parametrize(
    ("key", "key_format", "id"),
    [
        (struct.pack(">q", 4276803), None, 4276803),
        (struct.pack(">q", 21054019), None, 21054019),
        (struct.pack(">i", -7), None, -7),
        (b"ABCD", None, "ABCD"),
        (b"ABCD", "int", 0x41424344),
        (b"ABCDEFGH", "long", 0x4142434445464748),
        ("q1", None, "q1"),
        ("q1", "string", '"q1"'),
        (4, "json", 4),
        ({"id": 4}, None, 4),
        ({"schema": {"type": "struct"}, "payload": {"id": 4}}, None, 4),
        ({"shop": "a", "no": 4}, None, '{"no":4,"shop":"a"}'),
    ],
)
def test_keys_give_the_ids_that_the_producer_meant(key, key_format, id):
    assert read({"text": "a"}, key, key_format=key_format).id == id
    assert read(None, key, key_format=key_format) == Event(id, tombstone=True)


@pytest.mark.parametrize("key_format", ["int", "long", "json"])
def test_a_key_in_another_format_is_refused(key_format):
    assert "--key-format" in read({"text": "a"}, b"abc", key_format=key_format)


def test_a_state_of_the_first_release_keeps_its_ids_and_its_spellings_of_labels():
    saved = {"text": [], "labels": None, "separator": None, "named": []}
    event = {"text": "a", "labels": ["cafe\u0301"]}
    assert read(event, "q1", saved) == Event('"q1"', "a", labels=["cafe\u0301"])
    assert read(event, "q1") == Event("q1", "a", labels=["caf\xe9"])


def test_a_delete_without_a_key_takes_the_rows_id():
    change = {"op": "d", "before": {"sku": 7}, "after": None}
    assert read(change, envelope="debezium", id="sku") == Event(7, tombstone=True)
    assert read({"payload": change}, id="payload.after.sku") == Event(7, tombstone=True)
    assert "--id-field" in read(change, envelope="debezium")
