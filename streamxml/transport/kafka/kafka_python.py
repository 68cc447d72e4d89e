"""The default client, on kafka-python."""

import json
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Self, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.connection import KafkaConnection
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.consumer import IsolationLevel, OffsetSpec
from kafka.structs import MemberState, OffsetAndMetadata, TopicPartition

from streamxml.errors import SettingsError
from streamxml.events.record import Record
from streamxml.transport.base import BrokerError, Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Commit, Message, Topic
from streamxml.transport.kafka.settings import KafkaSettings

T = TypeVar("T")

ADMIN_RETRY_SECONDS = 0.1
BATCH_BYTES = 1 << 18
CLOSE_MS = 1000
HANG_UPS = 3
FIRST_TRY_MS = 2000
FATAL = (
    errors.AuthorizationError,
    errors.UnsupportedSaslMechanismError,
    errors.IncompatibleBrokerVersion,
    errors.UnsupportedVersionError,
    errors.UnsupportedCodecError,
    errors.InvalidTopicError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.PolicyViolationError,
    errors.MessageSizeTooLargeError,
)

# It logs every retry as an error. What matters reaches us as an exception.
_library_log = logging.getLogger("kafka")
_library_log.addHandler(logging.NullHandler())
_library_log.propagate = False

patches.tolerate_bad_header_names()


class _LoginWatch(logging.Handler):
    """A broker hangs up as it refuses a login. When the library reads both at once, it loses the
    refusal, and all that shows is a broker that greets it and hangs up, again and again."""

    refused = False
    hang_ups = 0

    def emit(self, record: logging.LogRecord) -> None:
        reasons = record.args or ()
        self.refused |= any(isinstance(x, errors.SaslAuthenticationFailedError) for x in reasons)
        greeted = any(isinstance(x, KafkaConnection) and x.broker_version for x in reasons)
        self.hang_ups += greeted and "socket disconnected" in record.getMessage()

    def __enter__(self) -> Self:
        _library_log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        _library_log.removeHandler(self)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.KafkaConfigurationError as error:
        raise SettingsError(str(error)) from error
    except errors.SaslAuthenticationFailedError as error:
        raise client.LoginRefused from error
    except FATAL as error:
        raise BrokerError(f"Kafka refused a request: {error}") from error
    except (errors.KafkaError, OSError) as error:
        raise Interrupted(str(error)) from error


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, hook: str) -> None:
        self._hook = client.oauth_hook(hook)

    def token(self) -> str:
        return self._hook()[0]


class KafkaPythonClient:
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._options = dict(_option(*item) for item in settings.options.items())
        self._consumer: Any = None
        self._producer: Any = None
        self._membership: Any = None
        self._sent: list[Any] = []
        self._admin = self._log_in()

    @_translated()
    def _log_in(self) -> Any:
        """The library retries a refused login until it times out, and tells only its log."""
        defaults = {"request_timeout_ms": self._timeout_ms}
        first_try_ms = min(FIRST_TRY_MS, self._timeout_ms)
        with _LoginWatch() as watch:
            for timeout_ms in (first_try_ms, self._timeout_ms):
                with suppress(errors.KafkaTimeoutError):
                    return self._build(KafkaAdminClient, defaults, bootstrap_timeout_ms=timeout_ms)
                if watch.refused or (
                    "SASL" in self._settings.security_protocol and watch.hang_ups >= HANG_UPS
                ):
                    raise client.LoginRefused
        raise Interrupted(f"no answer from {self._settings.bootstrap_servers}")

    @property
    def _timeout_ms(self) -> int:
        return int(self._settings.timeout * 1000)

    def _build(self, kind: Any, defaults: dict[str, Any], **fixed: Any) -> Any:
        settings = self._settings
        config = {
            "bootstrap_servers": settings.bootstrap_servers.split(","),
            "bootstrap_timeout_ms": self._timeout_ms,
            "client_id": "streamxml",
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
            "reconnect_backoff_max_ms": client.RECONNECT_BACKOFF_MAX_MS,
            "security_protocol": settings.security_protocol,
            "ssl_cafile": settings.ssl_ca,
            "ssl_certfile": settings.ssl_cert,
            "ssl_keyfile": settings.ssl_key,
            "ssl_password": settings.ssl_key_password,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password,
            "sasl_oauth_token_provider": settings.oauth_hook
            and _TokenProvider(settings.oauth_hook),
        }
        config |= defaults | self._options | fixed
        with ExitStack() as on_failure:
            # A constructor that fails would leave its network thread running.
            config["kafka_client"] = lambda **x: on_failure.enter_context(
                closing(KafkaNetClient(**x))
            )
            built = kind(**{key: config[key] for key in config if key in kind.DEFAULT_CONFIG})
            on_failure.pop_all()
        return built

    def _ask(self, request: Callable[..., T], *args: Any) -> T:
        """Make an admin request, which the library does not retry by itself."""
        deadline = time.monotonic() + self._settings.timeout
        with _translated():
            while True:
                try:
                    return request(*args)
                except errors.RetriableError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(ADMIN_RETRY_SECONDS)

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        found = {}
        for topic in self._ask(self._admin.describe_topics, list(topics)):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                identity = str(topic.get("topic_id") or "").replace("-", "")
                found[topic["name"]] = Topic(identity, len(topic["partitions"]))
            elif error is not errors.UnknownTopicOrPartitionError:
                with _translated():
                    raise error(topic["name"])
        return found

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        with _translated(), suppress(errors.TopicAlreadyExistsError):
            spec = {"num_partitions": partitions, "configs": config}
            self._admin.create_topics({topic: spec}, wait_for_metadata=True)

    def beginnings(self, partitions: Collection[str]) -> dict[str, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST)

    def ends(self, partitions: Collection[str]) -> dict[str, int]:
        return self._offsets(partitions, OffsetSpec.LATEST)

    def _offsets(self, partitions: Collection[str], spec: Any) -> dict[str, int]:
        specs = dict.fromkeys(map(_partition, partitions), spec)
        found = self._ask(self._admin.list_partition_offsets, specs, IsolationLevel.READ_COMMITTED)
        return {_name(partition): at.offset for partition, at in found.items()}

    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        specs = {group: [_partition(name) for name in partitions]}
        found = self._ask(self._admin.list_group_offsets, specs)[group]
        return {
            _name(partition): Commit(at.offset, at.metadata or "")
            for partition, at in found.items()
            if at.offset >= 0
        }

    def _start_consumer(self, group: str, reset: str) -> None:
        self._consumer = self._build(
            KafkaConsumer,
            {
                "max_poll_records": client.POLL_RECORDS,
                "fetch_max_wait_ms": client.FETCH_WAIT_MS,
                "session_timeout_ms": client.SESSION_TIMEOUT_MS,
                "heartbeat_interval_ms": client.HEARTBEAT_MS,
            },
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset=reset,
            isolation_level="read_committed",
        )

    @_translated()
    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        if self._consumer is None:
            self._start_consumer(group, reset="none")
        self._membership = group
        positions = self.positions() | dict(positions)
        self._consumer.assign([_partition(name) for name in positions])
        for name, offset in positions.items():
            self._consumer.seek(_partition(name), offset)

    @_translated()
    def subscribe(self, group: str, topics: Collection[str]) -> None:
        self._start_consumer(group, reset="earliest")
        self._consumer.subscribe(list(topics))

    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause(*map(_partition, partitions))

    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume(*map(_partition, partitions))

    @_translated()
    def poll(self, timeout: float) -> list[RecordBatch]:
        batches = []
        for partition, messages in self._consumer.poll(timeout * 1000).items():
            name = _name(partition)
            records = [
                Record(m.offset, f"{name}/{m.offset}", m.value, m.key, _seconds(m), m.headers)
                for m in messages
            ]
            batches.append(RecordBatch(name, records, records[-1].offset + 1))
        if batches and not self._holds_partitions():
            raise Interrupted("the consumer group has moved on")
        return batches

    def _holds_partitions(self) -> bool:
        """Note the group generation under which records were read: it fences their commit."""
        if isinstance(self._membership, str):
            return True
        self._membership = member = self._consumer.group_metadata()
        return member.generation_id > 0 and member.state == MemberState.STABLE

    @_translated()
    def positions(self) -> dict[str, int]:
        if not self._holds_partitions():
            return {}
        found = {_name(p): self._consumer.position(p, 0) for p in self._consumer.assignment()}
        return {name: offset for name, offset in found.items() if offset is not None}

    @_translated()
    def start_producer(self, transactional_id: str | None, linger_ms: int) -> None:
        self._producer = self._build(
            KafkaProducer,
            {
                "linger_ms": linger_ms,
                "batch_size": BATCH_BYTES,
                "max_request_size": client.MAX_REQUEST_BYTES,
                "retry_backoff_ms": client.RETRY_BACKOFF_MS,
                "request_timeout_ms": client.DELIVERY_TIMEOUT_MS // 2,
                "delivery_timeout_ms": client.DELIVERY_TIMEOUT_MS,
                "transaction_timeout_ms": client.DELIVERY_TIMEOUT_MS,
                "max_block_ms": client.DELIVERY_TIMEOUT_MS,
            },
            transactional_id=transactional_id,
        )
        self._enrol_again = patches.enrol_partitions_once(self._producer)
        if transactional_id:
            self._producer.init_transactions()

    @_translated()
    def begin(self) -> None:
        self._producer.begin_transaction()

    @_translated()
    def send(self, topic: str, partition: int | None, messages: Iterable[Message]) -> None:
        self._enrol_again()
        send = self._producer.send
        for key, value, headers in messages:
            # This client cannot send a null header value, so it becomes an empty one.
            headers = [(name, data or b"") for name, data in headers] if headers else None
            self._sent.append(send(topic, value, key, headers, partition))

    @_translated()
    def flush(self) -> None:
        sent, self._sent = self._sent, []
        # It raises this when it splits a batch that was too large. The futures know the outcome.
        with suppress(errors.UnknownError):
            self._producer.flush(client.DELIVERY_TIMEOUT_MS / 1000)
        for future in sent:
            if not future.succeeded():
                future.get(self._settings.timeout)

    @_translated()
    def send_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        self._producer.send_offsets_to_transaction(_commits(offsets, owner), self._membership)

    @_translated()
    def commit_transaction(self) -> None:
        self._producer.commit_transaction()

    @_translated()
    def commit_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        self._consumer.commit(_commits(offsets, owner), timeout_ms=client.DELIVERY_TIMEOUT_MS)

    def close(self) -> None:
        with suppress(Exception):
            if self._producer:
                with suppress(errors.KafkaTimeoutError):
                    self._producer.flush(0)
                self._producer.close(CLOSE_MS / 1000)
        with suppress(Exception):
            if self._consumer:
                self._consumer.close(autocommit=False, timeout_ms=CLOSE_MS)
        with suppress(Exception):
            self._admin.close()


def _option(name: str, text: str) -> tuple[str, Any]:
    """Return a pass-through setting, as a number or a flag if its default is one."""
    name = name.replace(".", "_")
    defaults = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
    if name not in defaults:
        raise SettingsError(f"kafka-python has no setting {name}")
    if text == "all" or not (isinstance(defaults[name], int | float) or name.endswith("_bytes")):
        return name, text
    try:
        return name, json.loads(text.lower())
    except ValueError:
        raise SettingsError(f"kafka-python's {name} is a number or a flag, not {text!r}") from None


def _partition(name: str) -> TopicPartition:
    return TopicPartition(*client.split(name))


def _name(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def _seconds(message: Any) -> float | None:
    return message.timestamp / 1000 if message.timestamp >= 0 else None


def _commits(offsets: Mapping[str, int], owner: str) -> dict[TopicPartition, OffsetAndMetadata]:
    return {_partition(name): OffsetAndMetadata(at, owner, -1) for name, at in offsets.items()}
