"""Each way that labels arrive is simulated, and judged by the file's own labels."""

import json
import random

import pytest

from streamxml.evaluation.settings import Arrival, Delay
from streamxml.evaluation.simulation import Simulation
from streamxml.events.event import Event, EventBatch
from tests.cli.commands import streamxml, write_events
from tests.engine.helpers import TOPICS, labelled, settings

ROWS = 400


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """On rows of which a quarter have a random label, so that no true P@1 is above 0.8."""
    rng = random.Random(0)
    rows = [
        {"text": f"{e.text} n{n}", "labels": e.labels if n % 4 else [rng.choice(TOPICS)]}
        for n, e in enumerate(labelled(ROWS))
    ]
    file = write_events(tmp_path_factory.mktemp("arrival") / "rows", rows)
    common = "evaluate", file, "--json", "--model", "sparse-index", "--memory", "32MiB"
    return lambda flags: json.loads(streamxml(*common, "--top-k", 1, *flags.split()).stdout)


def stream_of(events, **arrival):
    stream = []
    simulation = Simulation(Arrival(**arrival), settings(), lambda part, _: stream.extend(part))
    simulation.run([EventBatch.of(events[:1]), EventBatch.of(events[1:])])
    return stream


def spelled(stream):
    return "".join((event.text or "") + "".join(event.labels or ()) for event in stream)


def test_what_follows_an_item_comes_when_it_is_due():
    rows = [Event(id="same", text=text, labels=[text.upper()]) for text in "abcd"]
    late = stream_of(rows, delay=Delay(1, False))
    assert spelled(late) == "abAcBdCD" and len({event.id for event in late}) == 4
    assert spelled(stream_of(rows[:2], delay=Delay(1, False), wrong_first=1)) == "abAAB"
    assert spelled(stream_of(rows[:2], resend=2)) == "aAbBaAbBaAbB"
    assert spelled(stream_of(rows, never_labelled=1)) == "abcd"


def test_wrong_labels_are_corrected_and_never_scored(evaluate):
    result = evaluate("--delay 5 --wrong-first 0.2")
    assert result["scored"] == result["joins"]["joined"] == ROWS
    assert result["joins"]["corrected"] == pytest.approx(0.2 * ROWS, rel=0.25)
    assert result["metrics"]["P@1"] == result["daemon_metrics"]["P@1"]
    assert result["metrics"]["P@1"] == pytest.approx(evaluate("")["metrics"]["P@1"], abs=0.06)


def test_only_mistakes_get_labels_and_silence_confirms_the_rest(evaluate):
    result = evaluate("--mistakes-only --confirm-after 20s")
    right = round(result["metrics"]["P@1"] * ROWS)
    assert result["scored"] == ROWS and 0.6 * ROWS < right < 0.8 * ROWS
    assert result["joins"]["joined"] == ROWS - right
    assert right - 20 <= result["joins"]["confirmed"] <= right


def test_confirmations_do_not_flatter_the_figures(evaluate):
    result = evaluate("--never-labelled 0.7 --confirm-after 20s")
    assert result["scored"] == ROWS
    assert result["metrics"]["P@1"] < min(0.8, result["daemon_metrics"]["P@1"] - 0.1)


def test_a_row_that_is_sent_again_is_scored_once(evaluate):
    clean, upserted, plain = map(evaluate, ["", "--resend 3 --upsert", "--resend 3"])
    assert upserted["metrics"] == clean["metrics"]
    assert (upserted["learned"], upserted["joins"]["unchanged"]) == (ROWS, 3 * ROWS)
    assert (plain["learned"], plain["scored"]) == (4 * ROWS, ROWS)
    assert plain["metrics"]["P@1"] < plain["daemon_metrics"]["P@1"]


def test_items_whose_labels_never_come_are_scored_for_every_model(evaluate):
    result = evaluate("--never-labelled 0.5 --challenger popularity")
    assert result["learned"] == pytest.approx(ROWS / 2, rel=0.15)
    assert (result["scored"], result["unlabelled"], result["warnings"]) == (ROWS, 0, [])
    assert result["metrics"]["P@1"] > 0.6 > 0.25 > result["challengers"]["popularity"]["P@1"] > 0
    assert evaluate("--never-labelled 1")["metrics"]["P@1"] == 0
