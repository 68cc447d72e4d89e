"""A replica's transport: a share of the item partitions, handed out by a consumer group."""

import time
import uuid
from collections.abc import Callable, Sequence

from streamxml.transport.base import RecordBatch
from streamxml.transport.kafka.client import Client, partitions_of
from streamxml.transport.kafka.log import SURVEY_SECONDS, describe_inputs
from streamxml.transport.kafka.outbox import Outbox
from streamxml.transport.kafka.settings import TopicSettings

GROUP_SUFFIX = ".replicas"


class GroupTransport:
    """Commit after every poll: partitions then never change hands with work uncommitted."""

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        self._connect = connect
        self._settings = settings
        self._group = settings.group + GROUP_SUFFIX
        # The group's generation fences a replica that has lost its partitions, not this id.
        self._transactional_id = f"{self._group}.{uuid.uuid4().hex}"
        self._finish: dict[str, int] = {}
        self._connected = False
        self.lag: dict[str, int] = {}

    def open(self) -> None:
        self._client = client = self._connect()
        self._connected = True
        topics = describe_inputs(client, self._settings.topics)
        width = max(topic.partitions for topic in topics.values())
        self._outbox = Outbox(client, self._settings, self._transactional_id, width)
        partitions = partitions_of(topics)
        firsts = client.beginnings(partitions)
        ends = {name: end for name, end in client.ends(partitions).items() if end > firsts[name]}
        self._finish = self._finish or ends
        client.subscribe(self._group, self._settings.topics)
        self._committed: dict[str, int] = {}
        self._surveyed = time.monotonic()

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        """Return new records, or None once the whole group has reached the end."""
        if time.monotonic() - self._surveyed > SURVEY_SECONDS:
            self._surveyed = time.monotonic()
            positions = self._client.positions()
            ends = self._client.ends(positions) if positions else {}
            self.lag = {name: max(end - positions[name], 0) for name, end in ends.items()}
            if self._settings.exit_at_end and self._group_has_finished():
                return None
        return self._client.poll(timeout) or [
            RecordBatch(name, [], position)
            for name, position in self._client.positions().items()
            if position > self._committed.get(name, 0)
        ]

    def _group_has_finished(self) -> bool:
        commits = self._client.commits(self._group, self._finish) if self._finish else {}
        return all(p in commits and commits[p].offset >= end for p, end in self._finish.items())

    def publish(self, batch: RecordBatch, predictions: Sequence[bytes | None]) -> None:
        self._outbox.publish(batch, predictions)

    def commit(self, batches: Sequence[RecordBatch]) -> None:
        offsets = {batch.partition: batch.end for batch in batches}
        self._outbox.commit(offsets)
        self._committed |= offsets

    def close(self) -> None:
        if self._connected:
            self._connected = False
            self._client.close()
