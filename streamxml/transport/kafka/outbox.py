"""Predictions, dead letters and offsets, and the order in which they are committed."""

from collections.abc import Mapping, Sequence

from streamxml.events.record import Headers, Record
from streamxml.transport.base import MAX_KEY_BYTES, RecordBatch
from streamxml.transport.kafka.client import Client, split
from streamxml.transport.kafka.connection import ensure_topic
from streamxml.transport.kafka.settings import TopicSettings

TRANSACTION_LINGER_MS = 100
"""Nothing is visible before the commit, which flushes, so a transaction may as well batch."""
DEAD_LETTER_BYTES = 900_000
CARRIED_BYTES = 64_000
"""With DEAD_LETTER_BYTES, keeps every record that we send under Kafka's default limit."""
HEADER_OVERHEAD_BYTES = 8
REASON_CHARACTERS = 2000


class Outbox:
    def __init__(
        self, client: Client, settings: TopicSettings, transactional_id: str, partitions: int
    ) -> None:
        """Start a producer. `partitions` is how many an output topic gets if it is missing."""
        self._client = client
        self._settings = settings
        self._in_transaction = False
        self._partitions = ensure_topic(client, settings.output_topic, partitions).partitions
        if settings.transactional:
            client.start_producer(transactional_id, TRANSACTION_LINGER_MS)
        else:
            client.start_producer(None, 0)

    def publish(self, batch: RecordBatch, predictions: Sequence[bytes | None]) -> None:
        """Send to the partition with the input's number, which keeps the input's order."""
        messages = (
            (record.key, prediction, record.headers and _carried(record.headers))
            for record, prediction in zip(batch.records, predictions, strict=True)
            if prediction is not None
        )
        if any(predictions):
            self._begin()
            partition = split(batch.partition)[1] % self._partitions
            self._client.send(self._settings.output_topic, partition, messages)

    def reject(self, record: Record, reason: str) -> None:
        value = record.value or b""
        headers = [
            *_carried(record.headers or ()),
            ("streamxml.source", record.source.encode()),
            ("streamxml.reason", reason[:REASON_CHARACTERS].encode(errors="replace")),
        ]
        if len(value) > DEAD_LETTER_BYTES:
            headers.append(("streamxml.truncated-from", str(len(value)).encode()))
        self._begin()
        message = (record.key and record.key[:MAX_KEY_BYTES], value[:DEAD_LETTER_BYTES], headers)
        self._client.send(self._settings.dead_letter_topic, None, [message])

    def commit(self, offsets: Mapping[str, int], owner: str = "") -> None:
        """Offsets never become visible before the records that they answer for."""
        self._client.flush()
        if self._settings.transactional:
            self._begin()
            self._client.send_offsets(offsets, owner)
            self._client.commit_transaction()
            self._in_transaction = False
        else:
            self._client.commit_offsets(offsets, owner)

    def _begin(self) -> None:
        if self._settings.transactional and not self._in_transaction:
            self._client.begin()
            self._in_transaction = True


def _carried(headers: Headers) -> Headers:
    """Return the headers that fit beside a prediction or a dead letter."""
    kept, room = [], CARRIED_BYTES
    for name, value in headers:
        if (size := len(name.encode()) + len(value or b"") + HEADER_OVERHEAD_BYTES) <= room:
            kept.append((name, value))
            room -= size
    return kept
