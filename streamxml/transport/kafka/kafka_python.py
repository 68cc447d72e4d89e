"""The default client, on kafka-python."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, errors
from kafka.structs import MemberState

from streamxml.events.record import Record
from streamxml.transport.base import BrokerError, Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Assignment, Commit, Message
from streamxml.transport.kafka.failures import (
    Report,
    translated,
    within,
)
from streamxml.transport.kafka.kafka_python_admin import KafkaPythonAdmin
from streamxml.transport.kafka.kafka_python_member import ASSIGNORS, Member
from streamxml.transport.kafka.kafka_python_values import (
    commits_of,
    name_of,
    records_of,
    to_offsets,
    to_partition,
)
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

BATCH_BYTES = 1 << 18
CLOSE_MS = 1000
FETCH_BYTES = 1 << 23

patches.tolerate_bad_header_names()
patches.reuse_fetch_entries()
patches.finish_every_join()


class KafkaPythonClient(KafkaPythonAdmin):
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._consumer: Any = None
        self._chunk = 1
        self._producer: Any = None
        self._member: Member | None = None
        self._assignment: Assignment | None = None
        self._is_subscribed = False
        self._membership: Any = None
        self._sent: dict[str, list[Any]] = defaultdict(list)
        """By topic, the futures of the records since the last flush."""
        self._enrol_again: Callable[[], None] = lambda: None
        super().__init__(settings)

    def reports(self, error: Exception) -> list[Report]:
        """Return what the library says went wrong, beginning with the records that failed."""
        if not (own := super().reports(error)):
            return []
        failures = [
            (future.exception, topic)
            for topic, futures in self._sent.items()
            for future in futures
            if future.failed()
        ]
        return [Report(patches.error_code(x), str(x), at) for x, at in failures] + own

    @translated
    def decided_commits(
        self, group: str, partitions: Collection[str], timeout: float
    ) -> dict[str, Commit] | None:
        """A consumer that reads committed records asks for stable offsets.

        It keeps an answer that came too late for its next call. So this is not asked of the
        member's consumer, which outlives an assignment.
        """
        ask = partial(self._reader(group).committed, metadata=True, timeout_ms=timeout * 1000)
        try:
            return commits_of({x: ask(x) for x in map(to_partition, partitions)})
        except errors.KafkaTimeoutError:
            return None

    def _new_consumer(self, group: str, reset: str, **fixed: Any) -> Any:
        self.uses.group = group
        sizes = {"fetch_max_bytes": FETCH_BYTES, "fetch_max_wait_ms": client.FETCH_WAIT_MS}
        fixed |= client.READ_COMMITTED | {"group_id": group, "auto_offset_reset": reset}
        return self._build(KafkaConsumer, client.CONSUMER | sizes, fixed)

    def _reader(self, group: str) -> Any:
        if self._consumer is None:
            self._consumer = self._new_consumer(group, reset="none")
        return self._consumer

    @translated
    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        consumer = self._reader(group)
        self._membership = group
        self.uses.topics |= {(client.split(name)[0], "Read") for name in positions}
        positions = self.positions() | dict(positions)
        consumer.assign([to_partition(name) for name in positions])
        for name, offset in positions.items():
            consumer.seek(to_partition(name), offset)

    def unassign(self) -> None:
        _close(self._consumer)
        self._consumer = None

    @translated
    def join(self, group: str, topic: str) -> None:
        self.uses.topics.add((topic, "Read"))
        consumer = self._new_consumer(group, "latest", partition_assignment_strategy=ASSIGNORS)
        self._member = Member(consumer, topic)

    @translated
    def assignment(self, timeout: float) -> Assignment | None:
        assert self._member
        assignment = self._member.poll(timeout)
        self._assignment = assignment or self._assignment
        return assignment

    def _committing_as(self) -> Any:
        """The consumer that reads for a member is none itself, and brokers would not fence it."""
        return self._assignment.membership if self._assignment else self._membership

    @translated
    def subscribe(self, group: str, topics: Collection[str]) -> None:
        self._consumer = self._new_consumer(group, reset="earliest")
        self.uses.topics |= {(topic, "Read") for topic in topics}
        if self._group_protocol != "classic":
            log.warning("kafka-python joins with the classic protocol, which any group accepts")
        self._is_subscribed = True
        self._consumer.subscribe(list(topics))

    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause(*map(to_partition, partitions))

    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume(*map(to_partition, partitions))

    @translated
    def poll(self, timeout: float, most: int = client.POLL_RECORDS) -> list[RecordBatch]:
        batches: dict[str, RecordBatch] = {}
        count = size = 0
        while count < most and size < client.POLL_BYTES:
            wanted = min(most - count, self._chunk)
            chunk = self._poll_chunk(0 if batches else timeout, wanted)
            if batches or chunk:
                self._require_partitions(same_generation=bool(batches))
            for name, records in chunk.items():
                batch = batches.setdefault(name, RecordBatch(name, [], 0))
                batch.records += records
                batch.end = records[-1].offset + 1
                size += sum([len(record.value) for record in records if record.value])
            taken = sum(map(len, chunk.values()))
            count += taken
            if taken:
                self._chunk = client.next_chunk(count, size)
            if taken < wanted or (self._is_subscribed and patches.will_rejoin(self._consumer)):
                break
        return list(batches.values())

    def _poll_chunk(self, timeout: float, most: int) -> dict[str, list[Record]]:
        try:
            found = self._consumer.poll(timeout * 1000, most)
        except errors.UnsupportedCodecError as error:
            raise BrokerError(f"kafka-python cannot read a batch: {error}") from error
        return {name_of(p): records_of(name_of(p), messages) for p, messages in found.items()}

    def _require_partitions(self, same_generation: bool) -> None:
        earlier = self._membership
        if not self._holds_partitions() or (same_generation and self._membership != earlier):
            raise Interrupted("the consumer group has moved on")

    def _holds_partitions(self) -> bool:
        """Note the group generation under which records were read: it fences their commit."""
        if not self._is_subscribed:
            return True
        self._membership = member = self._consumer.group_metadata()
        return member.generation_id > 0 and member.state == MemberState.STABLE

    @translated
    def positions(self) -> dict[str, int]:
        if not self._holds_partitions():
            return {}
        return {name_of(p): at.offset for p, at in patches.positions(self._consumer).items()}

    @translated
    def start_producer(
        self, transactional_id: str | None, linger_ms: int, batch_bytes: int = client.MESSAGE_BYTES
    ) -> None:
        self.uses.transactional_id = transactional_id
        defaults = client.producer_config(self.settings, linger_ms, min(batch_bytes, BATCH_BYTES))
        delivery_ms = defaults["delivery.timeout.ms"]
        defaults |= {
            "max_request_size": client.MAX_REQUEST_BYTES,
            "request_timeout_ms": delivery_ms // 2,
            "max_block_ms": delivery_ms,
        }
        fixed = {"transactional_id": transactional_id}
        self._producer = self._build(KafkaProducer, defaults, fixed)
        if transactional_id:
            self._enrol_again = patches.enrol_partitions_once(self._producer)
            self._producer.init_transactions()

    @translated
    def begin(self) -> None:
        self._producer.begin_transaction()

    @translated
    def send(
        self,
        topic: str,
        partition: int | None,
        messages: Iterable[Message],
        timestamp: float | None = None,
    ) -> None:
        self._enrol_again()
        self.uses.topics.add((topic, "Write"))
        send, sent = self._producer.send, self._sent[topic]
        ms = None if timestamp is None else round(timestamp * 1000)
        for key, value, headers in messages:
            # This client cannot send a null header value, so it becomes an empty one.
            headers = [(name, data or b"") for name, data in headers] if headers else None
            sent.append(send(topic, value, key, headers, partition, ms))

    @translated
    def flush(self) -> None:
        # It raises this when it splits a batch that was too large. The futures know the outcome.
        with suppress(errors.UnknownError):
            self._producer.flush(self.settings.delivery_seconds)
        for futures in self._sent.values():
            for future in futures:
                if not future.succeeded():
                    future.get(self.settings.timeout)
        self._sent.clear()

    @translated
    def send_offsets(self, commits: Mapping[str, Commit]) -> None:
        step = self._producer.send_offsets_to_transaction
        within(self.settings.delivery_seconds, step, to_offsets(commits), self._committing_as())

    @translated
    def commit_transaction(self) -> None:
        within(self.settings.delivery_seconds, self._producer.commit_transaction)

    @translated
    def commit_offsets(self, commits: Mapping[str, Commit]) -> None:
        consumer = self._member.consumer if self._member else self._consumer
        consumer.commit(to_offsets(commits), self.settings.delivery_seconds * 1000)

    def close(self) -> None:
        with suppress(Exception):
            if self._producer:
                with suppress(errors.KafkaTimeoutError):
                    self._producer.flush(0)
                self._producer.close(CLOSE_MS / 1000)
        _close(self._consumer)
        _close(self._member and self._member.consumer)
        super().close()


def _close(consumer: Any) -> None:
    with suppress(Exception):
        if consumer:
            consumer.close(autocommit=False, timeout_ms=CLOSE_MS)
