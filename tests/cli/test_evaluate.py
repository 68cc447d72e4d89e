import errno
import json
import lzma
import math
import shlex
from collections import Counter
from itertools import islice

import click
import pytest

from tests.cli.commands import streamxml, write_events
from tests.data import data_path

PETS = [
    {"text": text, "labels": [label], "ts": 60 * minute}
    for minute, (text, label) in enumerate([("purr meow", "cat"), ("woof bark", "<b>dog")] * 100)
]


def evaluate(*arguments):
    return json.loads(streamxml("evaluate", *arguments, "--json").stdout)


@pytest.fixture
def pets(tmp_path):
    return write_events(tmp_path / "pets.jsonl", PETS)


def first_rows(name, count):
    with lzma.open(data_path(name), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in islice(lines, count)]


def test_holdout_agrees_with_scoring_what_run_publishes(tmp_path):
    train = first_rows("se-cooking/train.jsonl.xz", 3000)
    test = first_rows("se-cooking/test.jsonl.xz", 1000)
    questions = [{"id": row["id"], "text": row["text"]} for row in test]
    stream = write_events(tmp_path / "stream", train + questions)
    output = streamxml("run", "--input", stream, "--output", "-", "--metrics-addr", "off").stdout
    answers = [json.loads(line)["predictions"] for line in output.splitlines()[len(train) :]]
    counts = Counter(label for row in train for label in set(row["labels"]))

    def weight(label):
        return 1 + (math.log(len(train)) - 1) * (2.5 / (counts[label] + 1.5)) ** 0.55

    files = write_events(tmp_path / "train", train), write_events(tmp_path / "test", test)
    result = evaluate(files[0], "--test", files[1])
    assert (result["mode"], result["learned"], result["scored"]) == ("holdout", 3000, 1000)
    for k in (1, 3, 5):
        hits = gained = possible = 0
        for row, answer in zip(test, answers, strict=True):
            right = {item["label"] for item in answer[:k]} & set(row["labels"])
            hits += len(right)
            gained += sum(map(weight, right))
            possible += sum(sorted(map(weight, set(row["labels"])))[-k:])
        assert result["metrics"][f"P@{k}"] == pytest.approx(hits / k / len(test), abs=1e-5)
        assert result["metrics"][f"PSP@{k}"] == pytest.approx(gained / possible, abs=1e-5)
    assert result["metrics"]["P@1"] > 0.5


def test_an_event_is_scored_before_it_is_learned(tmp_path):
    unique = [{"text": f"word{n}", "labels": [f"label{n}"]} for n in range(50)]
    result = evaluate(write_events(tmp_path / "unique", unique))
    assert (result["scored"], result["metrics"]["P@5"]) == (50, 0)


def test_challengers_are_scored_as_they_would_be_alone(pets):
    result = evaluate(pets, "--challenger", "popularity")
    assert result["metrics"]["P@1"] > 0.9
    assert result["challengers"] == {
        "popularity": evaluate(pets, "--model", "popularity")["metrics"]
    }


def test_a_threshold_trades_coverage_for_precision(pets):
    loose, strict = (evaluate(pets, "--threshold", t)["metrics"] for t in (0, 0.9))
    assert strict["coverage"] < loose["coverage"]
    assert strict["precision"] > loose["precision"]


def test_late_labels_are_all_joined_and_cost_the_early_events(pets):
    by_count, by_time = evaluate(pets, "--delay", 100), evaluate(pets, "--delay", "100m")
    assert by_count["metrics"] == by_time["metrics"]
    assert (by_count["scored"], by_count["learned"]) == (200, 200)
    assert by_count["metrics"]["P@1"] == pytest.approx(0.5, abs=0.03)


def test_the_report_and_the_tables(pets, tmp_path):
    page = tmp_path / "report.html"
    shown = streamxml("evaluate", pets, "--challenger", "popularity", "--html", page).stdout
    assert all(word in shown for word in ("PSP@k", "tail recall", "ECE", "popularity"))
    assert "&lt;b&gt;dog" in page.read_text()


def test_the_report_is_written_though_the_summary_cannot_be(pets, tmp_path, monkeypatch):
    def closed_pipe(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.setattr(click, "echo", closed_pipe)
    for flags in [], ["--json"]:
        page = tmp_path / f"report{len(flags)}.html"
        streamxml("evaluate", pets, "--html", page, *flags, status=1)
        assert "</html>" in page.read_text()


def test_the_flags_of_a_point_give_that_point(tmp_path):
    file = write_events(tmp_path / "rows", first_rows("se-cooking/train.jsonl.xz", 2000))
    result = evaluate(file, "--top-k", 3, "--threshold", 0.99)
    choice = result["choices"][0]
    again = evaluate(file, *choice["flags"].split())["metrics"]
    assert choice["precision"] >= choice["target"] == 0.8
    assert (again["coverage"], again["precision"]) == (choice["coverage"], choice["precision"])
    lower = [x for x in result["trade_off"] if x["threshold"] < choice["threshold"]]
    assert lower[0]["coverage"] > 0.99 and all(x["precision"] < 0.8 for x in lower)


def test_a_target_precision_is_held_or_the_reason_is_given(tmp_path):
    rows = first_rows("clinc150/train.jsonl.xz", 2000)
    result = evaluate(write_events(tmp_path / "rows", rows), "--top-k", 1, "--precision", 0.85)
    assert result["metrics"]["precision"] == pytest.approx(0.87, abs=0.04)
    assert 0 < result["threshold"] < 1 and 0.85 in [x["target"] for x in result["choices"]]
    early = evaluate(write_events(tmp_path / "few", rows[:40]), "--precision", 0.85)
    assert early["threshold"] is None and "too few" in early["warnings"][0]


def test_a_point_in_a_hierarchy_counts_inner_nodes(tmp_path):
    rows = first_rows("clinc150/train.jsonl.xz", 1500)
    domains = json.loads(data_path("clinc150/domains.json").read_text())
    path_of = {leaf: f"{domain} > {leaf}" for domain in domains for leaf in domains[domain]}
    rows = [row | {"labels": [path_of[row["labels"][0]]]} for row in rows]
    file = write_events(tmp_path / "rows", rows)
    flat, choice = (
        evaluate(file, "--top-k", 1, *flags)["choices"][1] for flags in ([], ["--hierarchy", " > "])
    )
    again = evaluate(file, *shlex.split(choice["flags"]))
    assert again["metrics"]["coverage"] == pytest.approx(choice["coverage"], abs=0.002)
    assert again["metrics"]["precision"] == pytest.approx(choice["precision"], abs=0.002)
    assert choice["coverage"] > flat["coverage"]
    assert [depth["depth"] for depth in again["depths"]] == [1, 2]


def test_a_files_own_feedback_counts_in_the_trade_off_by_its_latest_verdict(tmp_path):
    events = []
    for id, row in enumerate(PETS):
        events.append({"id": id, "text": row["text"]})
        events += [{"id": id, "labels": ["wrong"]}] * (id % 10 == 0)
        events.append({"id": id, "labels": row["labels"]})
    result = evaluate(write_events(tmp_path / "events", events), "--top-k", 1)
    assert (result["scored"], result["unlabelled"]) == (200, 0)
    assert result["trade_off"][0]["precision"] == result["metrics"]["precision"] > 0.9


def test_confused_labels_are_listed_as_text(tmp_path):
    names = "red\x9b2J", "green\u202e"
    rows = [{"text": f"colour {n}", "labels": [names[n % 3 == 0]]} for n in range(90)]
    file = write_events(tmp_path / "rows", rows)
    assert {x["true"] for x in evaluate(file)["confused_labels"]} <= set(names)
    shown = streamxml("evaluate", file).stdout
    assert "Most confused" in shown and r"red\x9b2J" in shown and r"green\u202e" in shown
    assert "\x9b" not in shown and "\u202e" not in shown


@pytest.mark.parametrize(
    ("name", "count"),
    [("cooking.fasttext", 200), ("yeast.libsvm", 40), ("stackoverflow-export.csv", 30)],
)
def test_real_files_need_no_flags(name, count):
    result = evaluate(data_path(f"formats/{name}"))
    assert result["scored"] == count
    assert result["metrics"]["P@5"] > 0


def test_a_bad_line_stops_it_unless_skipped(pets):
    pets.write_text(pets.read_text() + "{oops\n")
    assert f"{pets}:201: " in streamxml("evaluate", pets, status=3).stderr
    result = evaluate(pets, "--skip-bad")
    assert (result["scored"], result["skipped"]) == (200, 1)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "no event with both content and labels"),
        ("title,kind\na,b\n", [], "'title', 'kind': see --labels-field"),
        ("title,tags\na,b\n", ["--delay", "1h"], "stdin:2: a delay in time needs"),
    ],
)
def test_a_file_that_cannot_be_scored_says_why(content, flags, message):
    assert message in streamxml("evaluate", "-", *flags, input=content, status=3).stderr
