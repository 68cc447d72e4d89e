import bz2
import gzip
import io
import json
import lzma
import os
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import UTC, datetime

import lz4.frame
import pyarrow
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES
from streamxml.events.record import Record
from streamxml.files import streams
from streamxml.files.reading import read_file, read_records
from tests.data import data_path

ITEMS = [("1", "Crème brûlée", ["dessert", "eggs"]), ("2", 'Oak, "large"', ["wood"])]
OBJECTS = [{"id": id, "text": text, "labels": labels} for id, text, labels in ITEMS]
JSONL = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in OBJECTS)
CSV = 'Id,Title,Tags\n1,Crème brûlée,dessert|eggs\n2,"Oak, ""large""",wood\n'
DOCUMENTS = {
    "jsonl": JSONL,
    "array": json.dumps(OBJECTS, ensure_ascii=False),
    "indented array": json.dumps(OBJECTS, indent=2),
    "indented objects": "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
    "csv": CSV,
    "semicolons": 'sep=;\nid;title;tags\n1;Crème brûlée;dessert, eggs\n2;"Oak, ""large""";wood\n',
    "tsv": 'tags\tid\ttitle\n<dessert><eggs>\t1\tCrème brûlée\n<wood>\t2\tOak, "large"\n',
    "titled": "Description\nExported 1 May, by the shop\n,,\n" + CSV + ",,\nTotal,,\n",
    "joined exports": CSV.replace("\n2", "\nId,Title,Tags\n2"),
}
SAVED = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("items", data)
    return buffer.getvalue()


COMPRESSORS = [
    gzip.compress,
    bz2.compress,
    lzma.compress,
    zstandard.compress,
    lz4.frame.compress,
    zipped,
]


@pytest.fixture
def read(tmp_path):
    def read(content, on_refusal=None, **mapping):
        path = tmp_path / "items"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        batches = read_file(path, Reader(FieldMapping(**mapping)), on_refusal=on_refusal)
        return [event for batch in batches for event in batch]

    return read


def items(events):
    return [(event.id, event.text, event.labels) for event in events]


@pytest.mark.parametrize("document", DOCUMENTS)
def test_every_way_of_saving_reads_alike(read, document):
    for name, save in SAVED.items():
        assert items(read(save(DOCUMENTS[document]))) == ITEMS, name


@pytest.mark.parametrize("document", DOCUMENTS)
def test_chunk_boundaries_do_not_matter(read, document, monkeypatch):
    for size in range(70, 100):
        monkeypatch.setattr(streams, "CHUNK_BYTES", size)
        assert items(read(DOCUMENTS[document])) == ITEMS, size


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_told_from_content_and_a_cut_is_noticed(read, compress):
    packed = compress(CSV.encode())
    assert items(read(packed)) == ITEMS
    with pytest.raises(InputError, match="items: "):
        read(packed[:-10])


def test_zstandard_frames_in_a_row(read):
    assert items(read(zstandard.compress(JSONL.encode()) * 3)) == ITEMS * 3


def test_parquet(read):
    times = pyarrow.array([1704067200 * 10**9 + 1] * 2, pyarrow.timestamp("ns"))
    table = pyarrow.Table.from_pylist(OBJECTS).append_column("ts", times)
    table = table.append_column("took", pyarrow.array([1, 1], pyarrow.duration("ns")))
    parquet.write_table(table, buffer := io.BytesIO())
    events = read(buffer.getvalue())
    assert items(events) == ITEMS
    assert events[0].ts == 1704067200


@pytest.mark.parametrize(
    ("value", "stored", "meant"), [(2**60, "int64", "timestamp[us]"), (b"\xff", "binary", "string")]
)
def test_a_parquet_value_that_python_cannot_hold_is_an_error_of_the_file(
    read, value, stored, meant
):
    column = pyarrow.array([value], stored).view(meant)
    parquet.write_table(pyarrow.table({"text": ["a"], "other": column}), buffer := io.BytesIO())
    with pytest.raises(InputError, match="the Parquet data cannot be read"):
        read(buffer.getvalue())


def test_xc_and_libsvm(read):
    rows = "3,7 0:1 5:0.5\n 2:-1e-3\n4\n"
    for events in (read("3 6 8\n" + rows), read("# note\n" + rows)):
        assert [(event.labels, event.features) for event in events] == [
            (["3", "7"], {"0": 1, "5": 0.5}),
            ([], {"2": -0.001}),
            (["4"], {}),
        ]


def test_fasttext_and_plain_text(read):
    events = read("__label__a some words __label__b\nno label yet\n")
    assert [(e.text, e.labels) for e in events] == [
        ("some words", ["a", "b"]),
        ("no label yet", None),
    ]
    assert [event.text for event in read("one, two\nthree", format="text")] == ["one, two", "three"]


@pytest.mark.parametrize(
    ("name", "count", "labels"),
    [
        ("cooking.fasttext", 200, ["equipment", "cast-iron"]),
        ("yeast.libsvm", 40, ["6", "7", "11", "12"]),
        ("stackoverflow-export.csv", 30, ["c++", "c", "warnings", "compiler-warnings", "c++-faq"]),
    ],
)
def test_real_samples_need_no_flags(read, name, count, labels):
    events = read(data_path(f"formats/{name}").read_bytes())
    assert (len(events), events[0].labels) == (count, labels)
    assert all(event.labels and (event.text or len(event.features) == 103) for event in events)


def test_a_column_is_judged_as_a_whole(read):
    table = (
        "name;price;day;subjects\n"
        "a;1.234;01/02/2024;Cooking, French\n"
        "b;0,5;25/02/2024;Bread|Cooking, French\n"
    )
    first, _ = read(table, text=("name",), features=("price",), labels="subjects", time="day")
    assert first.features == {"price": 1234}
    assert first.ts == datetime(2024, 2, 1, tzinfo=UTC).timestamp()
    assert first.labels == ["Cooking, French"]


def test_history_in_a_table_leaves_a_topics_names_to_be_recognised(tmp_path):
    reader, path = Reader(), tmp_path / "history"
    path.write_text(CSV, encoding="utf-8")
    assert items(next(read_file(path, reader))) == ITEMS
    event = reader.read([Record(0, "", b'{"title": "a", "text": "b", "tags": ["c"]}')]).events[0]
    assert (event.text, event.labels) == ("a\nb", ["c"])


def test_a_misspelled_field_is_pointed_out_even_in_a_short_file(read, caplog):
    read('{"title": "a", "body": "b", "tags": []}', text=("titel", "body"))
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "'titel'. The last one's fields are 'title', 'body', 'tags'" in warning


@pytest.mark.parametrize("content", ["", "\n", "[]\n", "title,tags\n"])
def test_an_empty_file_has_no_events(read, content):
    assert read(content) == []


def test_a_spreadsheets_day_numbers_are_dates(read):
    assert read("title,date\na,45292.5\n")[0].ts == 1704067200 + 12 * 3600


def test_an_ambiguous_date_stops_only_those_who_asked_for_it(read, caplog):
    table = "title,date\na,01/02/2024\n"
    assert read(table)[0].ts is None
    assert "--date-order" in caplog.text
    with pytest.raises(InputError, match=r"items:2: '01/02/2024'.*--date-order"):
        read(table, time="date")
    assert read(table, date_order="mdy")[0].ts == datetime(2024, 1, 2, tzinfo=UTC).timestamp()


def test_an_unquoted_tsv_keeps_its_quotation_marks(read):
    assert read('title\ttags\n"Hi" she said\ta\n')[0].text == '"Hi" she said'


@pytest.mark.parametrize(("text", "encoding"), [("привет мир", "cp1251"), ("日本語です", "cp932")])
def test_another_encoding_is_asked_for(read, text, encoding):
    table = f"title,tags\n{text},a\n".encode(encoding)
    with pytest.raises(InputError, match=r"items:2: .*--encoding"):
        read(table)
    assert read(table, encoding=encoding)[0].text == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + "\n{broken\n", "items:4: .*not valid JSON"),
        ('title,tags\n"two\nlines",a\nx,y,z\n', "items:4: the row has 3 cells"),
        ('title,tags\na,b\n"open,b\nc,d\n', "items:3: .*quotes"),
        ("1 2:1\n1 2:nan\n", "items:2: '2:nan'"),
        ('[{"text": "a"},\n{"text": oops}]', "items: .*line 2"),
        ('[{"text": "a"},\n', "items: .*cut off"),
        ("sku,blurb,kind\n1,a,b\n", "items: .*'sku', 'blurb', 'kind'.*--text-field"),
        ("title,tags,category\na,b,c\n", "items: .*'tags', 'category'.*--labels-field"),
        ("title,tags,title\na,b,c\n", "items: 2 columns are named 'title'"),
        ("just some words\n", "items: .*--format text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "items: this is not a text file"),
    ],
)
def test_errors_give_the_file_the_line_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "bad",
    [b"[]", b"[" * 100_000, b'{"text": "\xff\xfe"}', b"\xff\xfe", b"x" * (MAX_RECORD_BYTES + 1)],
    ids=lambda bad: repr(bad[:12]),
)
def test_one_bad_line_costs_no_other(read, bad):
    good = b'{"text": "a"}\n'
    for before in (0, 1) if len(bad) <= MAX_RECORD_BYTES else (1,):
        refused = []
        assert len(read(good * before + bad + b"\n" + good, refused.append)) == before + 1
        assert [f"items:{before + 1}: " in str(error) for error in refused] == [True]


@pytest.mark.parametrize("first", [b'{"text": "a"}\n', b"title,tags\na,b\n", b"__label__b a\n"])
def test_a_pipe_is_never_waited_on_to_fill_a_batch(first):
    out, into = os.pipe()
    os.write(into, first)
    batches = read_file(f"/dev/fd/{out}")
    assert [event.text for event in next(batches)] == ["a"]
    batches.close()
    os.close(into)
    os.close(out)


@pytest.mark.parametrize(
    ("head", "row", "tail"),
    [("", '{"text": "%s"}\n', ""), ("[", '{"text": "%s"},', "{}]"), ("title,tags\n", "%s,a\n", "")],
)
def test_memory_does_not_grow_with_the_file(tmp_path, head, row, tail):
    path = tmp_path / "large"
    path.write_text(head + (row % ("word " * 1000)) * 4000 + tail)
    tracemalloc.start()
    count = sum(map(len, read_records(path)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count >= 4000
    assert peak < path.stat().st_size / 4


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    document=st.sampled_from([*DOCUMENTS.values(), "2 3 4\n1,2 0:1\n3 2:1\n", "__label__a b\n"]),
    start=st.integers(0, 80),
    noise=st.binary(max_size=3) | st.text('"\r\n\t,;[]{}\0', max_size=3).map(str.encode),
)
def test_a_damaged_file_is_read_in_order_or_refused(tmp_path_factory, document, start, noise):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(document.encode()[:start] + noise + document.encode()[start + 1 :])
    with suppress(InputError):
        batches = read_file(path, on_refusal=lambda _: None)
        lines = [int(event.source.rpartition(":")[2]) for batch in batches for event in batch]
        assert lines == sorted(set(lines))


def test_a_test_file_takes_the_separator_of_its_training_file(tmp_path):
    (tmp_path / "train").write_text("text,labels\na,x|y\n")
    (tmp_path / "test").write_text('text,labels\na,"x, y"\n')
    for one_separator, labels in ((True, ["x, y"]), (False, ["x", "y"])):
        reader = Reader(one_separator=one_separator)
        list(read_file(tmp_path / "train", reader))
        assert next(read_file(tmp_path / "test", reader)).labels == [labels]


@pytest.mark.parametrize(
    ("first", "warning"),
    [
        ("Tickets of March\n\n", "looks like a title"),
        ("Tickets of March,\n", "looks like a title"),
        ("Text,Tags\n", "looks like a header"),
        ("", None),
    ],
)
def test_without_a_header_a_first_row_that_is_not_data_is_pointed_out(
    first, warning, tmp_path, caplog
):
    (path := tmp_path / "items").write_text(first + "oak,wood\ntin,metal\n")
    list(read_file(path, Reader(FieldMapping(no_header=True, text=("1",), labels="2"))))
    assert warning in caplog.text if warning else not caplog.text


def test_a_header_of_one_name_under_a_full_row_is_found_by_its_flag(tmp_path):
    (path := tmp_path / "items").write_text("Report,2024\ntext,owner\noak,ann\n")
    [events] = read_file(path, Reader(FieldMapping(text=("text",))))
    assert events.text == ["oak"]
