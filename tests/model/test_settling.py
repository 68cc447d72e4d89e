"""The economies of a model that has learned many events."""

from msgspec.structs import replace

from streamxml.events.event import Event
from streamxml.model.model import Model
from tests.model.helpers import make, ranked, stream


def settling_after(events):
    return make(options={"features.settled": events, "sparse-index.settled": events})


def test_a_model_is_unchanged_until_it_settles_and_then_grows_less():
    events = stream(2000)
    never, settling = settling_after(0), settling_after(500)
    assert ranked(never, events[:500]) == ranked(settling, events[:500])
    assert ranked(never, events[500:]) != ranked(settling, events[500:])
    for part in "features", "sparse-index":
        assert settling.memory()[part] < never.memory()[part]


def test_named_features_keep_their_signatures():
    events = [Event(features={f"a{n}": 1, f"b{n}": 1}, labels=["x"]) for n in range(100)]
    never, settling = settling_after(0), settling_after(1)
    for model in never, settling:
        ranked(model, events)
    assert settling.memory()["features"] == never.memory()["features"]


def test_a_model_saved_before_the_options_existed_never_settles():
    model = make()
    assert model.settings.options["sparse-index.settled"] > 0
    older = {key: value for key, value in model.settings.options.items() if "settled" not in key}
    options = Model.from_arrays(
        replace(model.settings, options=older), model.arrays()
    ).settings.options
    assert options["features.settled"] == options["sparse-index.settled"] == 0
