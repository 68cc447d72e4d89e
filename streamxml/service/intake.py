"""Turn records into the engine's inputs, and notice a stream that is the wrong one."""

import logging
from collections import Counter
from typing import Any

import msgspec

from streamxml.codecs.decoder import Decoder, key_id
from streamxml.codecs.predictions import to_json
from streamxml.engine.engine import Engine
from streamxml.errors import InputError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Served
from streamxml.events.record import Record
from streamxml.transport.base import MAX_KEY_BYTES, Kind, RecordBatch

log = logging.getLogger(__name__)

FIRST_WINDOW = 100
LATER_WINDOW = 10_000
"""A stream that has begun well gets the benefit of the doubt for longer."""
FEWEST_TO_JUDGE = 20
LOG_FIRST = 20
LOG_EVERY = 1000

Refusal = tuple[Record, str]
_MESSAGES: dict[Kind, tuple[str, msgspec.json.Decoder]] = {
    Kind.CONTROL: ("a label command", msgspec.json.Decoder(LabelCommand)),
    Kind.SERVED: ("a prediction", msgspec.json.Decoder(Served)),
}


def decode(batch: RecordBatch, decoder: Decoder) -> tuple[RecordBatch, list[Any], list[Refusal]]:
    """Return the batch without its refused records, an input for each, and the refusals."""
    inputs: list[Any] = []
    refusals = []
    event, is_event = decoder.decode, batch.kind is Kind.EVENTS
    longest_key = max([len(record.key) for record in batch.records if record.key], default=0)
    if is_event and longest_key <= MAX_KEY_BYTES and (items := decoder.decode_items(batch.records)):
        return batch, [*items], []
    for record in batch.records:
        try:
            if record.key and len(record.key) > MAX_KEY_BYTES:
                raise InputError(f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes")
            if not is_event:
                inputs.append(_message(record, batch.kind))
            elif record.value is None:
                inputs.append(Event(key_id(record.key) if record.key else None, tombstone=True))
            else:
                inputs.append(event(record.value, record.key, record.timestamp, record.source))
        except InputError as error:
            refusals.append((record, str(error)))
    if refusals:
        refused = {id(record) for record, _ in refusals}
        accepted = [record for record in batch.records if id(record) not in refused]
        batch = msgspec.structs.replace(batch, records=accepted)
    return batch, inputs, refusals


def answer(engine: Engine, kind: Kind, inputs: list[Any], now: float) -> list[bytes | None]:
    """Give inputs to the engine, and return for each the JSON of its prediction, if any."""
    answers: list[bytes | None] = [None] * len(inputs)
    if kind is Kind.CONTROL:
        engine.apply(inputs)
    elif kind is Kind.SERVED:
        engine.score_served(inputs, now)
    elif inputs:
        predictions = engine.process(EventBatch.of(inputs), now)
        for row, value in zip(predictions.rows, to_json(predictions), strict=True):
            answers[row] = value
    return answers


def _message(record: Record, kind: Kind) -> Any:
    what, decoder = _MESSAGES[kind]
    try:
        return decoder.decode(record.value or b"")
    except (ValueError, RecursionError) as error:
        raise InputError(f"the record is not {what}: {error}") from None


class RefusalGuard:
    """Logs refusals sparingly, and stops the stream when nearly every record is one."""

    def __init__(self, max_share: float) -> None:
        self._max_share = max_share
        self._window = FIRST_WINDOW
        self._total = 0
        self._seen = 0
        self._reasons: Counter[str] = Counter()

    def count(self, batch: RecordBatch, refusals: list[Refusal]) -> None:
        for record, reason in refusals:
            self._total += 1
            if self._total <= LOG_FIRST or self._total % LOG_EVERY == 0:
                log.warning("refused %s (%d so far): %s", record.source, self._total, reason)
        reasons = {id(record): reason for record, reason in refusals}
        records = batch.records if batch.kind is Kind.EVENTS else []
        while records:
            room = self._window - self._seen
            part, records = records[:room], records[room:]
            self._seen += len(part)
            if reasons:
                self._reasons.update(reasons[id(x)] for x in part if id(x) in reasons)
            if self._seen == self._window:
                self._judge()

    def finish(self) -> None:
        """Judge an input that has ended before its first window was full."""
        if self._window == FIRST_WINDOW and self._seen >= FEWEST_TO_JUDGE:
            self._judge()

    def _judge(self) -> None:
        if (refused := self._reasons.total()) > self._max_share * self._seen:
            raise InputError(
                f"{refused:,} of the last {self._seen:,} records were refused, so this is probably "
                f"the wrong input, format or field names. Most often, "
                f"{self._reasons.most_common(1)[0][0]}. To go on anyway, pass --max-refused 1"
            )
        self._window, self._seen, self._reasons = LATER_WINDOW, 0, Counter()
