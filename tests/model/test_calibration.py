"""Scores are probabilities from early on."""

import numpy as np
import pytest

from benchmarks import datasets
from streamxml.model.model import Model
from tests.data import data_path
from tests.model.helpers import copy_of, make, questions, ranked, step, stream

pytestmark = pytest.mark.slow


def test_the_level_of_scores_does_not_swing_from_one_event_to_the_next():
    model, events = make(), stream(1300, labels=200)
    step(model, events[:1000], 5)
    asked, levels = questions(events[1100:]), []
    for event in events[1000:1040]:
        step(model, [event], 5)
        levels.append(step(model, asked, 5).scores.mean())
    assert np.abs(np.diff(levels)).max() < 0.004


@pytest.mark.parametrize("name", ["clinc150", "se-physics", "debian-depends"])
def test_scores_are_calibrated_after_a_thousand_events(name):
    data_path(name)
    data, model = datasets.load(name), make()
    step(model, data.train[:1000], 5)
    following = data._replace(test=data.train[1000:3000])
    assert following.calibration_error(ranked(model, following.questions)) <= 0.03


def test_a_model_saved_without_averaging_and_scaling_goes_on_without():
    model = make()
    step(model, stream(300), 5)
    added = [key for key in model.arrays() if key.endswith((".average", ".span", ".top_scaling"))]
    arrays = {key: array for key, array in copy_of(model).items() if key not in added}
    old = Model.from_arrays(model.settings, arrays)
    assert ranked(old, stream(400)[300:]) != ranked(model, stream(400)[300:])
    assert added
    assert not any(old.arrays()[key].any() for key in added)
