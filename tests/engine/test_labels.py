import random
from itertools import pairwise

import msgspec
import pytest

from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from tests.engine.helpers import (
    TOPICS,
    answers,
    ask,
    feed,
    feedback,
    hits,
    item,
    labelled,
    names,
    restarted,
    trained,
)


def best(engine, topic):
    return names(ask(engine, [item(0, topic)])[0])[0]


def ever_predicted(engine):
    return {label for p in answers(engine, labelled(200, seed=5)) for label in names(p)}


@pytest.mark.parametrize("model", ["sparse-index", "popularity", "ensemble"])
def test_a_retired_label_stays_out_through_feedback_a_restart_and_a_rollback(model):
    engine = trained(model=model)
    older = restarted(engine)
    feed(engine, [item(1), LabelCommand("retire", "bread"), feedback(1, "bread")])
    feed(older, engine.label_commands())
    for later in (engine, restarted(engine), older):
        assert "bread" not in ever_predicted(later)
        [prediction] = ask(later, [Event(text="w0x0 w0x1 noise1 noise2 noise3 noise4")])
        assert len(prediction.predictions) == 5


def test_a_command_takes_effect_at_its_place_in_the_stream():
    inputs = [item(1), LabelCommand("retire", "bread"), item(2), LabelCommand("restore", "bread")]
    outputs = answers(trained(), [*inputs, item(3)])
    assert ["bread" in names(p) for p in outputs[::2]] == [True, False, True]


def test_a_label_can_be_retired_before_it_appears_and_describing_does_not_revive_it():
    engine = trained()
    feed(engine, [LabelCommand("retire", "spam"), LabelCommand("describe", "spam", text="ham")])
    outputs = answers(engine, [Event(i, "spam ham", labels=["spam"]) for i in range(20)])
    assert not any("spam" in names(p) for p in outputs)


def test_a_renamed_label_keeps_its_model_and_answers_to_its_old_names():
    engine = trained()
    right, _ = hits(engine)
    renames = [LabelCommand("rename", "bread", "loaf"), LabelCommand("rename", "loaf", "baking")]
    feed(engine, [item(1), item(2), *renames])
    engine = restarted(engine)
    feed(engine, [feedback(1, "bread"), feedback(2, "baking")])
    assert hits(engine) == (right + 2, 402)
    assert ever_predicted(engine) == set(TOPICS) - {"bread"} | {"baking"}
    assert names(ask(engine, [item(3, allow=["loaf"])])[0]) == ["baking"]
    assert "baking" not in names(ask(engine, [item(3, deny=["bread"])])[0])


def test_a_rename_can_be_repeated_and_undone():
    engine = trained()
    feed(engine, [LabelCommand("rename", "bread", "loaf")] * 2)
    assert best(engine, "bread") == "loaf"
    feed(engine, [LabelCommand("rename", "loaf", "bread")])
    assert best(engine, "bread") == "bread"
    assert ever_predicted(engine) == set(TOPICS)


def test_a_renamed_label_stays_retired():
    engine = trained()
    feed(engine, [LabelCommand("retire", "bread"), LabelCommand("rename", "bread", "loaf")])
    assert ever_predicted(engine) == set(TOPICS) - {"bread"}
    feed(engine, [LabelCommand("restore", "bread")])
    assert best(engine, "bread") == "loaf"


@pytest.mark.parametrize("action", ["merge", "rename"])
def test_a_merged_label_lends_its_evidence_and_is_a_hit_once(action):
    engine = trained()
    [before] = answers(engine, [Event(1, "w0x0 w0x1 w6x0 w6x1")])
    assert set(names(before)[:2]) == {"bread", "cake"}
    found, _ = engine.report().published.total.ratios["P@5"]
    feed(engine, [LabelCommand(action, "cake", "bread"), feedback(1, "bread", "cake")])
    assert engine.report().published.total.ratios["P@5"][0] == found + 1
    assert best(engine, "cake") == best(engine, "bread") == "bread"
    assert "cake" not in ever_predicted(engine)


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_commands_lets_a_retired_or_former_name_through(seed):
    engine, rng, pool = trained(model="fast"), random.Random(seed), [*TOPICS, "x", "y", "z"]
    for turn in range(60):
        action = rng.choice(["retire", "restore", "rename", "rename", "merge", "describe"])
        to = rng.choice(pool) if action in ("rename", "merge") else None
        text = "w0x0" if action == "describe" else None
        feed(engine, [LabelCommand(action, rng.choice(pool), to, text)])
        gone = {command.label for command in engine.label_commands()}
        for prediction in answers(engine, [*labelled(12, turn), item(0, allow=pool)]):
            assert gone.isdisjoint(names(prediction))
            assert len(set(names(prediction))) == len(names(prediction))


def test_a_described_label_is_predicted_before_its_first_example():
    engine = trained(model="ensemble")
    feed(engine, [LabelCommand("describe", "tea", text="oolong leaves steeped in a pot")])
    assert "tea" in names(ask(engine, [Event(text="how long are oolong leaves steeped")])[0])


@pytest.mark.parametrize(
    "value",
    [
        b'{"action": "delete", "label": "a"}',
        b'{"action": "rename", "label": "a"}',
        b'{"action": "retire", "label": ""}',
        b'{"action": "retire", "label": "a\\u0000"}',
        b'{"action": "retire", "label": "a", "to": "b"}',
        b'{"action": "merge", "label": "a", "into": "b"}',
        b'{"action": "retire", "label": "' + b"a" * 2000 + b'"}',
    ],
    ids=lambda value: value[:50].decode(),
)
def test_a_malformed_command_is_refused(value):
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(value, type=LabelCommand)


def test_thousands_of_renames_of_one_label_leave_every_name_working():
    engine, old = trained(), ["bread", *(f"bread{n}" for n in range(5000))]
    engine.apply(LabelCommand("rename", *pair) for pair in pairwise([*old, "loaf"]))
    engine = restarted(engine)
    assert {command.label: command.to for command in engine.label_commands()} == dict.fromkeys(
        old, "loaf"
    )
    assert best(engine, "bread") == "loaf"
    assert ever_predicted(engine) == set(TOPICS) - {"bread"} | {"loaf"}
