"""The review topic and the review file."""

import json

import pytest
from msgspec.structs import replace

from streamxml.events.predictions import Review
from streamxml.files.reading import MOST_RECORDS
from streamxml.service import notices
from streamxml.service.reviews import encode_review
from streamxml.state.store import Store
from tests.cli.commands import streamxml
from tests.daemons import SMALL, SMALL_FLAGS, drain, events, filled, read_lines, write_lines


@pytest.mark.parametrize("replicated", [False, True])
def test_a_review_has_its_items_key_whatever_was_refused_before_it(replicated):
    log = filled([b"{", *events(20), b"[]"])
    for event in events(5, 20, labelled=False):
        log.append("t/0", json.dumps(event).encode(), key=event["id"].encode())
    settings = replace(SMALL, audit=1.0, review_budget=1.0, replicas=replicated)
    drain(log.connect, "t", None, settings, review_topic="r", replicated=replicated)
    sent = [(record.key.decode(), json.loads(record.value)["id"]) for record in log.read("r")]
    assert sent == [(f"e{n}", f"e{n}") for n in range(20, 25)]


def test_a_review_file_is_cut_back_with_the_output(tmp_path):
    source = write_lines(tmp_path / "in", [*events(50), *events(100, 50, labelled=False)])
    run = ["run", *SMALL_FLAGS, "--input", source, "--state", tmp_path / "state", "--audit", 0.1]
    run += ["--review-file", tmp_path / "reviews"]
    streamxml(*run)
    write_lines(source, events(100, 150, labelled=False), "a")
    streamxml(*run)
    whole = read_lines(tmp_path / "reviews")
    assert 10 < len(whole) < 80
    Store(tmp_path / "state").path(2).unlink()
    streamxml(*run)
    assert read_lines(tmp_path / "reviews") == whole


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--input", "-", "--audit", 0.1], "need --review-topic or --review-file"),
        (["--input", "-", "--review-topic", "r"], "use --review-file"),
        (["--topic", "t", "--review-file", "r"], "use --review-topic"),
        (["--input", "-", "--review-file", "r", "--review-budget", 20], "not in the range"),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, reason):
    assert reason in streamxml("run", *flags, status=2).output


@pytest.mark.parametrize("text", ["word " * 1000, "\0é語" * 1000, "short"])
@pytest.mark.parametrize("feature_count", [1, 1000])
def test_a_review_is_cut_to_fit_its_topic(text, feature_count):
    features = {f"f{n}": 1.0 for n in range(feature_count)}
    value = encode_review(Review("a", text, features, [], [], "audit", 1, "t/0/0"), 1000)
    review = json.loads(value)
    assert len(value) <= 1000 and text.startswith(review["text"])
    assert len(value) > 900 or review["text"] == text
    assert review["features"] == (features if feature_count == 1 else None)


def test_the_log_says_why_nothing_is_published_and_when_that_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "FIRST_LOOK_SECONDS", 0)
    run = ["run", *SMALL_FLAGS, "--precision", 0.9, "--input"]
    said = streamxml(*run, write_lines(tmp_path / "few", events(5))).stderr
    assert said.count("no label is being published: only") == 2
    stream = [*events(MOST_RECORDS, labelled=False), *events(2000, MOST_RECORDS)]
    said = streamxml(*run, write_lines(tmp_path / "many", stream)).stderr
    assert said.count("no label is being published") == said.count("are being published, from") == 1
