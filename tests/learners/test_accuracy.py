"""Accuracy floors on real data: one pass over the training events, then a frozen test."""

import pytest

from benchmarks import datasets
from streamxml.learners.registry import MODELS
from tests.data import data_path
from tests.model.helpers import make, precision, ranked, step

pytestmark = pytest.mark.slow

GIB = 1 << 30

P1_FLOORS = {
    "ensemble": {"bibtex": 63.4, "delicious": 65.9, "clinc150": 90.3, "se-cooking": 64.5},
    "accurate": {"bibtex": 63.4, "delicious": 66.9},
    "fast": {"bibtex": 62, "se-physics": 67},
    "compressed-tree": {"bibtex": 63, "clinc150": 90.5, "se-cooking": 65},
    "boosting": {"bibtex": 55},
    "sparse-index": {"bibtex": 62, "se-cooking": 61},
    "compressed": {"bibtex": 61, "delicious": 59, "se-physics": 64},
    "recall-tree": {"clinc150": 83, "bibtex": 57, "se-physics": 59, "debian-depends": 63},
    "low-rank": {"bibtex": 60, "delicious": 62},
    "autoencoder": {"bibtex": 60, "delicious": 63},
    "label-selection": {"bibtex": 45, "delicious": 59},
    "neighbors": {"bibtex": 59, "delicious": 62},
    "forest": {"bibtex": 59, "delicious": 65},
    "partition": {"bibtex": 57, "delicious": 61},
    "trellis": {"bibtex": 45, "delicious": 50},
    "popularity": {"bibtex": 13, "delicious": 38},
}


def load(name):
    data_path(name)
    return datasets.load(name)


def trained_on(events, name="ensemble", **settings):
    model = make(name, GIB, **settings)
    step(model, events, 5)
    return model


def accuracy(model, data):
    return data.score([list(dict(ranking)) for ranking in ranked(model, data.questions)])


def test_every_model_has_a_floor():
    assert P1_FLOORS.keys() == MODELS.keys()


@pytest.mark.parametrize(
    ("name", "data_set"), [(name, each) for name, floors in P1_FLOORS.items() for each in floors]
)
def test_precision_floor(name, data_set):
    data = load(data_set)
    assert 100 * precision(trained_on(data.train, name), data.test) >= P1_FLOORS[name][data_set]


@pytest.mark.parametrize(
    ("data_set", "best_batch_learner"),
    [("se-physics", (65.6, 35.3, 51.0)), ("debian-depends", (70.1, 36.2, 16.6))],
)
def test_the_default_is_ahead_of_batch_learners_and_calibrated(data_set, best_batch_learner):
    data = load(data_set)
    model = trained_on(data.train)
    assert all(a >= b for a, b in zip(accuracy(model, data), best_batch_learner, strict=True))
    assert data.calibration_error(ranked(model, data.questions)) <= 0.03


@pytest.mark.parametrize("data_set", ["bibtex", "clinc150", "se-cooking", "delicious"])
def test_an_import_sorted_by_label_is_not_forgotten(data_set):
    data = load(data_set)
    in_order = trained_on(sorted(data.train, key=lambda event: event.labels[:1]))
    assert precision(in_order, data.test) > precision(trained_on(data.train), data.test) - 0.05


def test_the_tail_dial_trades_precision_for_rare_labels():
    data = load("se-cooking")
    plain, tail = (accuracy(trained_on(data.train, tail=dial), data) for dial in (0.0, 1.0))
    assert tail.psp5 > plain.psp5
    assert tail.p1 < plain.p1


def test_an_index_on_the_residual_improves_low_rank():
    data = load("bibtex")
    both = trained_on(data.train, "low-rank", sources=("low-rank", "residual-index"))
    assert accuracy(both, data).p5 > accuracy(trained_on(data.train, "low-rank"), data).p5
