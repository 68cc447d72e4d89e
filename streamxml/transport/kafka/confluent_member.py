"""A member of a consumer group that only holds partitions, on confluent-kafka."""

import time
from typing import Any

from confluent_kafka import OFFSET_END, KafkaException, TopicPartition

from streamxml.transport.kafka.client import Assignment

EAGER_GROUP = {"group.protocol": "classic", "partition.assignment.strategy": "range"}
"""Under the other protocols the generation moves on between polls, and would fail a commit."""
POLL_SECONDS = 0.05


class Member:
    def __init__(self, consumer: Any, topic: str) -> None:
        self.consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def poll(self, timeout: float) -> Assignment | None:
        deadline = time.monotonic() + timeout
        self._serve_callbacks(0)
        while self._assignment is None and time.monotonic() < deadline:
            self._serve_callbacks(POLL_SECONDS)
        return self._assignment

    def _serve_callbacks(self, timeout: float) -> None:
        message = self.consumer.poll(timeout)
        error = None if message is None else message.error()
        if error and error.code() != error._PARTITION_EOF:
            raise KafkaException(error)

    def _on_assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        membership = consumer.consumer_group_metadata()
        # One that was expelled before this call has no id, and brokers do not fence those.
        if consumer.memberid():
            self._assignment = Assignment(sorted(x.partition for x in partitions), membership)
        consumer.assign([TopicPartition(x.topic, x.partition, OFFSET_END) for x in partitions])
        consumer.pause(partitions)

    def _on_revoke(self, _consumer: Any, _partitions: list[TopicPartition]) -> None:
        self._assignment = None
