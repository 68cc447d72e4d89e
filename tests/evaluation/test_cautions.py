"""Figures that would mislead come with a warning, and those of clean files with none."""

import json
import lzma
import random
from itertools import islice

import pytest

from tests.cli.commands import streamxml, write_events
from tests.data import data_path


def noise(count, seed=0):
    """Rows whose 20 labels have nothing to do with their text, so that a true P@1 is 0.05."""
    rng = random.Random(seed)
    return [
        {
            "text": " ".join(f"w{rng.randrange(3000)}" for _ in range(8)),
            "labels": [f"tag{rng.randrange(20)}"],
        }
        for _ in range(count)
    ]


@pytest.fixture
def evaluate(tmp_path):
    def run(train, test=None, *flags):
        held_out = ["--test", write_events(tmp_path / "test", test)] if test else []
        file = write_events(tmp_path / "train", train)
        done = streamxml("evaluate", file, *held_out, *flags, "--memory", "64MiB", "--json")
        result = json.loads(done.stdout)
        assert all(warning in done.stderr for warning in result["warnings"])
        return result

    return run


def as_features(row):
    words = row["text"].split()
    random.Random(id(row)).shuffle(words)
    return {"features": dict.fromkeys(words, 1), "labels": row["labels"]}


@pytest.mark.parametrize(
    "twice",
    [
        lambda rows: [row for row in rows for _ in range(2)],
        lambda rows: rows + [row | {"text": f" {row['text'].upper()}\n"} for row in rows],
        lambda rows: [as_features(dict(row)) for row in rows * 2],
    ],
    ids=["side by side", "in another case", "features"],
)
def test_repeated_rows_are_counted_and_the_figure_is_given_without_them(evaluate, twice):
    result = evaluate(twice(noise(500)))
    without = result["metrics_without_repeats"]["P@1"]
    assert result["already_learned"] == 500 and without < 0.1 < 0.3 < result["metrics"]["P@1"]
    [warning] = result["warnings"]
    assert "500 of the 1,000 scored items were already learned" in warning
    assert f"{without:.1%} without them" in warning


def test_a_row_is_learned_only_once_its_labels_have_come(evaluate):
    rows = [row | {"id": id} for id, row in enumerate(noise(100))]
    items = [{"id": row["id"], "text": row["text"]} for row in rows]
    feedback = [{"id": row["id"], "labels": row["labels"]} for row in rows]
    assert evaluate(items + rows)["already_learned"] == 0
    assert evaluate(items + feedback, rows)["already_learned"] == 100


def test_a_test_file_that_overlaps_the_training_file_is_found_out(evaluate):
    rows = noise(500)
    [warning] = evaluate(rows, rows)["warnings"]
    assert "500 of the 500 scored items were already learned" in warning
    result = evaluate(rows, rows[:30] + noise(200, seed=1) * 2)
    assert (result["already_learned"], len(result["warnings"])) == (30, 1)


@pytest.mark.parametrize("extra", [[], ["on every row"]])
def test_a_sorted_file_flatters_until_it_is_shuffled(evaluate, extra):
    rows = sorted(noise(500), key=lambda row: row["labels"])
    rows = [row | {"labels": row["labels"] + extra} for row in rows]
    [warning] = evaluate(rows)["warnings"]
    assert "flatters" in warning and "--shuffle" in warning
    shuffled = evaluate(rows, None, "--shuffle")
    assert (shuffled["warnings"], shuffled["scored"]) == ([], 500)
    assert shuffled["metrics"]["P@3"] * 3 < len(extra) + 0.25


@pytest.mark.parametrize("rows", [200, 40])
def test_test_labels_that_were_never_learned_are_shown(evaluate, rows):
    test = noise(200, seed=1)
    for row in test[:rows]:
        row["labels"] = [f"topic/{row['labels'][0]}"]
    result = evaluate(noise(300), test)
    [warning] = result["warnings"]
    assert result["labels_never_learned"] == len({row["labels"][0] for row in test[:rows]})
    assert "never learned" in warning and "'topic/tag" in warning and "'tag" in warning


@pytest.mark.parametrize("is_holdout", [True, False])
def test_rows_without_labels_and_with_none_are_counted_apart(evaluate, is_holdout):
    rows = noise(200, seed=1)
    rows = [{"text": row["text"]} for row in rows[:100]] + rows[100:]
    rows[-20:] = [row | {"labels": []} for row in rows[-20:]]
    result = evaluate(noise(300), rows) if is_holdout else evaluate(rows)
    counts = [result[key] for key in ("rows", "scored", "unlabelled", "empty_labels")]
    assert counts == [200, 100, 100, 20]
    unscored, empty = result["warnings"]
    assert "100 of the 200 items" in unscored and "have no labels" in unscored
    assert "20 of the 100 labelled rows" in empty


def test_both_files_are_split_at_one_separator(tmp_path):
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    train.write_text("text,tags\n" + 'coq au vin,"Cooking, French|wine"\n' * 20)
    test.write_text('text,tags\ncoq,"Cooking, French"\n')
    result = json.loads(streamxml("evaluate", train, "--test", test, "--json").stdout)
    assert (result["metrics"]["R@3"], result["labels_never_learned"]) == (1, 0)


def test_the_propensity_model_is_stated(evaluate):
    result = evaluate(noise(300), None, "--horizon", 100, "--propensity-a", 0.6)
    assert result["propensity"] == {"a": 0.6, "b": 1.5, "events": 100}


@pytest.mark.parametrize("name", ["clinc150", "se-cooking", "se-physics", "debian-depends"])
def test_real_files_get_no_warning(evaluate, name):
    def rows(part, count):
        with lzma.open(data_path(f"{name}/{part}.jsonl.xz"), "rt", encoding="utf-8") as lines:
            return list(map(json.loads, islice(lines, count)))

    assert evaluate(rows("train", 1500), rows("test", 500))["warnings"] == []


@pytest.mark.parametrize("count", [2, 10, 40, 500])
def test_shuffled_noise_of_any_size_gets_no_warning(evaluate, count):
    assert evaluate(noise(count))["warnings"] == []
