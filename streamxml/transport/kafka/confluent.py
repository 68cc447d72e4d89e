"""The faster client, on confluent-kafka."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from streamxml.errors import SettingsError
from streamxml.events.record import Headers, Record
from streamxml.transport.base import BrokerError, Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import DELIVERY_SECONDS, Commit, Mark, Message, Topic
from streamxml.transport.kafka.failures import LoginRefused, classify
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)
log.setLevel(logging.CRITICAL)  # librdkafka's own lines; what matters reaches us as an exception

OFFSETS_SECONDS = 10
CALLBACK_SECONDS = 0.05
PREFETCH_KIB = 4096
PREFETCH_BACKOFF_MS = 25


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() == KafkaError._UNSUPPORTED_FEATURE:
            raise BrokerError(f"the brokers are too old: {error.str()}") from exception
        raise classify(error.code(), error.str()) from exception
    except SystemError as error:
        # The library loses a fatal error, such as being fenced, if another callback follows it.
        raise Interrupted("the producer has failed") from error


def _has_code(exception: BaseException | None, code: int) -> bool:
    return isinstance(exception, KafkaException) and exception.args[0].code() == code


def _abandoning(call: Callable[[], object], seconds: float) -> None:
    """Make a call in a thread of its own, and give up on it after `seconds`."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="kafka call", daemon=True).start()
    try:
        outcome.result(seconds)
    except TimeoutError:
        raise Interrupted(f"the broker took over {seconds} s to accept the offsets") from None


class ConfluentClient:
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._consumer: Any = None
        self._producer: Any = None
        self._membership: Any = None
        self._login_refused = False
        self._revoked = False
        self._failures: list[KafkaError] = []
        self._observers: dict[str, Any] = {}
        self._reached: dict[str, int] = {}
        self._admin = self._build(AdminClient, {})
        self._await(self._admin.describe_cluster(request_timeout=settings.timeout))

    def _build(self, kind: Any, defaults: dict[str, Any], fixed: Mapping[str, Any] = {}) -> Any:
        settings = self._settings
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

    @_translated()
    def _await(self, future: Future[Any]) -> Any:
        self._settle(future)
        return future.result()

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        names = ck.TopicCollection(list(topics))
        futures = self._admin.describe_topics(names, request_timeout=self._settings.timeout)
        found = {}
        for name, future in futures.items():
            if not _has_code(self._settle(future), KafkaError.UNKNOWN_TOPIC_OR_PART):
                topic = self._await(future)
                found[name] = Topic(_hex(topic.topic_id), len(topic.partitions))
        return found

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        new = NewTopic(topic, partitions, -1, config=dict(config))
        future = self._admin.create_topics([new], request_timeout=self._settings.timeout)[topic]
        if not _has_code(self._settle(future), KafkaError.TOPIC_ALREADY_EXISTS):
            self._await(future)

    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]:
        spec = OffsetSpec.earliest() if mark is Mark.FIRST else OffsetSpec.latest()
        levels = ck.IsolationLevel
        futures = self._admin.list_offsets(
            dict.fromkeys(map(_partition, partitions), spec),
            isolation_level=levels.READ_UNCOMMITTED if mark is Mark.HIGH else levels.READ_COMMITTED,
            request_timeout=self._settings.timeout,
        )
        return {_name(p): self._await(future).offset for p, future in futures.items()}

    @_translated()
    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        # The admin client's call for this can crash the process when the coordinator moves.
        if group not in self._observers:
            fixed = {"group.id": group, "isolation.level": "read_uncommitted"}
            self._observers[group] = self._build(ck.Consumer, {"enable.auto.commit": False}, fixed)
        observer = self._observers[group]
        observer.poll(0)
        found = observer.committed(list(map(_partition, partitions)), self._settings.timeout)
        _require_success(found)
        return {_name(p): Commit(p.offset, _owner(p)) for p in found if p.offset >= 0}

    def _start_consumer(self, group: str, reset: str) -> None:
        defaults = client.CONSUMER | {
            "fetch.wait.max.ms": client.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": PREFETCH_BACKOFF_MS,
            "queued.max.messages.kbytes": PREFETCH_KIB,
        }
        fixed = client.READ_COMMITTED | {
            "group.id": group,
            "enable.partition.eof": True,
            "auto.offset.reset": reset,
            "partition.assignment.strategy": "range",
        }
        self._consumer = self._build(ck.Consumer, defaults, fixed)

    @_translated()
    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        if self._consumer is None:
            self._start_consumer(group, reset="error")
        self._consumer.incremental_assign([_partition(*item) for item in positions.items()])
        self._membership = self._consumer.consumer_group_metadata()

    @_translated()
    def subscribe(self, group: str, topics: Collection[str]) -> None:
        self._start_consumer(group, reset="earliest")
        self._consumer.subscribe(list(topics), on_revoke=self._on_revoke)

    def _on_revoke(self, _consumer: Any, _partitions: Any) -> None:
        self._revoked = True
        self._reached.clear()

    @_translated()
    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause([_partition(name) for name in partitions])

    @_translated()
    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume([_partition(name) for name in partitions])

    @_translated()
    def poll(self, timeout: float) -> list[RecordBatch]:
        if self._producer is not None:
            self._producer.poll(0)  # An idle producer must still renew its token.
        # `consume` alone would wait for a full batch.
        first = self._consumer.poll(timeout)
        if first is None:
            return []
        # The group generation under which records were read fences their commit.
        self._membership, self._revoked = self._consumer.consumer_group_metadata(), False
        messages = [first, *self._consumer.consume(client.POLL_RECORDS - 1, 0)]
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

    @_translated()
    def start_producer(self, transactional_id: str | None, linger_ms: int) -> None:
        defaults = client.PRODUCER | {
            "linger.ms": linger_ms,
            "message.max.bytes": client.MAX_REQUEST_BYTES,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
        }
        fixed = {
            "transactional.id": transactional_id,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._failures.append(error),
        }
        self._producer = self._build(ck.Producer, defaults, fixed)
        self._producer.poll(0)
        if transactional_id:
            self._producer.init_transactions(DELIVERY_SECONDS)

    @_translated()
    def begin(self) -> None:
        self._producer.begin_transaction()

    @_translated()
    def send(self, topic: str, partition: int | None, messages: Iterable[Message]) -> None:
        produce = self._producer.produce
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

    @_translated()
    def flush(self) -> None:
        unsent = self._producer.flush(DELIVERY_SECONDS)
        if self._failures:
            raise KafkaException(self._failures[0])
        if unsent:
            raise Interrupted(f"{unsent} records were not acknowledged in time")

    @_translated()
    def send_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        commits = _commits(offsets, owner)
        # If the broker restarts during this call, librdkafka ignores the timeout and never returns.
        # Leaving it behind is safe, since the next producer fences this one.
        call = self._producer.send_offsets_to_transaction
        _abandoning(partial(call, commits, self._membership, OFFSETS_SECONDS), OFFSETS_SECONDS)

    @_translated()
    def commit_transaction(self) -> None:
        self._producer.commit_transaction(DELIVERY_SECONDS)

    @_translated()
    def commit_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        _require_success(
            self._consumer.commit(offsets=_commits(offsets, owner), asynchronous=False)
        )

    def close(self) -> None:
        with suppress(KafkaException):
            if self._producer is not None:
                self._producer.purge(blocking=False)
        for consumer in [self._consumer, *self._observers.values()]:
            with suppress(KafkaException):
                if consumer is not None:
                    consumer.close()
        self._observers.clear()
        self._admin = self._consumer = self._producer = None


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


def _partition(name: str, *offset_and_owner: Any) -> ck.TopicPartition:
    return ck.TopicPartition(*client.split(name), *offset_and_owner)


def _commits(offsets: Mapping[str, int], owner: str) -> list[ck.TopicPartition]:
    return [_partition(name, offset, owner) for name, offset in offsets.items()]


def _require_success(results: list[ck.TopicPartition]) -> None:
    if failed := [result.error for result in results if result.error]:
        raise KafkaException(failed[0])


def _name(partition: ck.TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def _owner(partition: ck.TopicPartition) -> str:
    try:
        return partition.metadata or ""
    except UnicodeDecodeError:  # The library misreads the end of what other clients wrote.
        return ""


def _hex(uuid: Any) -> str:
    """Spell a topic's id as the other client does, so that a state can move between them."""
    halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
    return b"".join(half.to_bytes(8, signed=True) for half in halves).hex() if any(halves) else ""
