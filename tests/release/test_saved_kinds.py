import json

import pytest

from streamxml.state.store import Store
from tests.cli.commands import streamxml
from tests.encoders.helpers import pretrained
from tests.engine.helpers import ask, feed
from tests.release.saved_kinds import KINDS, SUFFIX, published, read
from tests.release.saved_states import FOLDER, LABELS
from tests.release.test_saved_states import ROUNDING, scores

STATES = sorted(FOLDER.glob(f"*/*{SUFFIX}"))
COSTLY = "vectors", "encoder"


def kind_of(path):
    return path.name.removesuffix(SUFFIX)


def states_of(*kinds):
    return [
        pytest.param(
            path,
            id=f"{path.parent.name}-{kind_of(path)}",
            marks=[pytest.mark.slow] * (kind_of(path) in COSTLY),
        )
        for path in STATES
        if kind_of(path) in kinds
    ]


def test_every_kind_has_a_saved_state():
    assert set(KINDS) == set(map(kind_of, STATES)), "run python -m tests.release.saved_kinds"


@pytest.mark.parametrize("path", states_of(*KINDS))
def test_it_opens_whole_and_goes_on(path, tmp_path):
    if kind_of(path) == "encoder":
        pretrained("static")
    for name, expected in read(path, tmp_path).items():
        store = Store(tmp_path / name)
        for frozen in True, False:
            engine, snapshot = store.load(frozen=frozen)
            found = ask(engine, expected.questions, k=LABELS, threshold=0)
            for now, then in zip(found, expected.predictions, strict=True):
                assert scores(now) == pytest.approx(scores(then), abs=ROUNDING)
            assert published(engine, expected.questions) == expected.published
        offsets = {name: at.offset for name, at in snapshot.checkpoint.positions.items()}
        assert (offsets, engine.label_commands()) == (expected.offsets, expected.commands)
        feed(engine, expected.feedback)
        assert engine.learned == expected.learned + len(expected.feedback)
        store.save(engine)
        assert ask(store.load()[0], expected.questions) == ask(engine, expected.questions)


@pytest.mark.parametrize("path", states_of("sharded"))
def test_a_sharded_state_answers_from_each_tenants_partition(path, tmp_path):
    for expected in read(path, tmp_path).values():
        question = expected.questions[0]
        flags = "--state", tmp_path / "state", "--tenant", question.tenant, "--threshold", 0
        answer = json.loads(streamxml("predict", *flags, question.text).stdout)
        assert answer["predictions"][0]["label"] == expected.predictions[0].predictions[0].label


@pytest.mark.parametrize("path", states_of("label-shards"))
def test_label_shards_still_merge(path, tmp_path):
    shards = read(path, tmp_path)
    states = [word for name in shards for word in ("--state", tmp_path / name)]
    [text] = {expected.questions[0].text for expected in shards.values()}
    answer = json.loads(streamxml("predict", *states, text).stdout)
    best = max((x.predictions[0].predictions[0] for x in shards.values()), key=lambda x: x.score)
    assert answer["predictions"][0]["label"] == best.label
