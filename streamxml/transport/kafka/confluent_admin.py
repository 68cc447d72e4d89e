"""What is asked of a cluster without reading or writing a record, on confluent-kafka."""

import logging
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamxml.errors import SettingsError
from streamxml.transport.kafka import client
from streamxml.transport.kafka.client import Cluster, Commit, Mark, Topic
from streamxml.transport.kafka.confluent_values import (
    commits_of,
    name_of,
    require_success,
    to_offsets,
    to_partition,
    topic_of,
)
from streamxml.transport.kafka.failures import (
    Code,
    Denied,
    LoginRefused,
    Report,
    Uses,
    hidden,
    repeatable,
)
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)
log.setLevel(logging.CRITICAL)  # librdkafka's own lines; what matters reaches us as an exception

CALLBACK_SECONDS = 0.05
FIRST_TRY_SECONDS = 1
ATTEMPT_SECONDS = 3
PROTOCOL_CODES = {
    KafkaError._UNSUPPORTED_FEATURE: Code.UNSUPPORTED_VERSION,
    KafkaError._BAD_COMPRESSION: Code.CORRUPT_MESSAGE,
    KafkaError._BAD_MSG: Code.CORRUPT_MESSAGE,
    KafkaError._INVALID_DIFFERENT_RECORD: Code.INVALID_RECORD,
}
"""The library's own errors that no retry mends, as their like in the protocol."""


def _has_code(exception: BaseException | None, code: int) -> bool:
    return isinstance(exception, KafkaException) and exception.args[0].code() == code


class ConfluentAdmin:
    """That half of `client.Client`, and the settings that all of the library's clients share."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.uses = Uses()
        self._login_refused = False
        self._observers: dict[str, Any] = {}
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

    def reports(self, error: Exception) -> list[Report]:
        """Return what the library says went wrong."""
        return [report_of(error.args[0])] if isinstance(error, KafkaException) else []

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
                raise hidden(name, self.uses)
            if not _has_code(failure, KafkaError.UNKNOWN_TOPIC_OR_PART):
                found[name] = topic_of(future.result())
        return found

    @repeatable
    def config(self, topic: str) -> dict[str, str]:
        return self._config("topic", topic)

    def _config(self, kind: str, name: str) -> dict[str, str]:
        resources = [ConfigResource(kind, name)]
        futures = self._admin.describe_configs(resources, request_timeout=self._attempt_seconds)
        [future] = futures.values()
        failure = self._settle(future)
        if isinstance(failure, KafkaException) and (report_of(failure.args[0]).code or 0) > 0:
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
            dict.fromkeys(map(to_partition, partitions), spec),
            isolation_level=levels.READ_UNCOMMITTED if mark is Mark.HIGH else levels.READ_COMMITTED,
            request_timeout=self._attempt_seconds,
        )
        return {name_of(p): self._await(future).offset for p, future in futures.items()}

    def _observer(self, group: str) -> Any:
        """The admin client's calls for offsets can crash the process when the coordinator moves."""
        self.uses.group = group
        if group not in self._observers:
            fixed = {"group.id": group, "isolation.level": "read_uncommitted"}
            fixed["message.max.bytes"] = "1000"  # It may not exceed the user's fetch.max.bytes.
            self._observers[group] = self._build(ck.Consumer, {}, client.READ_COMMITTED | fixed)
        observer = self._observers[group]
        # A poll is the only place where it says that it may not look for the coordinator.
        if (message := observer.poll(0)) is not None:
            raise KafkaException(message.error())
        return observer

    @repeatable
    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        wanted = list(map(to_partition, partitions))
        # Without the right to the group this waits in silence, so the first try is short.
        seconds = self.settings.timeout if group in self._observers else FIRST_TRY_SECONDS
        return commits_of(self._observer(group).committed(wanted, seconds))

    @repeatable
    def try_group(self, group: str, topic: str) -> None:
        offer = to_offsets({f"{topic}/{client.NO_SUCH_PARTITION}": Commit(0, "")})
        try:
            require_success(self._observer(group).commit(offsets=offer, asynchronous=False))
        except KafkaException as error:
            if _has_code(error, Code.GROUP_AUTHORIZATION_FAILED):
                raise

    def close(self) -> None:
        for observer in self._observers.values():
            close_consumer(observer)
        self._observers.clear()
        self._admin = None


def close_consumer(consumer: Any) -> None:
    with suppress(KafkaException):
        if consumer is not None:
            consumer.close()


def report_of(error: KafkaError, topic: str | None = None) -> Report:
    return Report(PROTOCOL_CODES.get(error.code(), error.code()), error.str(), topic)
