"""Turn confluent-kafka's objects into streamxml's, and back."""

from collections.abc import Iterator, Mapping
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaException

from streamxml.events.record import Headers, Record
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import Commit, Topic


def topic_of(description: Any) -> Topic:
    partitions = description.partitions
    return Topic(
        id=_hex(description.topic_id),
        partitions=len(partitions),
        replicas=min((len(x.replicas) for x in partitions), default=1),
        in_sync=min((len(x.isr) for x in partitions), default=1),
        rights=frozenset(right.name for right in description.authorized_operations or ()),
    )


def kind_of(message: Any) -> tuple[str, int, bool]:
    return message.topic(), message.partition(), message.error() is None


def records_of(partition: str, messages: list[Any]) -> Iterator[Record]:
    """Read a field at a time, so that the loops over the messages run in C."""
    offsets = list(map(ck.Message.offset, messages))
    return map(
        Record,
        offsets,
        [f"{partition}/{offset}" for offset in offsets],
        map(ck.Message.value, messages),
        map(ck.Message.key, messages),
        [ms / 1000 if ms >= 0 else None for _, ms in map(ck.Message.timestamp, messages)],
        _headers(messages),
    )


def _headers(messages: list[Any]) -> list[Headers | None]:
    """Return each message's headers, or None if a name is not UTF-8, which brokers accept."""
    # The library then returns a broken list with the error still set. A call through `map` always
    # notices that, and a direct one stops noticing once the interpreter has specialised it.
    found: list[Headers | None] = []
    pending: Iterator[Any] = map(ck.Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(pending)
        except (UnicodeDecodeError, SystemError):
            found.append(None)
    return found


def to_partition(name: str, *offset_and_metadata: Any) -> ck.TopicPartition:
    return ck.TopicPartition(*client.split(name), *offset_and_metadata)


def to_offsets(commits: Mapping[str, Commit]) -> list[ck.TopicPartition]:
    return [to_partition(name, x.offset, x.metadata) for name, x in commits.items()]


def commits_of(found: list[ck.TopicPartition]) -> dict[str, Commit]:
    require_success(found)
    return {name_of(p): Commit.of(p.offset, _metadata(p)) for p in found if p.offset >= 0}


def require_success(results: list[ck.TopicPartition]) -> None:
    if failed := [result.error for result in results if result.error]:
        raise KafkaException(failed[0])


def name_of(partition: ck.TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def _metadata(partition: ck.TopicPartition) -> str:
    try:
        return partition.metadata or ""
    except UnicodeDecodeError as error:  # The library misreads the end of what others wrote.
        return bytes(error.object).decode(errors="replace")


def _hex(uuid: Any) -> str:
    """Spell a topic's id as the other client does, so that a state can move between them."""
    halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
    return b"".join(half.to_bytes(8, signed=True) for half in halves).hex() if any(halves) else ""
