"""What is asked of a cluster without reading or writing a record, on kafka-python."""

import json
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.protocol.consumer import OffsetSpec

from streamxml.errors import SettingsError
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka import client
from streamxml.transport.kafka import kafka_python_patches as patches
from streamxml.transport.kafka.client import Cluster, Commit, Mark, Topic
from streamxml.transport.kafka.failures import (
    Denied,
    LoginRefused,
    Report,
    Uses,
    hidden,
    repeatable,
    translated,
)
from streamxml.transport.kafka.kafka_python_values import (
    commits_of,
    name_of,
    to_offsets,
    to_partition,
    topic_of,
)
from streamxml.transport.kafka.settings import KafkaSettings

HANG_UPS = 3
FIRST_TRY_MS = 2000

# It logs every retry as an error. What matters reaches us as an exception.
_library_log = logging.getLogger("kafka")
_library_log.addHandler(logging.NullHandler())
_library_log.propagate = False


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, hook: str) -> None:
        self._hook = client.oauth_hook(hook)

    def token(self) -> str:
        self._credentials = self._hook()
        return self._credentials[0]

    def extensions(self) -> dict[str, str]:
        """The library asks for these just after the token."""
        return self._credentials[3] if len(self._credentials) > 3 else {}


class KafkaPythonAdmin:
    """That half of `client.Client`, and the settings that all of the library's clients share."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.uses = Uses()
        options = dict(settings.options)
        self._group_protocol = options.pop("group.protocol", "classic")
        self._options = dict(_option(*item) for item in options.items())
        self._timeout_ms = int(settings.timeout * 1000)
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
        """Return what the library says went wrong."""
        if not isinstance(error, errors.KafkaError | OSError):
            return []
        return [Report(patches.error_code(error), str(error))]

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
                found[topic["name"]] = topic_of(topic)
            elif error is errors.TopicAuthorizationFailedError:
                raise hidden(topic["name"], self.uses)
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
        specs = dict.fromkeys(map(to_partition, partitions), spec)
        found = self._admin.list_partition_offsets(specs, level)
        return {name_of(partition): at.offset for partition, at in found.items()}

    @repeatable
    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        self.uses.group = group
        found = self._admin.list_group_offsets({group: list(map(to_partition, partitions))})[group]
        return commits_of(found)

    @repeatable
    def try_group(self, group: str, topic: str) -> None:
        self.uses.group = group
        offer = to_offsets({f"{topic}/{client.NO_SUCH_PARTITION}": Commit(0, "")})
        [error] = self._admin.alter_group_offsets(group, offer).values()
        if error is errors.GroupAuthorizationFailedError:
            raise error

    def close(self) -> None:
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
