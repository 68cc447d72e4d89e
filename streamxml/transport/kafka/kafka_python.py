"""The default client, on kafka-python."""

import json
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.consumer import OffsetSpec
from kafka.structs import MemberState, OffsetAndMetadata, TopicPartition

from streamxml.errors import SettingsError
from streamxml.events.record import Record
from streamxml.transport.base import BrokerError, Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Commit, Mark, Message, Topic
from streamxml.transport.kafka.failures import LoginRefused, classify
from streamxml.transport.kafka.settings import KafkaSettings

T = TypeVar("T")

ADMIN_RETRY_SECONDS = 0.1
BATCH_BYTES = 1 << 18
CLOSE_MS = 1000
DELIVERY_MS = client.DELIVERY_SECONDS * 1000
HANG_UPS = 3
FIRST_TRY_MS = 2000

# It logs every retry as an error. What matters reaches us as an exception.
_library_log = logging.getLogger("kafka")
_library_log.addHandler(logging.NullHandler())
_library_log.propagate = False

patches.tolerate_bad_header_names()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.KafkaConfigurationError as error:
        raise SettingsError(str(error)) from error
    except errors.SaslAuthenticationFailedError as error:
        raise LoginRefused from error
    except errors.UnsupportedCodecError as error:
        raise BrokerError(f"kafka-python cannot read a batch: {error}") from error
    except errors.KafkaError as error:
        raise classify(getattr(error, "errno", None), str(error)) from error
    except OSError as error:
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
        self._timeout_ms = int(settings.timeout * 1000)
        self._consumer: Any = None
        self._producer: Any = None
        self._membership: Any = None
        self._sent: list[Any] = []
        self._enrol_again: Callable[[], None] = lambda: None
        self._admin = self._log_in()

    @_translated()
    def _log_in(self) -> Any:
        """The library retries a refused login until it times out, so the first try is short."""
        defaults = {"request.timeout.ms": self._timeout_ms}
        _library_log.addHandler(watch := patches.LoginWatch())
        try:
            for timeout_ms in (min(FIRST_TRY_MS, self._timeout_ms), self._timeout_ms):
                with suppress(errors.KafkaTimeoutError):
                    fixed = {"bootstrap_timeout_ms": timeout_ms}
                    return self._build(KafkaAdminClient, defaults, fixed)
                if watch.refused or (self._settings.uses_sasl and watch.hang_ups >= HANG_UPS):
                    raise LoginRefused
        finally:
            _library_log.removeHandler(watch)
        raise Interrupted(f"no answer from {self._settings.bootstrap_servers}")

    def _build(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        settings = self._settings
        config: dict[str, Any] = {
            "bootstrap_servers": settings.bootstrap_servers.split(","),
            "bootstrap_timeout_ms": self._timeout_ms,
            "metrics_enabled": False,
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
        config |= client.COMMON | defaults | self._options | fixed
        config = {name.replace(".", "_"): value for name, value in config.items()}
        return patches.construct(kind, {x: config[x] for x in config if x in kind.DEFAULT_CONFIG})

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
                raise classify(error.errno, str(error(topic["name"])))
        return found

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        with _translated(), suppress(errors.TopicAlreadyExistsError):
            spec = {"num_partitions": partitions, "configs": config}
            self._admin.create_topics({topic: spec}, wait_for_metadata=True)

    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]:
        spec = OffsetSpec.EARLIEST if mark is Mark.FIRST else OffsetSpec.LATEST
        level = "read_uncommitted" if mark is Mark.HIGH else "read_committed"
        specs = dict.fromkeys(map(_partition, partitions), spec)
        found = self._ask(self._admin.list_partition_offsets, specs, level)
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
        sizes = {"max_poll_records": client.POLL_RECORDS, "fetch_max_wait_ms": client.FETCH_WAIT_MS}
        fixed = client.READ_COMMITTED | {"group_id": group, "auto_offset_reset": reset}
        self._consumer = self._build(KafkaConsumer, client.CONSUMER | sizes, fixed)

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
        return {_name(p): at.offset for p, at in patches.positions(self._consumer).items()}

    @_translated()
    def start_producer(self, transactional_id: str | None, linger_ms: int) -> None:
        defaults = client.PRODUCER | {
            "linger_ms": linger_ms,
            "batch_size": BATCH_BYTES,
            "max_request_size": client.MAX_REQUEST_BYTES,
            "request_timeout_ms": DELIVERY_MS // 2,
            "max_block_ms": DELIVERY_MS,
        }
        fixed = {"transactional_id": transactional_id}
        self._producer = self._build(KafkaProducer, defaults, fixed)
        if transactional_id:
            self._enrol_again = patches.enrol_partitions_once(self._producer)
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
            self._producer.flush(client.DELIVERY_SECONDS)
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
        self._consumer.commit(_commits(offsets, owner), timeout_ms=DELIVERY_MS)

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
