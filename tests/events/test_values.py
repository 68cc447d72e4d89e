import pytest

from streamxml.codecs.labels import split
from streamxml.codecs.values import parse_number, parse_time
from streamxml.errors import InputError


@pytest.mark.parametrize(
    "cell",
    [
        "c++|big data",
        "|c++|big data|",
        "c++, big data",
        "c++; big data",
        "<c++><big data>",
        "['c++', 'big data']",
        "['c++' 'big data']",
        '["c++", "big\\u0020data"]',
        "[c++, big data]",
        '{c++,"big data"}',
    ],
)
def test_spellings_of_labels(cell):
    assert split(cell, None, None) == ["c++", "big data"]


def test_a_given_separator_is_the_only_one():
    assert split("a,b <c>", " ", None) == ["a,b", "<c>"]
    assert split("a, b|c", "none", None) == ["a, b|c"]


def test_an_empty_cell_is_unknown_and_an_empty_list_is_none():
    assert split(" ", None, None) is None
    assert split("[]", None, None) == []


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25 14:30",
        "2024-03-25T16:30:00+0200",
        "2024/03/25 14:30:00",
        "25.03.2024 14:30",
        "25/03/24 14:30",
        "3/25/2024 2:30 PM",
        "March 25, 2024 14:30 UTC",
        "Mon, 25 Mar 2024 16:30:00 GMT+2",
    ],
)
def test_spellings_of_a_time(cell):
    assert parse_time(cell, None) == 1711377000


@pytest.mark.parametrize("cell", ["01/02/2024", "March 25", "14:30", "25 Mar 2024 14:30 XYZ"])
def test_a_time_is_never_guessed(cell):
    with pytest.raises(InputError, match=cell):
        parse_time(cell, None)


@pytest.mark.parametrize(
    "cell",
    ["-1234.5", "-1234,5", "-1,234.50", "-1.234,5 €", "(1 234,5)", "1234.5-", "-１２３４．５"],
)
def test_spellings_of_a_number(cell):
    assert parse_number(cell, None) == -1234.5


@pytest.mark.parametrize("cell", ["007", "1.2.3", "red", "1e999", "-"])
def test_codes_are_not_numbers(cell):
    assert parse_number(cell, ".") is None


def test_thousands_are_never_guessed():
    assert (parse_number("1.234", "."), parse_number("1.234", ",")) == (1.234, 1234)
    with pytest.raises(InputError, match="--decimal"):
        parse_number("1.234", None)
