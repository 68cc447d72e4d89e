"""What the learner's transport and the replicas' share: a client, and all that is written."""

from collections.abc import Callable, Collection, Mapping, Sequence

from streamxml.errors import InputError
from streamxml.events.record import Headers, Record
from streamxml.transport.base import MAX_KEY_BYTES, RecordBatch, Transport
from streamxml.transport.kafka.client import Client, Topic, split
from streamxml.transport.kafka.connection import ensure_topic
from streamxml.transport.kafka.settings import TopicSettings

SURVEY_SECONDS = 2.0
"""How often to look for new partitions, the ends of the log and another learner."""
TRANSACTION_LINGER_MS = 100
"""Nothing is visible before the commit, which flushes, so a transaction may as well batch."""
DEAD_LETTER_BYTES = 900_000
CARRIED_BYTES = 64_000
"""With DEAD_LETTER_BYTES, keeps every record that we send under Kafka's default limit."""
HEADER_OVERHEAD_BYTES = 8
REASON_CHARACTERS = 2000


class Publisher(Transport):
    """Writes predictions, dead letters and offsets, in one transaction if that is the guarantee.

    `connect` returns a new client each time it is called.
    """

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        self._connect = connect
        self._settings = settings
        self._connected = False
        self._finish: dict[str, int] = {}
        """Where the partitions ended at the first start, for `exit_at_end`."""

    def _open_client(self) -> None:
        self._client = self._connect()
        self._connected = True
        self._in_transaction = False

    def _describe(self, names: Collection[str]) -> dict[str, Topic]:
        topics = self._client.describe(names)
        if missing := [name for name in names if name not in topics]:
            raise InputError(
                f"the topic {', '.join(missing)} does not exist: check the name, "
                "or fill it with `streamxml produce`"
            )
        return topics

    def _start_producer(self, transactional_id: str, inputs: Mapping[str, Topic]) -> None:
        """An output topic that is missing gets as many partitions as the widest input."""
        width = max(topic.partitions for topic in inputs.values())
        self._output = ensure_topic(self._client, self._settings.output_topic, width)
        if self._settings.transactional:
            self._client.start_producer(transactional_id, TRANSACTION_LINGER_MS)
        else:
            self._client.start_producer(None, 0)

    def publish(self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]) -> None:
        """Send to the partition with the input's number, which keeps the input's order."""
        records = map(batch.records.__getitem__, rows)
        messages = (
            (record.key, value, record.headers and _carried(record.headers))
            for record, value in zip(records, values, strict=True)
        )
        self._begin()
        partition = split(batch.partition)[1] % self._output.partitions
        self._client.send(self._settings.output_topic, partition, messages)

    def _send_dead_letter(self, record: Record, reason: str) -> None:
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

    def flush(self) -> None:
        self._client.flush()

    def _send_offsets(self, offsets: Mapping[str, int], owner: str = "") -> None:
        if self._settings.transactional:
            self._begin()
            self._client.send_offsets(offsets, owner)
        else:
            self._client.commit_offsets(offsets, owner)

    def _begin(self) -> None:
        if self._settings.transactional and not self._in_transaction:
            self._client.begin()
            self._in_transaction = True

    def commit(self) -> None:
        if self._in_transaction:
            self._client.commit_transaction()
            self._in_transaction = False

    def close(self) -> None:
        if self._connected:
            self._connected = False
            self._client.close()


def _carried(headers: Headers) -> Headers:
    """Return the headers that fit beside a prediction or a dead letter."""
    kept, room = [], CARRIED_BYTES
    for name, value in headers:
        if (size := len(name.encode()) + len(value or b"") + HEADER_OVERHEAD_BYTES) <= room:
            kept.append((name, value))
            room -= size
    return kept
