"""Turn kafka-python's objects into streamxml's, and back."""

from collections.abc import Mapping
from typing import Any

from kafka.structs import OffsetAndMetadata, TopicPartition

from streamxml.events.record import Record
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import Commit, Topic


def to_partition(name: str) -> TopicPartition:
    return TopicPartition(*client.split(name))


def name_of(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def topic_of(metadata: dict[str, Any]) -> Topic:
    identity = str(metadata.get("topic_id") or "").replace("-", "")
    partitions = metadata["partitions"]
    return Topic(
        id=identity if identity.strip("0") else "",
        partitions=len(partitions),
        replicas=min((len(x["replica_nodes"]) for x in partitions), default=1),
        in_sync=min((len(x["isr_nodes"]) for x in partitions), default=1),
        rights=frozenset(metadata.get("authorized_operations") or ()),
    )


def records_of(partition: str, messages: list[Any]) -> list[Record]:
    return [
        Record(m.offset, f"{partition}/{m.offset}", m.value, m.key, _seconds(m), m.headers)
        for m in messages
    ]


def _seconds(message: Any) -> float | None:
    return message.timestamp / 1000 if message.timestamp >= 0 else None


def to_offsets(commits: Mapping[str, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        to_partition(x): OffsetAndMetadata(c.offset, c.metadata, -1) for x, c in commits.items()
    }


def commits_of(found: Mapping[TopicPartition, OffsetAndMetadata | None]) -> dict[str, Commit]:
    return {
        name_of(partition): Commit.of(at.offset, at.metadata or "")
        for partition, at in found.items()
        if at and at.offset >= 0
    }
