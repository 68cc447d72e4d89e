"""A replica's transport: a share of the item partitions, handed out by a consumer group."""

import time
import uuid
from collections.abc import Callable, Collection, Mapping

from streamxml.state.checkpoint import Checkpoint, TaskId
from streamxml.transport.base import RecordBatch
from streamxml.transport.kafka.checks import replica_rights
from streamxml.transport.kafka.client import (
    Client,
    Commit,
    Mark,
    partitions_of,
    split,
)
from streamxml.transport.kafka.connection import await_topics
from streamxml.transport.kafka.publisher import SURVEY_SECONDS, Publisher
from streamxml.transport.kafka.settings import TopicSettings

GROUP_SUFFIX = ".replicas"


class GroupTransport(Publisher):
    """Commits after every poll, so partitions never change hands with work uncommitted.

    It sends no dead letters: the learner reads the same records, and does that.
    """

    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        super().__init__(connect, settings)
        self._group = settings.group + GROUP_SUFFIX
        # The group's generation fences a replica that has lost its partitions, not this id.
        self._transactional_id = f"{self._group}.{uuid.uuid4().hex}"
        self._lag: dict[str, int] = {}

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        self._open_client(replica_rights(self._settings))
        topics = await_topics(self._client, self._settings.topics)
        self._ensure_as_wide(self._settings.output_topic, topics.values())
        self._start_producer(self._transactional_id, [self._settings.output_topic])
        firsts = self._client.offsets(partitions_of(topics), Mark.FIRST)
        ends = self._client.offsets(firsts, Mark.STABLE)
        self._finish = self._finish or {p: end for p, end in ends.items() if end > firsts[p]}
        self._client.subscribe(self._group, topics)
        self._committed: dict[str, int] = {}
        return ()

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        """Return new records, or None once the whole group has reached the end."""
        if time.monotonic() - self._surveyed > SURVEY_SECONDS:
            positions = self._client.positions()
            ends = self._survey_ends(positions)
            self._lag = {name: max(end - positions[name], 0) for name, end in ends.items()}
            if self._settings.exit_at_end and self._group_has_finished():
                return None
        batches = self._client.poll(timeout, self._poll_records) or [
            RecordBatch(name, [], position)
            for name, position in self._client.positions().items()
            if position > self._committed.get(name, 0)
        ]
        for batch in batches:
            batch.task = split(batch.partition)[1]
        self._handed_out = {batch.partition: batch.end for batch in batches}
        return batches

    def _group_has_finished(self) -> bool:
        commits = self._client.commits(self._group, self._finish) if self._finish else {}
        return all(p in commits and commits[p].offset >= end for p, end in self._finish.items())

    def send_positions(self) -> None:
        self._send_offsets({name: Commit(end, "") for name, end in self._handed_out.items()})
        self._committed |= self._handed_out

    def lag(self) -> dict[str, int]:
        return self._lag
