"""The faster client, on confluent-kafka."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamxml.errors import SettingsError
from streamxml.events.record import Headers, Record
from streamxml.transport.base import Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import Assignment, Cluster, Commit, Mark, Message, Topic
from streamxml.transport.kafka.confluent_member import EAGER_GROUP, Member
from streamxml.transport.kafka.failures import (
    Code,
    Denied,
    LoginRefused,
    Report,
    Unanswered,
    Uses,
    classify,
    in_background,
    repeatable,
    translated,
)
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)
log.setLevel(logging.CRITICAL)  # librdkafka's own lines; what matters reaches us as an exception

CALLBACK_SECONDS = 0.05
FIRST_TRY_SECONDS = 1
ATTEMPT_SECONDS = 3
STALL_SECONDS = 2.0
PREFETCH_KIB = 4096
PREFETCH_BACKOFF_MS = 25
FETCH_BYTES = 1 << 15
"""The library decompresses all that it fetches at once. A larger batch still comes whole."""
CLASSIC_GROUP = client.CONSUMER | {"partition.assignment.strategy": "range"}
"""With group.protocol=consumer these are the brokers' to set."""
UNDECIDED = (KafkaError.UNSTABLE_OFFSET_COMMIT, KafkaError._TIMED_OUT)
PROTOCOL_CODES = {
    KafkaError._UNSUPPORTED_FEATURE: Code.UNSUPPORTED_VERSION,
    KafkaError._BAD_COMPRESSION: Code.CORRUPT_MESSAGE,
    KafkaError._BAD_MSG: Code.CORRUPT_MESSAGE,
    KafkaError._INVALID_DIFFERENT_RECORD: Code.INVALID_RECORD,
}
"""The library's own errors that no retry mends, as their like in the protocol."""


def _has_code(exception: BaseException | None, code: int) -> bool:
    return isinstance(exception, KafkaException) and exception.args[0].code() == code


class ConfluentClient:
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.uses = Uses()
        self._consumer: Any = None
        self._member: Member | None = None
        self._producer: Any = None
        self._sends: list[Callable[[], None]] = []
        """Each repeats a send of the open transaction."""
        self._membership: Any = None
        self._login_refused = False
        self._revoked = False
        self._failures: list[Report] = []
        self._observers: dict[str, Any] = {}
        self._reached: dict[str, int] = {}
        # An admin request waits for one broker even if it has died, so leave time to try again.
        self._attempt_seconds = max(settings.timeout / 3, min(settings.timeout, ATTEMPT_SECONDS))
        self._admin = self._build(AdminClient, {})
        self._brokers()

    def _build(self, kind: Any, defaults: dict[str, Any], fixed: Mapping[str, Any] = {}) -> Any:
        settings = self.settings
        config: dict[str, Any] = {
            "bootstrap.servers": settings.bootstrap_servers,
            "socket.nagle.disable": True,
            "security.protocol": settings.security_protocol,
            "ssl.ca.location": settings.ssl_ca and str(settings.ssl_ca),
            "ssl.certificate.location": settings.ssl_cert and str(settings.ssl_cert),
            "ssl.key.location": settings.ssl_cert and str(settings.ssl_key or settings.ssl_cert),
            "ssl.key.password": settings.ssl_key_password,
            "sasl.mechanism": settings.sasl_mechanism if settings.uses_sasl else None,
            "sasl.username": settings.sasl_username,
            "sasl.password": settings.sasl_password,
            "logger": log,
            "error_cb": self._on_error,
        }
        if settings.oauth_hook:
            hook = client.oauth_hook(settings.oauth_hook)
            config["oauth_cb"] = lambda _: hook()
        config |= client.COMMON | defaults | settings.options | dict(fixed)
        try:
            return kind({key: value for key, value in config.items() if value is not None})
        except KafkaException as exception:
            raise SettingsError(f"confluent-kafka: {exception.args[0].str()}") from exception

    def _on_error(self, error: KafkaError) -> None:
        self._login_refused |= error.code() == KafkaError._AUTHENTICATION

    def _on_undelivered(self, error: KafkaError, message: Any) -> None:
        self._failures.append(_report(error, message.topic()))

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
        return [*self._failures, _report(error.args[0])]

    def refresh(self) -> None:
        """The admin client keeps asking a broker that has died, or no longer leads."""
        self._admin = self._build(AdminClient, {})

    def _settle(self, future: Future[Any]) -> BaseException | None:
        """Wait for an admin request, serving the callbacks for errors and tokens meanwhile."""
        while True:
            self._admin.poll(0)
            with suppress(TimeoutError):
                exception = future.exception(CALLBACK_SECONDS)
                self._login_refused = False
                return exception
            if self._login_refused:
                raise LoginRefused

    def _await(self, future: Future[Any]) -> Any:
        self._settle(future)
        return future.result()

    @repeatable
    def _brokers(self) -> list[Any]:
        future = self._admin.describe_cluster(request_timeout=self._attempt_seconds)
        return self._await(future).nodes

    @repeatable
    def cluster(self) -> Cluster:
        brokers = self._brokers()
        return Cluster(len(brokers), self._config("broker", str(brokers[0].id)))

    @repeatable
    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        futures = self._admin.describe_topics(
            ck.TopicCollection(list(topics)),
            include_authorized_operations=True,
            request_timeout=self._attempt_seconds,
        )
        found = {}
        for name, future in futures.items():
            failure = self._settle(future)
            if _has_code(failure, Code.TOPIC_AUTHORIZATION_FAILED):
                raise Denied("Describe", f"the topic {name}")
            if not _has_code(failure, KafkaError.UNKNOWN_TOPIC_OR_PART):
                found[name] = _topic(future.result())
        return found

    @repeatable
    def config(self, topic: str) -> dict[str, str]:
        return self._config("topic", topic)

    def _config(self, kind: str, name: str) -> dict[str, str]:
        resources = [ConfigResource(kind, name)]
        futures = self._admin.describe_configs(resources, request_timeout=self._attempt_seconds)
        [future] = futures.values()
        failure = self._settle(future)
        if isinstance(failure, KafkaException) and (_report(failure.args[0]).code or 0) > 0:
            return {}
        return {key: x.value for key, x in future.result().items() if x.value is not None}

    @repeatable
    def create(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool
    ) -> None:
        future = self._admin.create_topics(
            [NewTopic(topic, partitions, replicas, config=dict(config))],
            validate_only=dry_run,
            request_timeout=self._attempt_seconds,
        )[topic]
        failure = self._settle(future)
        if _has_code(failure, Code.TOPIC_AUTHORIZATION_FAILED):
            raise Denied("Create", f"the topic {topic}")
        if not _has_code(failure, KafkaError.TOPIC_ALREADY_EXISTS):
            future.result()

    @repeatable
    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]:
        spec = OffsetSpec.earliest() if mark is Mark.FIRST else OffsetSpec.latest()
        levels = ck.IsolationLevel
        futures = self._admin.list_offsets(
            dict.fromkeys(map(_partition, partitions), spec),
            isolation_level=levels.READ_UNCOMMITTED if mark is Mark.HIGH else levels.READ_COMMITTED,
            request_timeout=self._attempt_seconds,
        )
        return {_name(p): self._await(future).offset for p, future in futures.items()}

    def _observer(self, group: str) -> Any:
        """The admin client's calls for offsets can crash the process when the coordinator moves."""
        self.uses.group = group
        if group not in self._observers:
            fixed = {"group.id": group, "isolation.level": "read_uncommitted"}
            self._observers[group] = self._build(ck.Consumer, {}, client.READ_COMMITTED | fixed)
        observer = self._observers[group]
        # A poll is the only place where it says that it may not look for the coordinator.
        if (message := observer.poll(0)) is not None:
            raise KafkaException(message.error())
        return observer

    @repeatable
    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        wanted = list(map(_partition, partitions))
        # Without the right to the group this waits in silence, so the first try is short.
        seconds = self.settings.timeout if group in self._observers else FIRST_TRY_SECONDS
        return _read_commits(self._observer(group).committed(wanted, seconds))

    @translated
    def decided_commits(
        self, group: str, partitions: Collection[str], timeout: float
    ) -> dict[str, Commit] | None:
        """A consumer that reads committed records asks for stable offsets."""
        wanted = list(map(_partition, partitions))
        try:
            return _read_commits(self._reader(group).committed(wanted, timeout))
        except KafkaException as error:
            if error.args[0].code() in UNDECIDED:
                return None
            raise

    @repeatable
    def try_group(self, group: str, topic: str) -> None:
        offer = _offsets({f"{topic}/{client.NO_SUCH_PARTITION}": Commit(0, "")})
        try:
            _require_success(self._observer(group).commit(offsets=offer, asynchronous=False))
        except KafkaException as error:
            if _has_code(error, Code.GROUP_AUTHORIZATION_FAILED):
                raise

    def _new_consumer(self, group: str, reset: str, group_settings: Mapping[str, Any] = {}) -> Any:
        self.uses.group = group
        defaults: dict[str, Any] = {
            "fetch.wait.max.ms": client.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": PREFETCH_BACKOFF_MS,
            "queued.max.messages.kbytes": PREFETCH_KIB,
            "fetch.max.bytes": FETCH_BYTES,
        }
        if group_settings or self.settings.options.get("group.protocol", "classic") == "classic":
            defaults |= CLASSIC_GROUP
        fixed = client.READ_COMMITTED | {
            "group.id": group,
            "enable.partition.eof": True,
            "auto.offset.reset": reset,
            "message.max.bytes": 1000,  # A producer's setting, but fetch.max.bytes must reach it.
        }
        return self._build(ck.Consumer, defaults, {**fixed, **group_settings})

    def _reader(self, group: str) -> Any:
        if self._consumer is None:
            self._consumer = self._new_consumer(group, reset="error")
        return self._consumer

    @translated
    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        self.uses.topics |= {(client.split(name)[0], "Read") for name in positions}
        self._reader(group).incremental_assign([_partition(*item) for item in positions.items()])
        self._membership = self._membership or self._consumer.consumer_group_metadata()

    def unassign(self) -> None:
        _close(self._consumer)
        self._consumer, self._reached = None, {}

    @translated
    def join(self, group: str, topic: str) -> None:
        self.uses.topics.add((topic, "Read"))
        self._member = Member(self._new_consumer(group, "latest", EAGER_GROUP), topic)

    @translated
    def assignment(self, timeout: float) -> Assignment | None:
        assert self._member
        if assignment := self._member.poll(timeout):
            self._membership = assignment.membership
        return assignment

    @translated
    def subscribe(self, group: str, topics: Collection[str]) -> None:
        self._consumer = self._new_consumer(group, reset="earliest")
        self.uses.topics |= {(topic, "Read") for topic in topics}
        self._consumer.subscribe(list(topics), on_revoke=self._on_revoke)

    def _on_revoke(self, _consumer: Any, partitions: Any) -> None:
        self._revoked = True
        for partition in partitions:
            self._reached.pop(_name(partition), None)

    @translated
    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause([_partition(name) for name in partitions])

    @translated
    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume([_partition(name) for name in partitions])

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
        for (topic, number, are_records), alike in groupby(messages, _kind):
            name, run = f"{topic}/{number}", list(alike)
            batch = batches.setdefault(name, RecordBatch(name, [], 0))
            if are_records:
                batch.records += _records(name, run)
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
        arguments = _offsets(commits), self._membership, seconds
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
        consumer = self._member.consumer if self._member else self._consumer
        _require_success(consumer.commit(offsets=_offsets(commits), asynchronous=False))

    def close(self) -> None:
        with suppress(KafkaException):
            if self._producer is not None:
                self._producer.purge(blocking=False)
        member = self._member and self._member.consumer
        for consumer in [self._consumer, member, *self._observers.values()]:
            _close(consumer)
        self._observers.clear()
        self._admin = self._consumer = self._member = self._producer = None


def _close(consumer: Any) -> None:
    with suppress(KafkaException):
        if consumer is not None:
            consumer.close()


def _report(error: KafkaError, topic: str | None = None) -> Report:
    return Report(PROTOCOL_CODES.get(error.code(), error.code()), error.str(), topic)


def _topic(description: Any) -> Topic:
    partitions = description.partitions
    return Topic(
        id=_hex(description.topic_id),
        partitions=len(partitions),
        replicas=min((len(x.replicas) for x in partitions), default=1),
        in_sync=min((len(x.isr) for x in partitions), default=1),
        rights=frozenset(right.name for right in description.authorized_operations or ()),
    )


def _kind(message: Any) -> tuple[str, int, bool]:
    return message.topic(), message.partition(), message.error() is None


def _records(partition: str, messages: list[Any]) -> Iterator[Record]:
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


def _partition(name: str, *offset_and_metadata: Any) -> ck.TopicPartition:
    return ck.TopicPartition(*client.split(name), *offset_and_metadata)


def _offsets(commits: Mapping[str, Commit]) -> list[ck.TopicPartition]:
    return [_partition(name, x.offset, x.metadata) for name, x in commits.items()]


def _read_commits(found: list[ck.TopicPartition]) -> dict[str, Commit]:
    _require_success(found)
    return {_name(p): Commit.of(p.offset, _metadata(p)) for p in found if p.offset >= 0}


def _require_success(results: list[ck.TopicPartition]) -> None:
    if failed := [result.error for result in results if result.error]:
        raise KafkaException(failed[0])


def _name(partition: ck.TopicPartition) -> str:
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
