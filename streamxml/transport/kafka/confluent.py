"""The faster client, on confluent-kafka."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from streamxml.transport.base import Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import Assignment, Commit, Message
from streamxml.transport.kafka.confluent_admin import ConfluentAdmin, close_consumer, report_of
from streamxml.transport.kafka.confluent_member import EAGER_GROUP, Member
from streamxml.transport.kafka.confluent_values import (
    commits_of,
    kind_of,
    name_of,
    records_of,
    require_success,
    to_offsets,
    to_partition,
)
from streamxml.transport.kafka.failures import (
    RETRY_SECONDS,
    Report,
    Unanswered,
    classify,
    in_background,
    translated,
)
from streamxml.transport.kafka.settings import KafkaSettings

STALL_SECONDS = 2.0
PREFETCH_KIB = 4096
PREFETCH_BACKOFF_MS = 25
FETCH_BYTES = 1 << 15
"""The library decompresses all that it fetches at once. A larger batch still comes whole."""
MANY_PARTITIONS = 200
GATHERED_FETCHES = {"fetch.min.bytes": FETCH_BYTES // 2, "fetch.wait.max.ms": 50}
"""The library names every partition in every fetch. With many partitions, a fetch for each record
would take all of a broker's time, so the broker is asked to gather a few."""
CLASSIC_GROUP = client.CONSUMER | {"partition.assignment.strategy": "range"}
"""With group.protocol=consumer these are the brokers' to set."""
UNDECIDED = (KafkaError.UNSTABLE_OFFSET_COMMIT, KafkaError._TIMED_OUT)
COORDINATOR_IS_MOVING = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
    -137,  # KafkaError._DESTROY_BROKER, which older releases of the library lack.
}


class ConfluentClient(ConfluentAdmin):
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._consumer: Any = None
        self._member: Member | None = None
        self._assignment: Assignment | None = None
        self._producer: Any = None
        self._sends: list[Callable[[], None]] = []
        """Each repeats a send of the open transaction."""
        self._membership: Any = None
        self._revoked = False
        self._failures: list[Report] = []
        self._reached: dict[str, int] = {}
        super().__init__(settings)

    def _on_undelivered(self, error: KafkaError, message: Any) -> None:
        self._failures.append(report_of(error, message.topic()))

    def reports(self, error: Exception) -> list[Report]:
        """Return what the library says went wrong, beginning with the records that failed."""
        if isinstance(error, SystemError):
            # The library loses a fatal error, such as being fenced, if a callback follows it.
            return [*self._failures, Report(None, "the producer has failed")]
        if not isinstance(error, KafkaException):
            return []
        if self._producer is not None and error.args[0].code() == KafkaError._STATE:
            with suppress(KafkaException, SystemError):
                self._producer.flush(1)  # A record has failed the transaction. Learn why.
        return [*self._failures, *super().reports(error)]

    @translated
    def decided_commits(
        self, group: str, partitions: Collection[str], timeout: float
    ) -> dict[str, Commit] | None:
        """A consumer that reads committed records asks for stable offsets."""
        wanted = list(map(to_partition, partitions))
        try:
            return commits_of(self._reader(group, len(wanted)).committed(wanted, timeout))
        except KafkaException as error:
            if error.args[0].code() in UNDECIDED:
                return None
            raise

    def _new_consumer(
        self, group: str, reset: str, partitions: int = 0, group_settings: Mapping[str, Any] = {}
    ) -> Any:
        """`partitions` is how many it may fetch from."""
        self.uses.group = group
        defaults: dict[str, Any] = {
            "fetch.wait.max.ms": client.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": PREFETCH_BACKOFF_MS,
            "queued.max.messages.kbytes": PREFETCH_KIB,
            "fetch.max.bytes": FETCH_BYTES,
        }
        if partitions > MANY_PARTITIONS:
            defaults |= GATHERED_FETCHES
        if group_settings or self.settings.options.get("group.protocol", "classic") == "classic":
            defaults |= CLASSIC_GROUP
        fixed = client.READ_COMMITTED | {
            "group.id": group,
            "enable.partition.eof": True,
            "auto.offset.reset": reset,
            "message.max.bytes": 1000,  # A producer's setting, but fetch.max.bytes must reach it.
        }
        return self._build(ck.Consumer, defaults, {**fixed, **group_settings})

    def _reader(self, group: str, partitions: int) -> Any:
        if self._consumer is None:
            self._consumer = self._new_consumer(group, "error", partitions)
        return self._consumer

    @translated
    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        self.uses.topics |= {(client.split(name)[0], "Read") for name in positions}
        added = [to_partition(*item) for item in positions.items()]
        self._reader(group, len(added)).incremental_assign(added)
        self._membership = self._consumer.consumer_group_metadata()

    def unassign(self) -> None:
        close_consumer(self._consumer)
        self._consumer, self._reached = None, {}

    @translated
    def join(self, group: str, topic: str) -> None:
        self.uses.topics.add((topic, "Read"))
        self._member = Member(self._new_consumer(group, "latest", 0, EAGER_GROUP), topic)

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
        partitions = sum(topic.partitions for topic in self.describe(topics).values())
        self._consumer = self._new_consumer(group, "earliest", partitions)
        self.uses.topics |= {(topic, "Read") for topic in topics}
        self._consumer.subscribe(list(topics), on_revoke=self._on_revoke)

    def _on_revoke(self, _consumer: Any, partitions: Any) -> None:
        self._revoked = True
        for partition in partitions:
            self._reached.pop(name_of(partition), None)

    @translated
    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause([to_partition(name) for name in partitions])

    @translated
    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume([to_partition(name) for name in partitions])

    @translated
    def poll(self, timeout: float, most: int = client.POLL_RECORDS) -> list[RecordBatch]:
        if self._producer is not None:
            self._producer.poll(0)  # An idle producer must still renew its token.
        # `consume` alone would wait for a full batch.
        first = self._consumer.poll(timeout)
        if first is None:
            return []
        # The group generation under which records were read fences their commit.
        self._membership, self._revoked = self._consumer.consumer_group_metadata(), False
        messages, size = [first], len(first)
        while (room := most - len(messages)) and size < client.POLL_BYTES:
            wanted = min(room, client.next_chunk(len(messages), size))
            if not (chunk := self._consumer.consume(wanted, 0)):
                break
            messages += chunk
            size += sum(map(len, chunk))
        if not self._revoked:
            return self._batches(messages)
        if self._consumer.assignment():
            raise Interrupted("the consumer group has moved on")
        return []

    def _batches(self, messages: list[Any]) -> list[RecordBatch]:
        batches: dict[str, RecordBatch] = {}
        for (topic, number, are_records), alike in groupby(messages, kind_of):
            name, run = f"{topic}/{number}", list(alike)
            batch = batches.setdefault(name, RecordBatch(name, [], 0))
            if are_records:
                batch.records += records_of(name, run)
                batch.end = run[-1].offset() + 1
            elif failed := [x for x in run if x.error().code() != KafkaError._PARTITION_EOF]:
                raise KafkaException(failed[0].error())
            else:
                batch.end = run[-1].offset()
        self._reached |= {name: batch.end for name, batch in batches.items()}
        return [batch for batch in batches.values() if batch.records]

    def positions(self) -> dict[str, int]:
        return dict(self._reached)

    @translated
    def start_producer(
        self, transactional_id: str | None, linger_ms: int, batch_bytes: int = client.MESSAGE_BYTES
    ) -> None:
        self.uses.transactional_id = transactional_id
        defaults = client.producer_config(self.settings, linger_ms, batch_bytes) | {
            "message.max.bytes": client.MAX_REQUEST_BYTES,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
        }
        fixed = {
            "transactional.id": transactional_id,
            "delivery.report.only.error": True,
            "on_delivery": self._on_undelivered,
        }
        self._producer_config = defaults, fixed
        self._new_producer()

    def _new_producer(self) -> None:
        self._producer = self._build(ck.Producer, *self._producer_config)
        self._producer.poll(0)
        if self.uses.transactional_id:
            self._producer.init_transactions(self.settings.delivery_seconds)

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
        self.uses.topics.add((topic, "Write"))
        send = partial(self._produce, topic, partition, list(messages), timestamp)
        if self.uses.transactional_id:
            self._sends.append(send)
        send()

    def _produce(
        self, topic: str, partition: int | None, messages: list[Message], timestamp: float | None
    ) -> None:
        produce = self._producer.produce
        if timestamp is not None:
            produce = partial(produce, timestamp=round(timestamp * 1000))
        number = -1 if partition is None else partition
        for key, value, headers in messages:
            try:
                if headers:
                    produce(topic, value, key, number, headers=headers)
                else:  # A keyword makes the call much slower.
                    produce(topic, value, key, number)
            except BufferError:
                self.flush()
                produce(topic, value, key, number, headers=headers)

    @translated
    def flush(self) -> None:
        unsent = self._producer.flush(self.settings.delivery_seconds)
        if self._failures:
            raise classify(self._failures, self, self.uses)
        if unsent:
            raise Interrupted(f"{unsent} records were not acknowledged in time")

    @translated
    def send_offsets(self, commits: Mapping[str, Commit]) -> None:
        """Have a new producer redo the transaction if this one loses the group's coordinator.

        librdkafka keeps waiting for a coordinator that has left the cluster, past any timeout:
        https://github.com/confluentinc/librdkafka/issues/5511
        """
        seconds, patience = self.settings.delivery_seconds, STALL_SECONDS
        deadline = time.monotonic() + seconds
        arguments = to_offsets(commits), self._committing_as(), seconds
        sent = in_background(self._producer.send_offsets_to_transaction, *arguments)
        while not wait([sent], min(patience, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                raise Unanswered(seconds)
            if self._owns(commits) and not sent.done():
                self._redo_transaction(commits)
                sent = in_background(self._producer.send_offsets_to_transaction, *arguments)
                patience *= 2
        sent.result()

    def _owns(self, commits: Mapping[str, Commit]) -> bool:
        """Return whether the coordinator answers, and says that their owner committed last."""
        try:
            last = self.commits(self.uses.group, commits)
        except Interrupted:
            return False
        return all(name in last and last[name].owner == x.owner for name, x in commits.items())

    def _redo_transaction(self, commits: Mapping[str, Commit]) -> None:
        self._new_producer()
        # That also fenced any learner that took over just now, and whose commits must stand.
        if not self._owns(commits):
            raise Interrupted("the group's offsets changed while its coordinator moved")
        self.begin()
        for send in self._sends:
            send()
        self.flush()

    @translated
    def commit_transaction(self) -> None:
        self._producer.commit_transaction(self.settings.delivery_seconds)
        self._sends.clear()

    @translated
    def commit_offsets(self, commits: Mapping[str, Commit]) -> None:
        """The library retries a transaction's steps until they time out, but not this."""
        consumer = self._member.consumer if self._member else self._consumer
        offsets, deadline = to_offsets(commits), time.monotonic() + self.settings.delivery_seconds
        while True:
            try:
                return require_success(consumer.commit(offsets=offsets, asynchronous=False))
            except KafkaException as error:
                if error.args[0].code() not in COORDINATOR_IS_MOVING or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def close(self) -> None:
        with suppress(KafkaException):
            if self._producer is not None:
                self._producer.purge(blocking=False)
        close_consumer(self._consumer)
        close_consumer(self._member and self._member.consumer)
        self._consumer = self._member = self._producer = None
        super().close()
