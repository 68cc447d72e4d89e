"""An encoder in the engine: what is encoded, and what a snapshot holds of it."""

import pytest
from msgspec.structs import replace

from streamxml.encoders.encoder import Encoder
from streamxml.engine.engine import Engine
from streamxml.errors import StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from tests.encoders.helpers import MEANINGS, tiny_table
from tests.engine.helpers import ask, feed, feedback, fingerprint, names, restarted, settings


@pytest.fixture
def table(tmp_path):
    return tiny_table(tmp_path / "table")


def using(encoder, **fields):
    return settings("ensemble", memory=128 << 20, encoder=encoder, **fields)


def lessons(count=60):
    """Items with each meaning's second word, and then their labels."""
    for i in range(count):
        label, word, _ = MEANINGS[i % 3]
        yield from (Event(i, word), feedback(i, label))


def answers_to_new_words(engine):
    return [names(x)[0] for x in ask(engine, [Event(text=words[2]) for words in MEANINGS])]


LABELS = [words[0] for words in MEANINGS]


def test_words_that_were_never_learned_are_understood(table):
    engine = Engine(using(table))
    feed(engine, lessons())
    assert answers_to_new_words(engine) == LABELS


def test_descriptions_alone_are_enough(table):
    engine = Engine(using(table))
    feed(engine, [LabelCommand("describe", label, text=label) for label in LABELS])
    assert answers_to_new_words(engine) == LABELS


def test_an_item_is_encoded_once_whatever_its_feedback_and_the_challengers(table, monkeypatch):
    engine, encoded, encode = Engine(using(table, challengers=["fast"])), [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, x: encoded.append(x) or encode(self, x))
    for event in Event(1, "cod"), feedback(1, "fish"), feedback(1, "bread", "fish"):
        feed(engine, [event])
    assert encoded.count("cod") == 1


def test_neither_batches_nor_a_restart_change_the_result(table):
    whole, pieces, events = Engine(using(table)), Engine(using(table)), list(lessons(20))
    expected, published = feed(whole, events), []
    for i, event in enumerate(events):
        published += feed(pieces, [event])
        if i == 20:  # An item is waiting for its feedback.
            pieces = restarted(pieces)
    assert published == expected
    assert fingerprint(pieces) == fingerprint(whole)


def test_a_snapshot_takes_its_encoder_from_anywhere_and_refuses_another(table, tmp_path):
    engine = Engine(using(table))
    feed(engine, lessons())
    moved = restarted(engine, using(tiny_table(tmp_path / "copy")))
    assert answers_to_new_words(moved) == LABELS
    assert answers_to_new_words(restarted(engine, using(None), frozen=True)) == LABELS
    for folder in tmp_path / "other", tmp_path / "table":
        with pytest.raises(StateError, match="vectors cannot be compared"):
            answers_to_new_words(restarted(engine, using(tiny_table(folder, seed=1))))


def test_a_state_gains_an_encoder_as_a_challenger_which_can_be_promoted(table):
    plain, undisturbed = Engine(using(None)), Engine(using(None))
    for engine in plain, undisturbed:
        feed(engine, [Event(text="pasta", labels=["noodles"])] * 10)
    gained = restarted(restarted(plain, using(table)), using(table))
    assert feed(gained, lessons()) == feed(undisturbed, lessons())
    assert [model.name for model in gained.report().models] == ["ensemble", "ensemble+vectors"]
    promoted = replace(using(table).with_vectors(), gained_vectors=True)
    assert answers_to_new_words(restarted(gained, promoted)) == LABELS
