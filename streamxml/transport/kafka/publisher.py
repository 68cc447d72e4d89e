"""What the learner's transport and the replicas' share: a client, and all that is written."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from streamxml.transport.base import Interrupted, RecordBatch, Transport, Unreachable
from streamxml.transport.kafka import checks
from streamxml.transport.kafka.client import (
    POLL_RECORDS,
    Client,
    Commit,
    Mark,
    Topic,
    message_limit,
    split,
)
from streamxml.transport.kafka.connection import await_topics, ensure_topic
from streamxml.transport.kafka.messages import prediction_headers
from streamxml.transport.kafka.open_transactions import OpenTransactions
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)

SURVEY_SECONDS = 2.0
"""How often to look for new partitions, the ends of the log and another learner."""
TRANSACTION_LINGER_MS = 100
"""Nothing is visible before the commit, which flushes, so a transaction may as well batch."""


class Publisher(Transport):
    """Writes records and offsets, in one transaction if that is the guarantee.

    `connect` returns a new client each time it is called.
    """

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        self._connect = connect
        self._settings = settings
        self._connected = False
        self._warnings: set[str] = set()
        self._open_transactions = OpenTransactions()
        self._finish: dict[str, int] = {}
        """Where the partitions ended at the first start, for `exit_at_end`."""

    @property
    def _poll_records(self) -> int:
        return min(self.most_records or POLL_RECORDS, POLL_RECORDS)

    def _open_client(self, rights: Mapping[str, str]) -> None:
        """Connect, and check the cluster and the topics on which these rights are needed."""
        self._client = self._connect()
        self._connected = True
        self._in_transaction = False
        self._surveyed = time.monotonic()
        for finding in checks.review(self._client, self._settings, rights):
            if not isinstance(finding, str):
                raise finding
            if finding not in self._warnings:
                self._warnings.add(finding)
                log.warning("%s", finding)

    def _ensure_as_wide(self, topic: str, inputs: Collection[Topic]) -> None:
        """A topic that is missing gets as many partitions as the widest input."""
        ensure_topic(self._client, topic, max(x.partitions for x in inputs), {}, inputs)

    def _start_producer(self, transactional_id: str, destinations: Collection[str]) -> None:
        client = self._client
        self._destinations = await_topics(client, destinations)
        self._limits = {name: message_limit(client.config(name)) for name in destinations}
        batch_bytes = min(self._limits.values())
        if not self._settings.transactional:
            return client.start_producer(None, 0, batch_bytes)
        try:
            client.start_producer(transactional_id, TRANSACTION_LINGER_MS, batch_bytes)
        except Interrupted as error:
            raise Unreachable(
                f"no transaction coordinator answers ({error}): see that as many brokers are up "
                "as transaction.state.log.replication.factor and transaction.state.log.min.isr say"
            ) from error

    def _survey_ends(self, partitions: Collection[str]) -> dict[str, int]:
        """Return how far the partitions can be read, and note what open transactions hide."""
        # In this order, records that arrive between the two requests do not look hidden.
        high = self._client.offsets(partitions, Mark.HIGH) if partitions else {}
        stable = self._client.offsets(partitions, Mark.STABLE) if partitions else {}
        self._open_transactions.note(stable, high)
        self._surveyed = time.monotonic()
        return stable

    def blocked(self) -> Mapping[str, tuple[int, float]]:
        return self._open_transactions.blocked

    def publish(self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]) -> None:
        self._answer(self._settings.output_topic, batch, rows, values)

    def _answer(
        self, topic: str, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]
    ) -> None:
        """Send to the partition with the input's number, which keeps the input's order."""
        records, limit = map(batch.records.__getitem__, rows), self._limits[topic]
        messages = (
            (record.key, value, record.headers and prediction_headers(record.headers, limit))
            for record, value in zip(records, values, strict=True)
        )
        self._begin()
        partition = split(batch.partition)[1] % self._destinations[topic].partitions
        self._client.send(topic, partition, messages)

    def flush(self) -> None:
        self._client.flush()

    def _send_offsets(self, commits: Mapping[str, Commit]) -> None:
        if self._settings.transactional:
            self._begin()
            self._client.send_offsets(commits)
        else:
            self._client.commit_offsets(commits)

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
