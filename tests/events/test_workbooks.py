import zipfile
from datetime import datetime

import openpyxl
import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.files.reading import read_file

ROWS = [
    ["Export"],
    [],
    ["Id", "Title", "Price", "Date", "Tags"],
    [1.0, "Oak desk", 1.234, datetime(2024, 1, 1), "wood|office"],
    [2, 1984, None, None, 7],
    ["Total", None, 1.234],
]


def saved(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def events(path, on_refusal=None, **mapping):
    batches = read_file(path, Reader(FieldMapping(**mapping)), on_refusal=on_refusal)
    return [event for batch in batches for event in batch]


def test_the_sheet_with_a_header_reads_as_a_table(tmp_path, caplog):
    first, second = events(saved(tmp_path / "a", items=ROWS), text=("Title",), features=("Price",))
    assert (first.id, first.text, first.features) == ("1", "Oak desk", {"Price": 1.234})
    assert (first.labels, first.ts) == (["wood", "office"], 1704067200)
    assert (second.text, second.labels, second.source) == ("1984", ["7"], f"{tmp_path}/a:5")
    assert "WARNING" not in caplog.text


def test_a_second_sheet_of_items_is_pointed_out(tmp_path, caplog):
    assert len(events(saved(tmp_path / "a", train=ROWS, test=ROWS))) == 2
    assert "only the sheet 'train'. To read 'test'" in caplog.text


def test_a_far_cell_costs_only_its_row(tmp_path):
    book = openpyxl.load_workbook(saved(tmp_path / "a.xlsx", items=ROWS))
    book["items"]["XFD50000"] = "stray"
    book.save(tmp_path / "a.xlsx")
    refused = []
    assert len(events(tmp_path / "a.xlsx", refused.append)) == 2
    assert ["a.xlsx:50000: " in str(error) for error in refused] == [True]


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    path = saved(tmp_path / "a", items=ROWS)
    size = sum(member.file_size for member in zipfile.ZipFile(path).infolist())
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", size)
    assert events(path)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", size - 1)
    with pytest.raises(InputError, match="the unpacked workbook has"):
        events(path)


@pytest.mark.parametrize("member", ["xl/workbook.xml", "xl/worksheets/sheet2.xml"])
def test_a_damaged_workbook_says_so(tmp_path, member):
    whole = zipfile.ZipFile(saved(tmp_path / "a", items=ROWS))
    with zipfile.ZipFile(tmp_path / "b", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name)[: -200 if name == member else None])
    with pytest.raises(InputError, match="cannot be read"):
        events(tmp_path / "b")
