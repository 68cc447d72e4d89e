import json
import logging
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.watch import WARN_AFTER
from streamxml.errors import InputError, SettingsError
from streamxml.events import limits
from streamxml.events.event import Event
from streamxml.events.record import Record

FRAME = b"\0\0\0\0\x2a"
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def to_records(documents, source="", **position):
    values = [x if isinstance(x, bytes | None) else json.dumps(x).encode() for x in documents]
    return [Record(offset, source, value, **position) for offset, value in enumerate(values)]


def decode(document, reader=None, feedback=False, **position):
    records = to_records([document], **position)
    events, _, refusals = (reader or Reader()).read(records, feedback=feedback)
    if refusals:
        raise InputError(refusals[0][1])
    return events[0]


def outcomes(reader, records):
    """Return each record's event, or the reason for its refusal."""
    events, accepted, refusals = reader.read(records)
    found = {record.offset: event for record, event in zip(accepted, events, strict=True)}
    found |= {record.offset: reason for record, reason in refusals}
    return [found[record.offset] for record in records]


def test_reads_every_field():
    record = {
        "id": 17,
        "text": "naïve 面包",
        "features": {"price": 2, "brand": "acme", "new": True, "sizes": ["s", "m"], "gone": None},
        "labels": [7, "7", "bread"],
        "rejected": ["cake"],
        "partial": True,
        "known": ["food"],
        "allow": ["bread", 7],
        "deny": ["pie"],
        "ts": "2024-01-01T01:00:00+01:00",
        "unknown": {"is": ["ignored"]},
    }
    assert decode(record, source="events/0/5") == Event(
        id=17,
        text="naïve 面包",
        features={"price": 2, "brand=acme": 1, "new=true": 1, "sizes=s": 1, "sizes=m": 1},
        labels=["7", "7", "bread"],
        rejected=["cake"],
        partial=True,
        known=["food"],
        allow=["bread", "7"],
        deny=["pie"],
        ts=1704067200,
        source="events/0/5",
    )


def test_id_and_time_default_to_the_record():
    assert decode({"id": 0, "text": ""}, key=b"k").id == 0
    assert decode({"text": ""}, key=b"k", source="t/0/1").id == "k"
    assert decode({"text": ""}, key=b"\xff\x01").id == "ff01"
    assert decode({"text": ""}, source="t/0/1").id == "t/0/1"
    assert decode({"text": ""}, timestamp=5.0).ts == 5
    assert decode({"text": "", "ts": 0}, timestamp=5.0).ts == 0


@pytest.mark.parametrize(
    "ts",
    [1704067200, 1704067200.0, 1704067200 * 10**3, 1704067200 * 10**9, "1704067200", "2024-01-01"],
)
def test_times(ts):
    assert decode({"text": "a", "ts": ts}).ts == 1704067200


def test_absent_labels_differ_from_none():
    assert decode({"text": "a"}).labels is None
    assert decode({"text": "a", "labels": None}).labels is None
    assert decode({"text": "a", "labels": []}).labels == []


def test_feedback_joins_by_id_or_key():
    assert not decode({"id": 1, "labels": ["a"]}).has_content
    assert decode({"labels": ["a"]}, key=b"1").id == "1"
    verdict = decode({"id": 1, "rejected": ["a"]})
    assert (verdict.labels, verdict.rejected, verdict.partial) == ([], ["a"], True)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"text": "caf\xe9"}', "not valid UTF-8"),
        (b'{"text": "a", "other": "\xff"}', "not valid UTF-8"),
        (b'{"text": "cut', "not valid JSON.*truncated"),
        (b"[]", "a JSON object"),
        (b"null", "a JSON object"),
        (b"[" * 100_000, "nested"),
        (b'{"text": "a", "other": ' + b"[" * 100_000, "nested"),
        (b'{"text": "\\ud800 and more text"}', "surrogate"),
        (b'{"text": "\\ud800"}', "surrogate"),
        (b'{"features": {"a": NaN}}', "not valid JSON"),
        (b'{"features": {"a": 1e999}}', "out of range"),
        (b'{"features": {"a": 1' + b"0" * 400 + b"}}", "out of range"),
        (b"", "empty"),
        (b"{}", "no text or features"),
        (b'{"labels": ["a"]}', "no id"),
        (b'{"text": 5}', "'text' must be a string"),
        (b'{"features": [1]}', "must be an object"),
        (b'{"text": "a", "labels": [1.5]}', "strings or integers"),
        (b'{"text": "a", "labels": [true]}', "strings or integers"),
        (b'{"text": "a", "labels": [""]}', "empty label"),
        (b'{"text": "a", "labels": ["a\\u0000"]}', "NUL"),
        (b'{"text": "a", "id": [1]}', "the id"),
        (b'{"text": "a", "partial": "maybe"}', "true or false"),
        (b'{"text": "a", "ts": "soon"}', "not a time"),
        (b'{"text": "a", "ts": 1e30}', "out of range"),
        (b'{"text": "a", "ts": "01/02/2024"}', "--date-order"),
        (b"Obj\x01\x04\x14avro", "Avro"),
        (FRAME + b"\x0cbread\x02", "Schema Registry framing with schema id 42"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_refusal_gives_its_reason_and_changes_nothing(value, reason):
    reader = Reader()
    with pytest.raises(InputError, match=reason):
        decode(value, reader)
    assert reader.state() == Reader().state()


def test_schema_registry_framing_is_read():
    assert decode(FRAME + b'{"text": "a"}', key=FRAME + b"k") == Event(id="k", text="a")


def nested(depth):
    return json.loads('{"text": "a", "other": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        (limits.MAX_RECORD_BYTES, lambda n: b'{"text": "a"}'.ljust(n)),
        (limits.MAX_NESTING, nested),
        (limits.MAX_TEXT_CHARS, lambda n: {"text": "é" * n}),
        (limits.MAX_FEATURES, lambda n: {"features": dict.fromkeys(range(n), 1)}),
        (limits.MAX_FEATURES, lambda n: {"features": {"a": list(map(str, range(n)))}}),
        (limits.MAX_LABELS, lambda n: {"text": "a", "labels": ["a"] * n}),
        (limits.MAX_LABELS, lambda n: {"text": "a", "deny": ["a"] * n}),
        (limits.MAX_NAME_CHARS, lambda n: {"text": "a", "labels": ["a" * n]}),
        (limits.MAX_NAME_CHARS, lambda n: {"text": "a", "id": "a" * n}),
        (limits.MAX_NAME_CHARS, lambda n: {"features": {"a" * n: 1}}),
    ],
)
def test_each_limit_is_exact(limit, make):
    assert decode(make(limit)).has_content
    with pytest.raises(InputError, match=f"limit (is|of) {limit:,}"):
        decode(make(limit + 1))


def test_dotted_paths_read_a_debezium_envelope():
    mapping = FieldMapping(
        text=("payload.after.name", "payload.after.notes"),
        features=("payload.after.size",),
        labels="payload.after.kinds.name",
        id="payload.after.sku",
        time="payload.ts_ms",
    )
    row = {"sku": 9, "name": "Oak", "notes": "desk", "size": {"w": 2}, "kinds": [{"name": "a"}]}
    record = {"labels": ["unrelated"], "payload": {"after": row, "ts_ms": 1704067200000}}
    assert decode(record, Reader(mapping)) == Event(
        9, "Oak\ndesk", {"payload.after.size.w": 2}, ["a"], ts=1704067200
    )
    with pytest.raises(InputError, match=r"'payload\.after\.name'.*--text-field"):
        decode(record)


def test_obvious_names_are_recognised_and_announced(caplog):
    caplog.set_level(logging.INFO, "streamxml")
    event = decode({"ID": 1, "Body": "second", "TITLE": "first", "Tags": "a|b"})
    assert (event.id, event.text, event.labels) == (1, "first\nsecond", ["a", "b"])
    assert "text from 'TITLE', 'Body'" in caplog.text
    assert "labels from 'Tags'" in caplog.text


def test_an_ambiguous_choice_lists_the_fields_and_the_flag():
    record = {"title": "a", "tags": ["x"], "category": "y"}
    with pytest.raises(InputError, match=r"'tags', 'category'.*--labels-field"):
        decode(record)
    assert decode(record, Reader(FieldMapping(labels="category"))).labels == ["y"]


def test_a_stream_in_our_own_names_ignores_lookalikes():
    reader = Reader()
    assert decode({"text": "a", "title": "b", "labels": ["x"], "tags": ["y"]}, reader).text == "a"


@pytest.mark.parametrize(
    ("other", "flag"),
    [
        ({"id": 1, "title": "b", "labels": ["x"]}, "--text-field"),
        ({"text": "b", "labels": "x|y"}, "--label-separator"),
    ],
)
def test_a_record_that_an_earlier_one_would_change_is_refused(other, flag):
    assert decode(other).text == "b"
    _, second = outcomes(Reader(), to_records([{"text": "a", "labels": "x, y"}, other]))
    assert flag in second


OWN_NAMES = [
    [{"id": 1, "text": "a", "labels": ["x"]}],
    [{"id": 1, "text": "a"}, {"id": 1, "labels": ["x"]}],
]


@pytest.mark.parametrize("before", OWN_NAMES)
@pytest.mark.parametrize("others", [{"tags": ["y"]}, {"tags": ["y"], "category": "z"}])
def test_tags_on_an_unlabelled_item_in_our_own_names_are_left_out_aloud(before, others, caplog):
    *_, last = outcomes(Reader(), to_records([*before, {"id": 2, "text": "b", **others}]))
    assert last == Event(2, "b")
    assert "as unlabelled" in caplog.text
    assert "--labels-field" in caplog.text


@pytest.mark.parametrize("before", OWN_NAMES)
@pytest.mark.parametrize("note", ["description", "message"])
def test_feedback_with_a_note_in_our_own_names_is_feedback_aloud(before, note, caplog):
    feedback = {"id": 1, "labels": ["y"], note: "checked by phone"}
    *_, last = outcomes(Reader(), to_records([*before, feedback]))
    assert last == Event(1, labels=["y"])
    assert f"have {note!r} as feedback" in caplog.text

    flagged = Reader(FieldMapping(text=("text", note)))
    assert outcomes(flagged, to_records([*before, feedback]))[-1].text == "checked by phone"


def test_a_note_with_labels_and_no_id_is_refused_among_our_own_names():
    records = to_records([*OWN_NAMES[0], {"description": "b", "labels": ["y"]}])
    assert "--text-field" in outcomes(Reader(), records)[-1]


def test_a_state_of_the_first_release_reads_on_as_it_did():
    reader = Reader(saved={"text": ["text"], "labels": "labels", "separator": ",", "named": []})
    for restored in (reader, reader.copy()):
        assert decode({"text": "a", "title": "b", "tags": ["y"]}, restored) == Event("", "a")
        assert decode({"text": "a", "labels": "x|y, z"}, restored).labels == ["x|y", "z"]
        assert decode({"id": 1, "title": "a", "labels": []}, restored) == Event(1, labels=[])


def test_a_record_without_a_value_is_a_tombstone():
    assert decode(None, key=b"7") == Event("7", tombstone=True)


PLANS = FieldMapping(text=("subject", "body"), features=("plan",), labels="queue", id="ticket")


@pytest.mark.parametrize("content", [{"plan": "a"}, {"subject": "s", "plan": "a"}, {}])
@pytest.mark.parametrize("verdict", [{"id": 1, "labels": ["x"]}, {"ticket": 1, "queue": "x"}])
def test_on_a_feedback_topic_a_field_of_the_item_does_not_make_an_item(content, verdict):
    assert decode(content | verdict, Reader(PLANS), feedback=True) == Event(1, labels=["x"])


def test_a_whole_item_on_a_feedback_topic_stays_an_item():
    assert decode({"text": "a", "labels": ["x"]}, feedback=True).text == "a"


def test_elsewhere_feedback_with_a_feature_gets_a_warning(caplog):
    assert decode({"ticket": 1, "plan": "a", "queue": "x"}, Reader(PLANS)).has_content
    assert "'plan'. If it is feedback" in caplog.text


def test_feedback_in_the_documented_form_is_read_under_any_flags():
    verdict = {"id": 1, "labels": ["x"], "ts": 5}
    assert decode(verdict, Reader(PLANS)) == Event(**verdict)


@pytest.mark.parametrize("mapping", [None, PLANS])
def test_a_backlog_of_feedback_raises_no_alarm(mapping, caplog):
    backlog = to_records([{"id": 1, "labels": ["x"]}] * 2 * WARN_AFTER)
    first = Reader(mapping)
    first.read(backlog, feedback=True)
    decode({"subject": "a"}, first)
    Reader(mapping, first.state()).read(backlog)
    assert "WARNING" not in caplog.text


def test_questions_come_in_the_streams_names_or_ours_and_change_nothing():
    reader = Reader(PLANS)
    asked = [{"subject": "a"}, {"text": "b", "tags": [], "tag": 1}, {"id": 1, "labels": ["x"]}]
    events, _, [(_, reason)] = reader.read_questions(to_records(asked))
    assert list(events.text) == ["a", "b"]
    assert "no text or features to predict from" in reason
    assert reader.state() == Reader(PLANS).state()


@pytest.mark.parametrize("feedback_at", range(2))
def test_feedback_in_our_names_does_not_hide_the_labels_of_a_stream_in_its_own(feedback_at):
    reader, item = Reader(), {"title": "a", "tags": ["x"]}
    records = [item, item]
    records.insert(feedback_at, {"id": 1, "labels": ["x"]})
    assert [decode(record, reader).labels for record in records] == [["x"]] * 3


def test_another_schema_may_use_our_words_for_its_own_ends():
    event = decode({"title": "a", "tags": ["x"], "rejected": True, "allow": "all", "deny": ["y"]})
    assert (event.rejected, event.allow, event.deny) == (None, None, ["y"])


def test_forgetting_the_field_flags_of_a_saved_model_is_pointed_out(caplog):
    Reader(saved=Reader(FieldMapping(text=("name",), features=("price",))).state())
    assert "'name', 'price'" in caplog.text


def test_a_restored_reader_reads_on_as_the_first_would():
    first = Reader()
    decode({"title": "a", "tags": "x|y"}, first)
    second = Reader(saved=json.loads(json.dumps(first.state())))
    record = {"title": "a", "tags": "Cooking, French", "category": "z"}
    assert decode(record, first) == decode(record, second)
    assert decode(record, second).labels == ["Cooking, French"]


@pytest.mark.parametrize(
    ("record", "flag"),
    [({"text": "a", "kind": "x"}, "--labels-field"), ({"id": 1, "labels": []}, "--text-field")],
)
def test_a_stream_that_can_teach_nothing_says_so_once(record, flag, caplog):
    reader = Reader()
    for _ in range(3 * WARN_AFTER):
        decode(record, reader)
    (warning,) = caplog.messages
    assert flag in warning
    assert all(name in warning for name in record)


def test_given_flags_win_over_saved_ones_and_content_is_one_choice():
    saved = FieldMapping(text=("name",), features=("price",), labels="kinds", id="sku")
    assert FieldMapping().completed_by(saved) == saved
    assert FieldMapping(text=("notes",), id="key").completed_by(saved) == FieldMapping(
        text=("notes",), labels="kinds", id="key"
    )


def test_labels_cannot_also_be_content():
    with pytest.raises(SettingsError, match="both labels and content"):
        FieldMapping(text=("tags",), labels="tags")


def assert_sound_or_refused(value, mapping=None):
    try:
        event = decode(value, Reader(mapping), source="here")
    except InputError as error:
        assert 0 < len(str(error).encode()) < 2000
        return
    assert msgspec.json.decode(msgspec.json.encode(event), type=Event) == event
    lists = (event.labels, event.rejected, event.known, event.allow, event.deny)
    assert all(label and "\0" not in label for labels in lists for label in labels or ())
    assert all("\0" not in n and math.isfinite(v) for n, v in (event.features or {}).items())
    assert event.id is not None
    assert event.has_content or event.labels is not None


NAMES = st.sampled_from([*Event.__struct_fields__, "Title", "tags", "category", "a"])
SPELLED = st.text("ab019/.,:-+|<>[]{}'\"\\ Tu\0\ud800", max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | SPELLED,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)


@seeded
@given(st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_object_is_read_soundly_or_refused(record):
    assert_sound_or_refused(json.dumps({"text": "a"} | record).encode())
    mapping = FieldMapping(text=("text",), features=("a", "ts.a"), labels="tags", time="Title")
    assert_sound_or_refused(json.dumps(record).encode(), mapping)


@seeded
@given(st.integers(0, 90), st.integers(0, 5), st.binary(max_size=5))
def test_damaged_bytes_are_read_soundly_or_refused(start, length, noise):
    good = b'{"id":1,"text":"a","features":{"x":1.5},"labels":["b"],"ts":"2024-01-01T00:00:00Z"}'
    assert_sound_or_refused(good[:start] + noise + good[start + length :])


LIKELY = st.dictionaries(
    st.sampled_from(["id", "text", "title", "message", "labels", "tags", "tag", "rejected", "ts"]),
    st.sampled_from(["a", "a|b", "a, b", ["a"], [1], 1, 1.5, None]),
    max_size=4,
)


@seeded
@given(st.lists(LIKELY | st.dictionaries(NAMES, VALUES, max_size=2) | st.none(), max_size=6))
def test_neither_batching_nor_a_restart_changes_a_reading(documents):
    records, whole, restarted = to_records(documents), Reader(), Reader()
    one_by_one = []
    for record in records:
        restarted = Reader(saved=json.loads(json.dumps(restarted.state())))
        one_by_one += outcomes(restarted, [record])
    assert outcomes(whole, records) == one_by_one
    assert whole.state() == restarted.state()


LABEL = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=5)


@seeded
@given(
    st.fixed_dictionaries(
        {"id": LABEL | st.integers(-(2**63), 2**63 - 1), "text": st.text(max_size=20)},
        optional={
            "features": st.dictionaries(LABEL, st.floats(allow_nan=False, allow_infinity=False)),
            "labels": st.lists(LABEL, max_size=3),
            "ts": st.floats(0, 2e9),
        },
    )
)
def test_an_event_reads_as_it_was_sent(record):
    assert decode(record) == decode(record | {"other": 1}) == Event(**record)


@pytest.mark.parametrize("vector", [[1, 0.5], "[1.  0.5]", "AACAPwAAAD8="])
def test_a_vector_is_read_only_under_its_flag(vector):
    record, packed = {"text": "a", "v": vector, "label_vectors": {"x": vector}}, b"\0\0\x80?\0\0\0?"
    event = decode(record, Reader(FieldMapping(vector="v")))
    assert (event.vector, event.label_vectors) == (packed, {"x": packed})
    assert decode(record) == Event("", "a")


@pytest.mark.parametrize(
    ("vector", "reason"),
    [
        ([1, 2, 3], "has 3 numbers, and earlier ones have 2"),
        ([1, 1e39], "not finite"),
        ([1, "2"], "a list of numbers"),
        ("AAA=", "base64 of float32"),
        ([1] * (limits.MAX_VECTOR_NUMBERS + 1), "the limit is"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unsound_vector_is_refused(vector, reason):
    reader = Reader(FieldMapping(vector="v"))
    assert decode({"v": [1, 2]}, reader).has_content
    with pytest.raises(InputError, match=reason):
        decode({"v": vector}, Reader(reader.mapping, reader.state()))


@pytest.mark.parametrize(("by", "read"), [("machine", "machine"), ("Ada", None), ([1], None)])
def test_only_a_machine_is_told_apart_as_a_labeller(by, read):
    assert decode({"id": 1, "labels": [], "labelled_by": by}).labelled_by == read
