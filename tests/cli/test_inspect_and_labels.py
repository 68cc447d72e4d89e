import json

import pytest
from click.testing import CliRunner

from streamxml.cli import main
from streamxml.events.event import Event
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.state.store import Store
from tests.engine.helpers import ask, feed, feedback, item, names, trained

AWKWARD = "[bold]x[/oops]\x1b[2J\x9b\u202e"


def streamxml(*arguments, code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), **options)
    assert result.exit_code == code, result.output
    return result.output


def facts(state, *arguments):
    return json.loads(streamxml("inspect", "--state", state, "--json", *arguments))


@pytest.fixture
def state(tmp_path):
    engine = trained(challengers=["popularity"])
    feed(engine, [Event(i, f"word{i}", labels=[AWKWARD], deny=[AWKWARD]) for i in range(12)])
    Store(tmp_path).save(engine, Checkpoint({"events/0": Position(412)}))
    return tmp_path


def test_inspect_gives_settings_offsets_memory_labels_and_snapshots(state):
    found = facts(state, "--show-labels", 2)
    assert (found["model"], found["learned"], found["labels"]) == ("sparse-index", 412, 9)
    assert (found["offsets"], found["settings"]["top_k"]) == ({"events/0": 412}, 5)
    assert found["memory"]["sparse-index: sparse-index"] > 0
    assert found["quality"]["sparse-index"]["P@1"] > found["quality"]["popularity"]["P@1"]
    assert [label["recall"] > 0.9 for label in found["best_labels"]] == [True, True]
    assert found["worst_labels"][0] == {
        "label": AWKWARD,
        "examples": 12,
        "precision": 0,
        "recall": 0,
    }
    assert [snapshot["number"] for snapshot in found["snapshots"]] == [1]


def test_inspect_shows_labels_as_text(state):
    output = streamxml("inspect", "--state", state)
    assert r"[bold]x[/oops]\x1b[2J\x9b\u202e" in output
    assert not {*"\x1b\x9b\u202e"} & {*output, *streamxml("inspect", "--state", state, "--json")}
    assert all(word in output for word in ("events/0", "challengers.0.name", "PSP@5", "Snapshots"))


def test_inspect_accounts_for_held_items_and_for_those_that_were_lost(tmp_path):
    engine = trained(hold_memory=1 << 20, hold_seconds=60)
    feed(engine, [item("old", ts=0), feedback("stray", "fish"), item("later", ts=100)])
    feed(engine, [item(n, ts=100) for n in range(2000)])
    feed(engine, [feedback(1, "bread"), feedback("early", "fish")])
    with Store(tmp_path).lock():
        Store(tmp_path).save(engine)
    found = facts(tmp_path)
    assert found["held_by_state"] == {"waiting": 2000, "joined": 1, "orphan": 1}
    assert found["held_disk_bytes"] > 100_000
    assert [found["joins"][x] for x in ("expired", "unmatched", "evicted")] == [1, 1, 0]
    shown = " ".join(streamxml("inspect", "--state", tmp_path).split())
    assert all(words in shown for words in ("waiting 2000", "expired 1", "of 8,192.0 MiB"))


def test_inspect_gives_the_threshold_that_holds_a_precision(tmp_path):
    Store(tmp_path).save(trained(precision=0.9, top_k=1, hierarchy=">"))
    found = facts(tmp_path)
    assert 0 < found["decisions"]["threshold"] < 1 and found["depths"][0]["precision"] > 0.9
    assert "By depth" in streamxml("inspect", "--state", tmp_path)


def test_inspect_says_what_to_fix_next(state):
    assert facts(state)["confused_labels"][0]["true"] == AWKWARD
    assert "Most confused labels" in streamxml("inspect", "--state", state)


def test_inspect_names_what_is_missing(state, tmp_path_factory):
    assert "no snapshot 9" in streamxml("inspect", "--state", state, "--snapshot", 9, code=4)
    assert "no snapshot" in streamxml("inspect", "--state", tmp_path_factory.mktemp("e"), code=4)


def test_commands_change_a_stopped_state_and_keep_its_offsets(state):
    for command in (
        ["retire", "soup", "beans"],
        ["restore", "beans"],
        ["rename", "fish", "seafood"],
        ["merge", "cake", "pasta", "bread"],
        ["describe", "tea", "oolong leaves"],
    ):
        streamxml("labels", *command, "--state", state)
    found = facts(state)
    assert (found["retired"], found["offsets"]) == (["soup"], {"events/0": 412})
    assert found["renamed"] == {"fish": "seafood", "cake": "bread", "pasta": "bread"}
    answers = ask(Store(state).load()[0], [item(1, "fish"), Event(text="oolong leaves")])
    assert [names(answer)[0] for answer in answers] == ["seafood", "tea"]


def test_a_retirement_outlasts_a_rollback(state):
    streamxml("labels", "retire", "bread", "--state", state)
    streamxml("rollback", "--state", state, "--to", 1)
    engine, _ = Store(state).load()
    feed(engine, [item(1), Event(1, labels=["bread"])])
    [prediction] = ask(engine, [Event(text="w0x0 w0x1 noise1 noise2 noise3 noise4")])
    assert len(names(prediction)) == 5 and "bread" not in names(prediction)


def test_a_state_in_use_and_an_unclear_target_are_refused(state):
    with Store(state).lock():
        assert "another learner" in streamxml("labels", "retire", "a", "--state", state, code=6)
    assert "give --topic" in streamxml("labels", "retire", "a", code=2)
    assert "either" in streamxml("labels", "retire", "a", "--topic=t", "--state", state, code=2)
    assert "does not exist" in streamxml("labels", "retire", "a", "--state", state / "no", code=2)


def test_a_learners_own_variables_send_a_command_to_its_control_topic(broker, state):
    topic = broker.topic()
    variables = {
        "STREAMXML_TOPIC": topic,
        "STREAMXML_STATE": str(state),
        "STREAMXML_BOOTSTRAP_SERVERS": broker.address,
    }
    streamxml("labels", "rename", "fish", "seafood", env=variables)
    assert [json.loads(record.value) for record in broker.read(f"{topic}.control")] == [
        {"action": "rename", "label": "fish", "to": "seafood"}
    ]
    assert Store(state).numbers() == [1]
