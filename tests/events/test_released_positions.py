"""Files resume from the positions that release 0.1.0 saved for them. Never regenerate these."""

import json
from pathlib import Path

import msgspec
import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.state.checkpoint import Position
from streamxml.transport.base import Gap
from streamxml.transport.files import read_after

CASES = json.loads(Path(__file__).with_name("positions-0.1.0.json").read_bytes())
RECUT = json.loads(Path(__file__).with_name("positions-0.1.0-cut-otherwise.json").read_bytes())
NOTHING_RECOGNISED = {"text": [], "labels": None, "separator": None, "named": []}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_only_what_was_appended_is_read_and_a_wrong_checksum_is_noticed(case, tmp_path):
    path = tmp_path / "items"
    mapping = msgspec.convert(case["mapping"], FieldMapping)
    saved = Position(**case["position"])

    path.write_bytes((case["read"] + case["appended"]).encode())
    [(records, position)] = read_after(str(path), "items", mapping, saved)
    assert [record.value for record in records] == [case["appended"].rstrip().encode()]
    assert len(Reader(mapping, case["decoder"]).read(records).events) == 1
    assert not list(read_after(str(path), "items", mapping, position))

    with pytest.raises(Gap):
        read_after(str(path), "items", mapping, Position(saved.offset + 1, saved.identity))


@pytest.mark.parametrize("case", RECUT.values(), ids=RECUT)
def test_a_file_that_is_now_cut_or_decoded_otherwise_goes_on_with_what_is_unread(case, tmp_path):
    path, saved = tmp_path / "items", Position(**case["position"])
    path.write_bytes((case["read"] + case["appended"]).encode())
    reader, texts = Reader(saved=NOTHING_RECOGNISED), []

    position = saved
    while step := next(read_after(str(path), "items", None, position, most=1), None):
        records, position = step  # As after a restart at every record.
        texts += reader.read(records).events.text
    assert texts == case["unread"]

    with pytest.raises(Gap):
        read_after(str(path), "items", None, Position(saved.offset, "0000abcd"))


def test_rows_that_were_refused_for_an_earlier_rows_quote_are_pointed_out(tmp_path, caplog):
    case = RECUT["a quote that another row closes"]
    (path := tmp_path / "items").write_text(case["read"])
    assert not list(read_after(str(path), "items", None, Position(**case["position"])))
    assert "'2 to 4'" in caplog.text


def test_a_cut_batch_has_the_position_to_resume_from(tmp_path):
    path = tmp_path / "items"
    path.write_text("text,labels\n" + "a,x\n" * 5)
    parts = list(read_after(str(path), "items", None, None, most=2))
    assert [len(records) for records, _ in parts] == [2, 2, 1]
    [(rest, _)] = read_after(str(path), "items", None, parts[0][1])
    assert [record.source for record in rest] == ["items:4", "items:5", "items:6"]
