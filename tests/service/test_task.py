"""A task that is being asked for predictions takes its batches in slices."""

import msgspec

from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Record
from streamxml.events.synthetic import Catalogue
from streamxml.service.task import SHARED_EVENTS, Task
from streamxml.transport.base import RecordBatch


def test_slices_follow_a_question_and_change_no_outcome(monkeypatch):
    values = []
    for n, event in enumerate(Catalogue(labels=30).events(3 * SHARED_EVENTS)):
        item, verdict = {"id": n, "text": event.text}, {"id": n, "labels": event.labels}
        values += [item | verdict] if n % 3 else [item, "not an event", verdict]
    records = [Record(n, str(n), msgspec.json.encode(value)) for n, value in enumerate(values)]
    batch = RecordBatch("events/0", records, len(records))
    sizes, process = [], Engine.process

    def watched(engine, events, now):
        sizes.append(len(events))
        return process(engine, events, now)

    monkeypatch.setattr(Engine, "process", watched)
    alone, asked = (Task(Engine(EngineSettings(memory=2**26)), Reader()) for _ in range(2))
    asked.predict(EventBatch.of([Event(text="anything")]))
    outcome = alone.process(batch)
    assert asked.process(batch) == outcome
    assert sizes == [4 * SHARED_EVENTS] + [SHARED_EVENTS] * 4
    assert (len(outcome.predictions), len(outcome.refusals)) == (3 * SHARED_EVENTS, SHARED_EVENTS)
