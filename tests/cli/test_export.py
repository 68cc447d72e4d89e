import json

import msgspec
import pytest

from streamxml.events.synthetic import Catalogue
from streamxml.state.store import Store
from tests.cli.commands import streamxml, write_events


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, catalogue = tmp_path_factory.mktemp("export"), Catalogue(labels=50)
    learned, asked = (msgspec.to_builtins(catalogue.events(count)) for count in (2000, 200))
    waiting = [{"id": "waits", "text": "a secret"}]
    history = write_events(folder / "history.jsonl", learned + waiting)
    write_events(folder / "asked.jsonl", asked)
    options = "--challenger", "popularity", "--metrics-addr", "off"
    streamxml("run", "--input", history, "--state", folder / "state", *options)
    return folder


def predictions(folder, state):
    output = streamxml("predict", "--state", state, "--input", folder / "asked.jsonl").stdout
    return [json.loads(line)["predictions"] for line in output.splitlines()]


def test_the_copy_predicts_the_same_and_holds_the_published_model_alone(folder, tmp_path):
    streamxml("export", "--state", folder / "state", "--to", tmp_path)
    assert predictions(folder, tmp_path) == predictions(folder, folder / "state")
    (original, before), (copy, after) = Store(folder / "state").load(), Store(tmp_path).load()
    assert (len(original.report().models), original.report().held) == (2, 1)
    assert (len(copy.report().models), copy.report().held) == (1, 0)
    assert b"a secret" in before.path.read_bytes()
    assert b"a secret" not in after.path.read_bytes()
    assert before.checkpoint.positions and not after.checkpoint.positions


def test_pruning_makes_it_smaller_and_leaves_the_original(folder, tmp_path):
    (original,) = Store(folder / "state").snapshots()
    before = original.path.read_bytes()
    streamxml("export", "--state", folder / "state", "--to", tmp_path / "whole")
    streamxml("export", "--state", folder / "state", "--to", tmp_path / "small", "--prune", 0.1)
    assert original.path.read_bytes() == before
    (whole,), (small,) = (Store(tmp_path / name).snapshots() for name in ("whole", "small"))
    assert small.size < whole.size < original.size
    answers = [predictions(folder, tmp_path / name) for name in ("whole", "small")]
    assert sum(a[0]["label"] == b[0]["label"] for a, b in zip(*answers, strict=True)) >= 180


def test_a_folder_with_a_snapshot_is_not_written_to(folder):
    state = folder / "state"
    result = streamxml("export", "--state", state, "--to", state, "--prune", 1, status=4)
    assert "already has a snapshot" in result.stderr
    assert Store(state).numbers() == [1]
