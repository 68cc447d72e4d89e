import pytest

from streamxml.learners.registry import MODELS, Preset
from streamxml.model.settings import ModelSettings
from streamxml.state.store import Store
from tests.engine.helpers import ask, feed
from tests.release import promises
from tests.release.saved_states import FOLDER, LABELS, LEARNED, SUFFIX, build, read

STATES = sorted(FOLDER.glob(f"*/*{SUFFIX}"))
ROUNDING = 1e-3
"""Processors differ in how they round sums and fused products."""

each_state = pytest.mark.parametrize(
    "path", STATES, ids=[f"{path.parent.name}-{path.name.removesuffix(SUFFIX)}" for path in STATES]
)


def scores(prediction):
    return {scored.label: scored.score for scored in prediction.predictions}


def hits(engine, events):
    truths = [{*event.labels} for event in events]
    renamed = {command.label: command.to for command in engine.label_commands()}
    return sum(
        prediction.predictions[0].label in {renamed.get(label, label) for label in labels}
        for prediction, labels in zip(ask(engine, events), truths, strict=True)
    )


def test_every_released_model_has_a_saved_state():
    choices = (line.split() for line in promises.made() if line.startswith("choice --model "))
    missing = {words[-1] for words in choices} - {path.name.removesuffix(SUFFIX) for path in STATES}
    assert not missing, "run python -m tests.release.saved_states"


@each_state
@pytest.mark.parametrize("frozen", [False, True], ids=["learner", "replica"])
def test_it_predicts_as_it_did(path, frozen, tmp_path):
    store, expected = read(path, tmp_path)
    engine, _ = store.load(frozen=frozen)
    found = ask(engine, expected.events, k=LABELS)
    for now, then in zip(found, expected.predictions, strict=True):
        assert scores(now) == pytest.approx(scores(then), abs=ROUNDING)


@each_state
def test_it_goes_on_learning(path, tmp_path):
    store, expected = read(path, tmp_path)
    engine, _ = store.load()
    before = ask(engine, expected.events)
    right_before = hits(engine, expected.events)
    feed(engine, [expected.feedback, *expected.events * 3])
    assert engine.learned == LEARNED + 1 + 3 * len(expected.events)
    after = ask(engine, expected.events)
    assert list(map(scores, after)) != list(map(scores, before))
    assert hits(engine, expected.events) >= right_before
    store.save(engine)
    assert ask(store.load()[0], expected.events) == after


def test_a_state_outlives_a_change_of_defaults(tmp_path, monkeypatch):
    engine, expected = build(ModelSettings("fast"))
    store = Store(tmp_path)
    store.save(engine)
    monkeypatch.setitem(MODELS, "fast", Preset(("sparse-index",), {"sparse-index.row_size": 7}))
    for _ in range(2):
        reopened, _ = store.load(engine.settings)
        assert reopened.state()[0]["models"] == engine.state()[0]["models"]
        assert ask(reopened, expected.events, k=LABELS) == expected.predictions
        store.save(reopened)
