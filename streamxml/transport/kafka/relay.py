"""Copy a topic to another with new values, as one of a consumer group that keeps no state."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from streamxml.events.record import Record
from streamxml.transport.base import Interrupted, RecordBatch, Unreachable
from streamxml.transport.kafka.client import Client, split
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.messages import FRAME_BYTES, HEADER_OVERHEAD_BYTES
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
BACKOFF_SECONDS = 1.0

Transform = Callable[[list[Record]], list[Record]]
"""Returns a record for each that it is given. It may raise Interrupted, to get them again."""


class Relay(GroupTransport):
    """Each record goes to the partition with its own number, so their order is kept."""

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        super().__init__(connect, settings)
        self._group = settings.group
        self.relayed = 0

    def run(self, transform: Transform, stop: threading.Event) -> None:
        """Go on until `stop` is set or the input ends, and connect again after a failure."""
        has_failed = False
        while not stop.is_set():
            try:
                with closing(self):
                    self.open({})
                    return self._relay(transform, stop)
            except Interrupted as error:
                if isinstance(error, Unreachable) and not has_failed:
                    raise
                log.warning("connecting again: %s", error)
            has_failed = True
            stop.wait(BACKOFF_SECONDS)

    def _relay(self, transform: Transform, stop: threading.Event) -> None:
        while not stop.is_set() and (batches := self.poll(POLL_SECONDS)) is not None:
            if not batches:
                continue
            # The slow part comes first, so that no transaction is open during it.
            outputs = [transform(batch.records) for batch in batches]
            for batch, records in zip(batches, outputs, strict=True):
                self._forward(batch, records)
            self.flush()
            self.send_positions()
            self.commit()
            self.relayed += sum(map(len, outputs))

    def _forward(self, batch: RecordBatch, records: list[Record]) -> None:
        topic = self._settings.output_topic
        partition = split(batch.partition)[1] % self._destinations[topic].partitions
        self._begin()
        for original, record in zip(batch.records, records, strict=True):
            if _size(record) > self._limits[topic]:
                log.warning("%s is passed on as it is: with more it is too large", record.source)
                record = original
            message = record.key, record.value, record.headers
            self._client.send(topic, partition, [message], record.timestamp)


def _size(record: Record) -> int:
    headers = sum(
        len(name.encode()) + len(value or b"") + HEADER_OVERHEAD_BYTES
        for name, value in record.headers or ()
    )
    return FRAME_BYTES + len(record.key or b"") + len(record.value or b"") + headers
