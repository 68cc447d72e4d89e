"""Turn records into the engine's inputs, and notice a stream that is the wrong one."""

from typing import Any

import msgspec

from streamxml.codecs.decoder import Decoder, key_id
from streamxml.errors import InputError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import Served
from streamxml.events.record import Record
from streamxml.transport.base import MAX_KEY_BYTES, Kind, RecordBatch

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


def _message(record: Record, kind: Kind) -> Any:
    what, decoder = _MESSAGES[kind]
    try:
        return decoder.decode(record.value or b"")
    except (ValueError, RecursionError) as error:
        raise InputError(f"the record is not {what}: {error}") from None
