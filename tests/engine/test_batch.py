import msgspec

from streamxml.engine import runner
from streamxml.engine.engine import Engine
from streamxml.events.event import Event, EventBatch
from streamxml.features import texts
from streamxml.labels.sets import hash_labels
from streamxml.model import tokenised
from tests.engine.helpers import feed, feedback, item, labelled, settings


def test_a_batch_has_a_column_for_each_field_of_an_event():
    assert EventBatch.__struct_fields__ == Event.__struct_fields__


def test_a_batch_gives_back_its_events():
    events = [*labelled(3), Event(1, features={"a": 1.0}, known=["k"], ts=2.0), Event(2)]
    batch = EventBatch.of(events)
    assert list(batch) == events == list(batch.slice(0, 2) + batch.slice(2))
    assert list(batch.take([4, 0])) == [batch[4], batch[0]] == [events[4], events[0]]
    assert list(EventBatch.from_columns(1, text=["a"])) == [Event(text="a")]
    assert msgspec.to_builtins(list(EventBatch.of([]))) == []


def test_an_event_has_each_label_once():
    sets = hash_labels([["a", "b", "a"], [], ["b", "é", "b", "a"]])
    assert sets.starts.tolist() == [0, 2, 2, 5]
    assert sets.names_at(range(5)) == ["a", "b", "b", "é", "a"]


def test_text_and_labels_are_hashed_once_however_many_models_there_are(monkeypatch):
    calls = []

    def counted(function):
        return lambda *arguments: calls.append(function.__name__) or function(*arguments)

    engine = Engine(settings(challengers=["popularity", "sparse-index"]))
    monkeypatch.setattr(texts, "_read_texts", counted(texts._read_texts))
    for module in tokenised, runner:
        monkeypatch.setattr(module, "hash_labels", counted(hash_labels))
    feed(engine, [*labelled(50), item(1), feedback(1, "bread")])
    assert sorted(calls) == ["_read_texts", "hash_labels"]
