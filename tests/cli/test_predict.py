import json

import pytest

from tests.cli.commands import streamxml


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    history = folder / "pets.csv"
    history.write_text("Title,Tags\n" + "purr meow,cat\nwoof bark,dog\n" * 100)
    streamxml("run", "--input", history, "--state", folder / "state", "--metrics-addr", "off")
    return folder / "state"


def predict(state, *arguments, **details):
    output = streamxml("predict", "--state", state, *arguments, **details).stdout
    return [json.loads(line) for line in output.splitlines()]


def best(answers):
    return [answer["predictions"][0]["label"] for answer in answers]


def test_text_is_answered_and_the_state_is_untouched(state):
    before = {path: path.read_bytes() for path in state.iterdir()}
    answers = predict(state, "a loud meow", "it will bark")
    assert best(answers) == ["cat", "dog"]
    assert [answer["model_version"] for answer in answers] == [200, 200]
    assert {path: path.read_bytes() for path in state.iterdir()} == before


def test_top_k_threshold_and_explanations(state):
    (answer,) = predict(state, "a loud meow", "--top-k", 1, "--explain")
    (label,) = answer["predictions"]
    assert label["because"][0]["name"] == "meow"
    assert predict(state, "nothing known", "--threshold", 0.99)[0]["predictions"] == []


def test_a_files_labels_are_not_learned(state):
    answers = predict(state, "--input", "-", input="id,title,tags\n" + "q,meow,dog\n" * 50)
    assert best(answers) == ["cat"] * 50
    assert answers[-1]["id"] == "q"


def test_a_bad_line_is_reported_and_the_rest_answered(state):
    lines = '{"text": "meow"}\n{oops\n{"text": "bark", "deny": ["cat"]}\n'
    result = streamxml("predict", "--state", state, "--input", "-", input=lines, status=3)
    assert best(map(json.loads, result.stdout.splitlines())) == ["cat", "dog"]
    assert "stdin:2: " in result.stderr


def test_mistakes_are_named(state, tmp_path):
    assert "no snapshot" in streamxml("predict", "--state", tmp_path, "a", status=4).stderr
    assert "--input" in streamxml("predict", "--state", state, status=2).stderr
    file = state.parent / "pets.csv"
    assert "is a file" in streamxml("predict", "--state", state, file, status=2).stderr


def test_output_cannot_steer_a_terminal(state):
    line = json.dumps({"id": "a\x9b\u202e", "text": "meow"})
    output = streamxml("predict", "--state", state, "--input", "-", input=line).stdout
    assert output.isascii()
    assert json.loads(output)["id"] == "a\x9b\u202e"


def test_a_tenant_is_named_by_a_flag_or_by_each_record(state, tmp_path):
    history = tmp_path / "pets.csv"
    history.write_text("shop,title,tags\n" + "a,purr,cat\nb,purr,engine\n" * 50)
    flags = ["--state", tmp_path / "state", "--tenant-field", "shop", "--metrics-addr", "off"]
    streamxml("run", "--input", history, *flags)
    shops = tmp_path / "state"
    assert best(predict(shops, "--tenant", "b", "purr")) == ["engine"]
    assert best(predict(shops, "--input", history)) == ["cat", "engine"] * 50
    assert best(predict(shops, "--tenant", "a", "--input", "-", input="title\npurr\n")) == ["cat"]

    assert "--tenant" in streamxml("predict", "--state", shops, "purr", status=3).stderr
    unknown = streamxml("predict", "--state", shops, "--tenant", "c", "purr")
    assert "no tenant 'c'" in unknown.stderr
    needless = streamxml("predict", "--state", state, "--tenant", "c", "purr", status=3)
    assert "has no tenants" in needless.stderr
