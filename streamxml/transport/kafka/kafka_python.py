"""The default client, on kafka-python."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.consumer import OffsetSpec
from kafka.structs import MemberState, OffsetAndMetadata, TopicPartition

from streamxml.errors import SettingsError
from streamxml.events.record import Record
from streamxml.transport.base import BrokerError, Interrupted, RecordBatch
from streamxml.transport.kafka import client
from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Assignment, Cluster, Commit, Mark, Message, Topic
from streamxml.transport.kafka.failures import (
    Denied,
    LoginRefused,
    Report,
    Uses,
    repeatable,
    translated,
    within,
)
from streamxml.transport.kafka.kafka_python_member import ASSIGNORS, Member
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

BATCH_BYTES = 1 << 18
CLOSE_MS = 1000
FETCH_BYTES = 1 << 23
HANG_UPS = 3
FIRST_TRY_MS = 2000

# It logs every retry as an error. What matters reaches us as an exception.
_library_log = logging.getLogger("kafka")
_library_log.addHandler(logging.NullHandler())
_library_log.propagate = False

patches.tolerate_bad_header_names()
patches.reuse_fetch_entries()


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, hook: str) -> None:
        self._hook = client.oauth_hook(hook)

    def token(self) -> str:
        self._credentials = self._hook()
        return self._credentials[0]

    def extensions(self) -> dict[str, str]:
        """The library asks for these just after the token."""
        return self._credentials[3] if len(self._credentials) > 3 else {}


class KafkaPythonClient:
    """Implements `client.Client`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.uses = Uses()
        options = dict(settings.options)
        self._group_protocol = options.pop("group.protocol", "classic")
        self._options = dict(_option(*item) for item in options.items())
        self._timeout_ms = int(settings.timeout * 1000)
        self._consumer: Any = None
        self._chunk = 1
        self._producer: Any = None
        self._member: Member | None = None
        self._is_subscribed = False
        self._membership: Any = None
        self._sent: dict[str, list[Any]] = defaultdict(list)
        """By topic, the futures of the records since the last flush."""
        self._enrol_again: Callable[[], None] = lambda: None
        self._admin = self._log_in()

    @translated
    def _log_in(self) -> Any:
        """The library retries a refused login until it times out, so the first try is short."""
        defaults = {"request.timeout.ms": self._timeout_ms}
        _library_log.addHandler(watch := patches.LoginWatch())
        try:
            for timeout_ms in (min(FIRST_TRY_MS, self._timeout_ms), self._timeout_ms):
                with suppress(errors.KafkaTimeoutError):
                    fixed = {"bootstrap_timeout_ms": timeout_ms}
                    return self._build(KafkaAdminClient, defaults, fixed)
                if watch.refused or (self.settings.uses_sasl and watch.hang_ups >= HANG_UPS):
                    raise LoginRefused
        finally:
            _library_log.removeHandler(watch)
        raise Interrupted(f"no answer from {self.settings.bootstrap_servers}")

    def _build(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        settings = self.settings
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
        known = {name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG}
        try:
            return patches.construct(kind, known)
        except (errors.KafkaConfigurationError, ValueError) as error:
            raise SettingsError(f"kafka-python: {error}") from error

    def reports(self, error: Exception) -> list[Report]:
        """Return what the library says went wrong, beginning with the records that failed."""
        if not isinstance(error, errors.KafkaError | OSError):
            return []
        failures = [
            (future.exception, topic)
            for topic, futures in self._sent.items()
            for future in futures
            if future.failed()
        ]
        return [Report(patches.error_code(x), str(x), at) for x, at in [*failures, (error, None)]]

    def refresh(self) -> None:
        """The admin client never looks for a coordinator or a controller that has moved."""
        self._admin.close()
        self._admin = self._log_in()

    @repeatable
    def cluster(self) -> Cluster:
        brokers = [x for x in self._admin.describe_cluster()["brokers"] if not x.get("is_fenced")]
        first = str(brokers[0]["broker_id"])
        return Cluster(len(brokers), self._config(ConfigResourceType.BROKER, first))

    @repeatable
    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        found = {}
        for topic in self._admin.describe_topics(list(topics)):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                found[topic["name"]] = _topic(topic)
            elif error is errors.TopicAuthorizationFailedError:
                raise Denied("Describe", f"the topic {topic['name']}")
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(topic["name"])
        return found

    @repeatable
    def config(self, topic: str) -> dict[str, str]:
        return self._config(ConfigResourceType.TOPIC, topic)

    def _config(self, kind: ConfigResourceType, name: str) -> dict[str, str]:
        """The library answers a refusal with no settings."""
        try:
            found = self._admin.describe_configs([ConfigResource(kind, name)], config_filter="all")
        except errors.UnsupportedVersionError:
            return {}
        entries = found[kind.name.lower()][name].items()
        return {key: entry["value"] for key, entry in entries if entry["value"] is not None}

    @repeatable
    def create(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool
    ) -> None:
        spec = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
        answer = self._admin.create_topics({topic: spec}, validate_only=dry_run, raise_errors=False)
        [result] = answer["topics"]
        error = errors.for_code(result["error_code"])
        if error is errors.TopicAuthorizationFailedError:
            raise Denied("Create", f"the topic {topic}")
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise error(result["error_message"])

    @repeatable
    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]:
        spec = OffsetSpec.EARLIEST if mark is Mark.FIRST else OffsetSpec.LATEST
        level = "read_uncommitted" if mark is Mark.HIGH else "read_committed"
        specs = dict.fromkeys(map(_partition, partitions), spec)
        found = self._admin.list_partition_offsets(specs, level)
        return {_name(partition): at.offset for partition, at in found.items()}

    @repeatable
    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        self.uses.group = group
        found = self._admin.list_group_offsets({group: list(map(_partition, partitions))})[group]
        return _read_commits(found)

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
            return _read_commits({x: ask(x) for x in map(_partition, partitions)})
        except errors.KafkaTimeoutError:
            return None

    @repeatable
    def try_group(self, group: str, topic: str) -> None:
        self.uses.group = group
        offer = _offsets({f"{topic}/{client.NO_SUCH_PARTITION}": Commit(0, "")})
        [error] = self._admin.alter_group_offsets(group, offer).values()
        if error is errors.GroupAuthorizationFailedError:
            raise error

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
        self._membership = self._membership or group
        self.uses.topics |= {(client.split(name)[0], "Read") for name in positions}
        positions = self.positions() | dict(positions)
        consumer.assign([_partition(name) for name in positions])
        for name, offset in positions.items():
            consumer.seek(_partition(name), offset)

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
        if assignment := self._member.poll(timeout):
            self._membership = assignment.membership
        return assignment

    @translated
    def subscribe(self, group: str, topics: Collection[str]) -> None:
        self._consumer = self._new_consumer(group, reset="earliest")
        self.uses.topics |= {(topic, "Read") for topic in topics}
        if self._group_protocol != "classic":
            log.warning("kafka-python joins with the classic protocol, which any group accepts")
        self._is_subscribed = True
        self._consumer.subscribe(list(topics))

    def pause(self, partitions: Collection[str]) -> None:
        self._consumer.pause(*map(_partition, partitions))

    def resume(self, partitions: Collection[str]) -> None:
        self._consumer.resume(*map(_partition, partitions))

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
        return {_name(p): _records(_name(p), messages) for p, messages in found.items()}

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
        return {_name(p): at.offset for p, at in patches.positions(self._consumer).items()}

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
        within(self.settings.delivery_seconds, step, _offsets(commits), self._membership)

    @translated
    def commit_transaction(self) -> None:
        within(self.settings.delivery_seconds, self._producer.commit_transaction)

    @translated
    def commit_offsets(self, commits: Mapping[str, Commit]) -> None:
        consumer = self._member.consumer if self._member else self._consumer
        consumer.commit(_offsets(commits), self.settings.delivery_seconds * 1000)

    def close(self) -> None:
        with suppress(Exception):
            if self._producer:
                with suppress(errors.KafkaTimeoutError):
                    self._producer.flush(0)
                self._producer.close(CLOSE_MS / 1000)
        _close(self._consumer)
        _close(self._member and self._member.consumer)
        with suppress(Exception):
            self._admin.close()


def _close(consumer: Any) -> None:
    with suppress(Exception):
        if consumer:
            consumer.close(autocommit=False, timeout_ms=CLOSE_MS)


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


def _topic(metadata: dict[str, Any]) -> Topic:
    identity = str(metadata.get("topic_id") or "").replace("-", "")
    partitions = metadata["partitions"]
    return Topic(
        id=identity if identity.strip("0") else "",
        partitions=len(partitions),
        replicas=min((len(x["replica_nodes"]) for x in partitions), default=1),
        in_sync=min((len(x["isr_nodes"]) for x in partitions), default=1),
        rights=frozenset(metadata.get("authorized_operations") or ()),
    )


def _records(partition: str, messages: list[Any]) -> list[Record]:
    return [
        Record(m.offset, f"{partition}/{m.offset}", m.value, m.key, _seconds(m), m.headers)
        for m in messages
    ]


def _seconds(message: Any) -> float | None:
    return message.timestamp / 1000 if message.timestamp >= 0 else None


def _offsets(commits: Mapping[str, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {_partition(x): OffsetAndMetadata(c.offset, c.metadata, -1) for x, c in commits.items()}


def _read_commits(found: Mapping[TopicPartition, OffsetAndMetadata | None]) -> dict[str, Commit]:
    return {
        _name(partition): Commit.of(at.offset, at.metadata or "")
        for partition, at in found.items()
        if at and at.offset >= 0
    }
