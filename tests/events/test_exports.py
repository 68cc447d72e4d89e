"""Files in the shapes that real exports have are read rightly, or the reading is questioned.

Each line of inputs/cases.jsonl names a made-up file, its options, and what must hold: the `same`
items as reference.csv, a count of `events` or `distinct` labels, the `labels`, or some `text`.
Where it has `says`, a warning or a refusal that mentions this will do instead.
"""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamxml.cli import main
from tests.cli.commands import streamxml

INPUTS = Path(__file__).with_name("inputs")
CASES = list(map(json.loads, (INPUTS / "cases.jsonl").read_bytes().splitlines()))
REFERENCE = list(csv.DictReader((INPUTS / "reference.csv").read_text().splitlines()))


def preview(content, *options):
    """Return the exit status, the events, and the warnings and errors."""
    arguments = ["preview", "-", "--json", "--log-format", "json", *options]
    result = CliRunner().invoke(main, arguments, input=content, catch_exceptions=False)
    log = map(json.loads, result.stderr.splitlines())
    said = "\n".join(line["message"] for line in log if line["level"] != "info")
    return result.exit_code, list(map(json.loads, result.stdout.splitlines())), said


def labels_in(content, *options):
    status, events, said = preview(content, *options)
    assert status == 0, said
    return [event.get("labels") for event in events]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_an_export_is_read_rightly_or_questioned(case):
    status, events, said = preview((INPUTS / case["file"]).read_bytes(), *case.get("options", ()))
    if "says" in case and case["says"].lower() in said.lower():
        assert status in (0, 3)
        return
    assert status == 0, said
    assert set(case) - {"file", "options", "says"}, f"nothing says {case['says']!r}: {said}"
    names = {label for event in events for label in event.get("labels", ())}
    assert len(events) == case.get("events", len(events))
    assert len(names) == case.get("distinct", len(names))
    assert names == set(case.get("labels", names))
    assert any(case.get("text", "") in event.get("text", "") for event in events)
    if case.get("same"):
        for event, row in zip(events, REFERENCE, strict=True):
            assert row["text"] in event["text"]
            assert set(event["labels"]) == set(row["labels"].split("|"))


@pytest.mark.parametrize(
    "name",
    [
        *("reference.csv", "jira-repeated-columns.csv", "numbered-label-columns.csv"),
        *("doccano-hash.csv", "label-studio-choices.csv", "numpy2-str-list.csv", "multilabel.arff"),
        *("spacy-cats.jsonl", "label-objects.jsonl", "wrapped-array.json", "vw-multilabel.txt"),
    ],
)
def test_a_clean_file_needs_no_flag_and_gets_no_warning(name):
    status, events, said = preview((INPUTS / name).read_bytes())
    assert (status, said) == (0, "")
    counts = [len(row["labels"].split("|")) for row in REFERENCE]
    assert [len(event["labels"]) for event in events] == counts


@pytest.mark.parametrize(
    "cell",
    [
        "('a', 'b c')",
        'c(""a"", ""b c"")',
        "array(['a', 'b c'], dtype=object)",
        "[{'id': 1, 'name': 'a'}, {'id': 2, 'name': 'b c'}]",
        "{'a': 1.0, 'x': 0.0, 'b c': True}",
        "a|b\xa0c\xa0",
    ],
)
def test_labels_in_a_cell(cell):
    assert labels_in(f'text,labels\nx,"{cell}"\n') == [["a", "b c"]]


def test_indicator_columns():
    table = "text,a,b\nx,TRUE,0\ny,0.0,no\nz,,\n"
    assert labels_in(table, "--labels-field", "a", "--labels-field", "b") == [["a"], [], None]
    line = '{"text": "x", "is": {"a": false, "b": true}}\n'
    assert labels_in(line, "--labels-field", "is.a", "--labels-field", "is.b") == [["b"]]


def test_a_dirty_cell_among_indicators_costs_only_its_row():
    table = "text,a,b\n" + "x,1E+00,f\n" * 9 + "y,about 1,0\n"
    _, events, said = preview(table, "--labels-field", "a", "--labels-field", "b")
    assert [event["labels"] for event in events] == [["a"]] * 9
    assert "'a' is 'about 1'" in said


def test_numbered_columns_of_integer_labels_are_not_indicators():
    assert labels_in("text,tag1,tag2\nx,1,0\ny,7,\n") == [["1", "0"], ["7"]]


def test_a_data_frames_floats_are_whole_but_versions_are_not():
    assert preview("id,text,label\n1.0,x,3.0\n")[1] == [{"id": "1", "text": "x", "labels": ["3"]}]
    assert labels_in("text,label\nx,3.0\ny,3.1\n") == [["3.0"], ["3.1"]]


def test_a_word_for_a_missing_value_is_a_label_only_where_the_file_shows_it():
    assert labels_in("text,label\nx,NA\ny,cat\n") == [None, ["cat"]]
    assert labels_in("text,tags\nx,null\ny,java|null\n") == [["null"], ["java", "null"]]


def test_prodigys_verdicts():
    answers = ("accept", "reject", "ignore")
    lines = "".join(json.dumps({"text": "x", "label": "a", "answer": x}) + "\n" for x in answers)
    verdicts = [(event.get("labels"), event.get("rejected")) for event in preview(lines)[1]]
    assert verdicts == [(["a"], None), ([], ["a"]), (None, None)]


def test_a_task_without_annotations_is_unlabelled():
    task = '[{"data": {"text": "x"}, "annotations": []}]'
    flags = "--text-field", "data.text", "--labels-field", "annotations.result.value.choices"
    assert labels_in(task, *flags) == [None]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("title,notes,tags\na,the lamp is broken,x\nb,my desk is late,y\n", "'notes'"),
        ("text,label\n" + "".join(f"a,q{n}\n" for n in range(30)), "nearly every label is unique"),
        ("text,label\na,x\nb,y\nc,x/y\n", "--label-separator '/'"),
        ('{"text": "a", "labels": ["x", " x"]}', "differ only in case or the like"),
        ('{"features": {"a": "1.5", "b": "2.5"}, "labels": []}', "numbers in strings"),
        ("text,label\n,x\n", "a word of text"),
        ('```json\n[\n{"text": "a"}]\n```\n', "line 1 is not valid JSON"),
    ],
)
def test_a_doubtful_reading_gets_a_warning(content, warning):
    assert warning in preview(content)[2]


def test_a_row_of_units_is_passed_over():
    _, events, said = preview("title,mass,tags\n,kg,\nOak,5,wood\n", "--feature-field", "mass")
    assert events == [{"features": {"mass": 5}, "labels": ["wood"]}]
    assert "units" in said


@pytest.mark.parametrize("later", ["", 'a 27" screen,x\n', 'a 27",x\n', '"a, b",x\n'])
def test_a_broken_quote_costs_only_its_own_row(later):
    rows = "fine,x\n" * 2000
    status, events, said = preview(f'text,labels\n{rows}"open,x\n{rows}{later}{rows}')
    assert (status, len(events)) == (3, 6000 + bool(later))
    assert "stdin:2002: " in said


@pytest.mark.parametrize("text", ["Dear Sir,\nit broke", "One, two\nthree, four\nfive"])
def test_a_cell_of_several_lines_is_no_broken_quote(text):
    assert preview(f'text,labels\n"{text}",x\n')[1] == [{"text": text, "labels": ["x"]}]


def test_endless_broken_quotes_fail_the_file_and_say_where():
    status, _, said = preview("text,labels\n" + ("x" * 1000 + '","y\n') * 2000)
    assert status == 3
    assert "nothing after line" in said


@pytest.mark.parametrize(
    ("wrapper", "status"),
    [
        ('{"count": 1, "data": {"results": ITEMS, "more": []}, "next": null}', 0),
        ('{"users": [{"login": "a"}], "labels": ["x"], "items": ITEMS}\n', 0),
        ('{"train": ITEMS, "test": ITEMS}', 3),
        ('{"page": ITEMS}\n{"page": ITEMS}\n', 3),
    ],
)
def test_an_array_in_an_object_is_read_and_a_second_is_not_lost_in_silence(wrapper, status):
    item = {"text": "a", "labels": ["x"]}
    assert preview(wrapper.replace("ITEMS", json.dumps([item])))[:2] == (status, [item])


def test_an_event_that_holds_objects_with_text_is_no_wrapper():
    assert labels_in('{"comments": [{"body": "b"}], "title": "a", "tags": ["x"]}\n') == [["x"]]


ARFF = """% A note
@RELATION birds
@attribute size numeric
@attribute colour {red,'dark blue'}
@attribute seen date "yyyy-MM-dd"
@attribute wren {0,1}
@attribute owl {0,1}
@data
1.5,'dark blue',2024-01-01,1,1
1,green,?,0,0
{0 2, 4 1}
"""


def test_arff_dense_and_sparse_with_a_bad_row():
    status, events, said = preview(ARFF)
    assert events == [
        {"features": {"size": 1.5, "colour=dark blue": 1}, "labels": ["wren", "owl"]},
        {"features": {"size": 2}, "labels": ["owl"]},
    ]
    assert status == 3
    assert "stdin:10: " in said
    assert "taking the last 2 attributes as labels" in said


def test_vowpal_wabbit_namespaces_and_tags():
    _, events, said = preview("1,2 'q1 |a oak desk |size w:2.5\n| lamp\n1:0.5 2:1 | cost\n")
    assert events == [
        {"id": "q1", "text": "oak desk", "features": {"size.w": 2.5}, "labels": ["1", "2"]},
        {"text": "lamp"},
    ]
    assert "stdin:3: " in said


def test_the_summary_says_how_a_file_is_read():
    table = "Title,Owner,Tags\na,me,x|y\nb,me,x\u202e\nc,me,\nd,e,f,g\n"
    lines = streamxml("preview", "-", input=table, status=3).stdout.splitlines()
    summary = {line[:12].strip(): line[12:] for line in lines}
    assert summary["Records"] == "4: 2 labelled items, 1 refused, 1 unlabelled items"
    assert (summary["Text"], summary["Labels"]) == ("'Title'", "'Tags'")
    assert (summary["Left out"], summary["Separator"]) == ("'Owner'", "'|'")
    assert summary["Commonest"] == r"'x' 1, 'x\u202e' 1, 'y' 1"


def test_json_output_cannot_steer_a_terminal():
    event = {"text": "a", "labels": ["x\x9by\u202ez"]}
    output = streamxml("preview", "-", "--json", input=json.dumps(event)).stdout
    assert output.isascii()
    assert json.loads(output) == event
