"""Records with their vectors added, for a learner that runs with `--vector-field vector`."""

from contextlib import suppress
from itertools import starmap
from typing import Any

import msgspec
from msgspec.structs import replace

from streamxml.cli import feed
from streamxml.cli.reading import Refusals
from streamxml.codecs.documents import parse
from streamxml.codecs.reader import Reader
from streamxml.encoders.encoder import Encoder
from streamxml.errors import InputError
from streamxml.events.event import Event
from streamxml.events.record import Record

_SCHEMA_HEADER = "__value_schema_id"
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Embedder:
    """A plain JSON object keeps its fields, and gains `vector` and `label_vectors`.

    Any other record, such as a table's row, Avro or a change event, is written as JSON in
    streamxml's own names.
    """

    def __init__(self, encoder: Encoder, reader: Reader, refusals: Refusals) -> None:
        self._encoder, self._reader, self._refusals = encoder, reader, refusals

    def embed(self, records: list[Record]) -> list[Record]:
        """Return the records that hold events, in their order."""
        events, accepted, refused = self._reader.read(records)
        for record, reason in refused:
            self._refusals(InputError(f"{record.source}: {reason}"))
        documents = parse(accepted, self._reader.mapping).parsed
        rows = zip(accepted, documents, self._encoder.fill(events), strict=True)
        return list(starmap(_with_vectors, rows))


def _with_vectors(record: Record, document: Any, event: Event) -> Record:
    if event.tombstone:
        return replace(record, value=None)
    vectors = {"vector": event.vector, "label_vectors": event.label_vectors}
    added = {name: value for name, value in vectors.items() if value}
    if (fields := _plain_fields(record, document)) is None:
        value, _ = feed.to_record(event)
    elif added:
        value = msgspec.json.encode(fields | added)
    else:
        return record
    headers = [header for header in record.headers or () if header[0] != _SCHEMA_HEADER]
    return replace(record, value=value, headers=headers)


def _plain_fields(record: Record, document: Any) -> dict[str, msgspec.Raw] | None:
    """Return the fields as they were written, if the record is the JSON that was read."""
    if record.value is not None and not (record.file and record.file.table):
        with suppress(msgspec.DecodeError):
            if msgspec.json.decode(record.value) == document:
                return _FIELDS.decode(record.value)
    return None
