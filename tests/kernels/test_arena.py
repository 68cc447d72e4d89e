import sys

import pytest

from streamxml.errors import SettingsError
from streamxml.kernels.arena import ModelTooLargeError
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from tests.model.helpers import MIB, make, step, stream


@pytest.mark.parametrize("memory", [1000, 2 * MIB])
def test_a_budget_too_small_for_a_saved_model_names_the_least_that_works(memory):
    model = make("fast")
    step(model, stream(4000, labels=2000), 1)
    with pytest.raises(ModelTooLargeError) as refusal:
        Model.from_arrays(ModelSettings("fast", memory), model.arrays())
    needed = refusal.value.needed
    assert f"{needed:,}" in str(refusal.value)
    assert Model.from_arrays(ModelSettings("fast", needed), model.arrays()).learned == 4000
    with pytest.raises(ModelTooLargeError):
        Model.from_arrays(ModelSettings("fast", needed - 1), model.arrays())


def test_windows_is_told_where_it_runs(monkeypatch):
    make("fast")
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SettingsError, match="Linux and macOS"):
        make("fast")
