"""Read records as events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streamxml.codecs.decoder import Decoder, key_id
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.event import Event, EventBatch
from streamxml.events.record import Record

Refusal = tuple[Record, str]


class Reading(NamedTuple):
    events: EventBatch
    accepted: Sequence[Record]
    """The record of each event."""
    refusals: list[Refusal]


class Reader:
    def __init__(
        self, mapping: FieldMapping | None = None, saved: Any = None, *, expect_labels: bool = True
    ) -> None:
        self.decoder = Decoder(mapping, expect_labels=expect_labels)
        self.decoder.restore(saved or {})
        self.mapping = self.decoder.mapping

    def state(self) -> dict[str, Any]:
        return self.decoder.state()

    def read(self, records: Sequence[Record], *, feedback: bool = False) -> Reading:
        events, accepted, refusals = [], [], []
        for record in records:
            try:
                events.append(self._event(record))
                accepted.append(record)
            except InputError as error:
                refusals.append((record, str(error)))
        return Reading(EventBatch.of(events), accepted, refusals)

    def _event(self, record: Record) -> Event:
        if record.value is None:
            return Event(key_id(record.key) if record.key else None, tombstone=True)
        return self.decoder.decode(record.value, record.key, record.timestamp, record.source)

    def read_questions(self, records: Sequence[Record]) -> Reading:
        decoder = self.decoder.for_questions()
        events, accepted, refusals = [], [], []
        for record in records:
            try:
                events.append(decoder.decode_question(record.value or b"", record.source))
                accepted.append(record)
            except InputError as error:
                refusals.append((record, str(error)))
        return Reading(EventBatch.of(events), accepted, refusals)

    def copy(self) -> "Reader":
        return Reader(self.mapping, self.state(), expect_labels=False)
