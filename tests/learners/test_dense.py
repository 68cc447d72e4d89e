"""The dense sources, and vectors as input to other learners."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamxml.errors import InputError, SettingsError
from streamxml.events.event import Event
from streamxml.model.model import Model
from tests.model.helpers import (
    MIB,
    Correction,
    copy_of,
    differences,
    make,
    precision,
    questions,
    ranked,
    step,
    stream,
)

pytestmark = pytest.mark.slow


def as_bytes(vector):
    return np.asarray(vector, "<f4").tobytes()


def points(labels, count, length=96, noise=1.0, seed=0, offset=0.0, scale=1.0):
    """Return events that are only a vector: their label's centre, plus noise."""
    centres = np.random.default_rng(99).normal(size=(labels, length))
    draw = np.random.default_rng(seed)
    chosen = draw.permutation(count) % labels
    vectors = scale * (centres[chosen] + noise * draw.normal(size=(count, length)) + offset)
    return [
        Event(vector=as_bytes(vector), labels=[f"l{label}"])
        for label, vector in zip(chosen, vectors, strict=True)
    ]


def recall(model, events, k):
    rankings = zip(events, ranked(model, questions(events), k), strict=True)
    return np.mean([event.labels[0] in dict(ranking) for event, ranking in rankings])


def trained(events, name="fast", memory=64 * MIB, **settings):
    options = {"vectors.width": 96} | settings.pop("options", {})
    model = make(name, memory, vectors=True, options=options, **settings)
    step(model, events, 5)
    return model


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"length": 12, "noise": 0.3},
        {"length": 1000},
        {"offset": 3.0},
        {"scale": 1e30},
        {"scale": 1e-30},
    ],
    ids=str,
)
def test_any_embedding_is_learned_without_text(shape):
    model = trained(points(40, 1000, **shape))
    assert precision(model, points(40, 300, seed=1, **shape)) > 0.9


@pytest.mark.parametrize("source", ["dense-linear", "dense-neighbors"])
def test_each_source_finds_one_label_among_thousands(source):
    model = trained(points(4000, 12_000, noise=0.5), sources=("popularity", source))
    assert recall(model, points(4000, 300, noise=0.5, seed=1), k=10) > 0.75


def test_neighbours_learn_what_no_linear_score_can():
    def either_sign(events):
        signs = np.random.default_rng(0).choice([-1, 1], len(events))
        vectors = (
            sign * np.frombuffer(e.vector, "<f4") for sign, e in zip(signs, events, strict=True)
        )
        return [replace(e, vector=as_bytes(v)) for e, v in zip(events, vectors, strict=True)]

    model = trained(either_sign(points(10, 3000)))
    assert precision(model, either_sign(points(10, 300, seed=1))) > 0.9


def test_a_full_index_follows_new_events_and_survives_identical_ones():
    same = [Event(vector=as_bytes(np.ones(96)), labels=["same"])] * 1000
    model = trained(
        same + points(20, 3000),
        options={"dense-neighbors.cells": 4},
        sources=("popularity", "dense-neighbors"),
    )
    assert model.arrays()["dense-neighbors.index.used"][0] == 4
    later = [replace(e, labels=[f"new {e.labels[0]}"]) for e in points(20, 3300, seed=1)]
    step(model, later[:3000], 5)
    assert precision(model, later[3000:]) > 0.9


def test_labels_are_predicted_from_their_names_alone():
    model = trained([])
    for event in points(60, 60, noise=0):
        model.describe(event.labels[0], "", name_vector=event.vector)
    assert model.learned == 0
    assert precision(model, points(60, 300)) > 0.95


def test_least_squares_is_the_ridge_regression():
    events = points(5, 300)
    x = np.array([np.frombuffer(event.vector, "<f4") for event in events], np.float64)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    inverse = np.eye(96) - trained(events).arrays()["dense-linear.shrinkage"]
    np.testing.assert_allclose(inverse, np.linalg.inv(x.T @ x + np.eye(96)), atol=1e-4)


def test_an_event_without_a_vector_is_scored_as_by_a_model_without_vectors():
    events, plain = stream(700), make("fast")
    vectors = (point.vector for point in points(9, 600))
    model = trained([replace(e, vector=v) for e, v in zip(events, vectors, strict=False)])
    step(plain, events[:600], 5)
    asked = questions(events[600:])
    assert ranked(model, asked) == ranked(plain, asked)
    assert ranked(model, [replace(e, vector=as_bytes(np.zeros(96))) for e in asked]) == ranked(
        plain, asked
    )


def test_an_import_of_vectors_sorted_by_label_is_learned():
    model = trained(sorted(points(30, 3000, noise=2), key=lambda event: event.labels))
    assert precision(model, points(30, 300, noise=2, seed=1)) > 0.9


def test_a_correction_takes_a_vector_out_of_its_label():
    odd = Event(vector=as_bytes(np.random.default_rng(7).normal(size=96)))
    wrong, right = replace(odd, labels=["l1"]), replace(odd, labels=["l2"])

    def score(events):
        return dict(ranked(trained(points(10, 100) + events), [odd], 10)[0])["l1"]

    never, kept = score([right]), score([wrong, right])
    assert score([wrong, Correction(right, ["l1"])]) - never < (kept - never) / 4


@pytest.mark.parametrize(
    ("vectors", "reason"),
    [
        ([np.ones(95)], "has 95 numbers"),
        ([np.ones(96), np.ones(4)], "differ in length"),
        ([np.full(96, np.nan)], "not finite"),
    ],
)
def test_a_bad_vector_is_refused_before_anything_is_learned(vectors, reason):
    model = trained(points(5, 20))
    before = copy_of(model)
    with pytest.raises(InputError, match=reason):
        step(model, [Event(vector=as_bytes(vector), labels=["a"]) for vector in vectors], 5)
    assert differences(before, model.arrays()) == []
    assert Model.from_arrays(model.settings, before).vector_length == 96


def test_dense_sources_need_vectors_and_another_source():
    with pytest.raises(SettingsError, match="--vector-field"):
        make(sources=("popularity", "dense-linear"))
    with pytest.raises(SettingsError, match="need another"):
        make(sources=("dense-linear",), vectors=True)


@pytest.mark.parametrize("name", ["compressed", "recall-tree", "autoencoder"])
def test_other_learners_read_the_vector_themselves(name):
    """The one dense source here keeps 128 events, too few to know most of the 300 labels."""
    options = {"dense-neighbors.cells": 1, "dense-neighbors.voters": 1}
    model = trained(
        points(300, 9000, noise=0.5), sources=(name, "dense-neighbors"), options=options
    )
    assert recall(model, points(300, 300, noise=0.5, seed=1), k=60) > 0.8
