"""Connect to a cluster, and say plainly why not: the clients only ever report a timeout."""

import logging
import socket
import ssl
import time
from collections.abc import Collection, Mapping

from streamxml.errors import SettingsError
from streamxml.transport.base import BrokerError, Interrupted, Unreachable
from streamxml.transport.kafka.client import Client, Topic
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)

DEFAULT_PORT = 9092
RETRY_SECONDS = 0.25
CREATION_POLLS = 40
KEEP_FOR_EVER = {"retention.ms": "-1"}


def connect(settings: KafkaSettings) -> Client:
    # Pass-through options can set a proxy or TLS details that the probe knows nothing of.
    if not settings.options:
        _await_broker(settings)
    try:
        return _client_class(settings.client)(settings)
    except Interrupted as error:
        raise Unreachable(
            _probe(settings)
            or f"{settings.bootstrap_servers} accepts connections but does not answer over "
            f"{settings.security_protocol}: check --security-protocol and any client certificate"
        ) from error


def replication_factor(client: Client, inputs: Collection[Topic]) -> int | None:
    """Return the factor that topics should have beside these inputs, if anything says."""
    return client.settings.replication_factor or max((x.replicas for x in inputs), default=None)


def create_topic(
    client: Client,
    name: str,
    partitions: int,
    config: Mapping[str, str],
    inputs: Collection[Topic],
    dry_run: bool = False,
) -> None:
    try:
        client.create(name, partitions, replication_factor(client, inputs) or -1, config, dry_run)
    except Interrupted:
        raise
    except BrokerError as error:
        raise BrokerError(f"the topic {name} is missing and cannot be created: {error}") from error


def ensure_topic(
    client: Client,
    name: str,
    partitions: int,
    config: Mapping[str, str] = {},
    inputs: Collection[Topic] = (),
) -> Topic:
    """Return a topic. If it does not exist, create it as well replicated as the `inputs`."""
    if found := client.describe([name]):
        return found[name]
    create_topic(client, name, partitions, config, inputs)
    log.info("created the topic %s", name)
    return await_topics(client, [name])[name]


def await_topics(client: Client, names: Collection[str]) -> dict[str, Topic]:
    """Describe topics that should exist. Each broker hears of a new one in its own time."""
    for _ in range(CREATION_POLLS):
        found = client.describe(names)
        if not (missing := [name for name in names if name not in found]):
            return found
        time.sleep(RETRY_SECONDS)
    raise Interrupted(f"the topic {', '.join(missing)} is not there")


def _client_class(name: str) -> type:
    if name == "kafka-python":
        from streamxml.transport.kafka.kafka_python import KafkaPythonClient

        return KafkaPythonClient
    try:
        from streamxml.transport.kafka.confluent import ConfluentClient
    except ModuleNotFoundError as error:
        raise SettingsError("--client confluent needs streamxml's `confluent` extra") from error
    return ConfluentClient


def _await_broker(settings: KafkaSettings) -> None:
    deadline = time.monotonic() + settings.timeout
    if problem := _probe(settings):
        log.warning("%s; trying for %g s", problem, settings.timeout)
    while problem:
        if time.monotonic() > deadline:
            raise Unreachable(problem)
        time.sleep(RETRY_SECONDS)
        problem = _probe(settings)


def _probe(settings: KafkaSettings) -> str | None:
    """Return why no bootstrap server can be reached, or None if one can."""
    context = _tls_context(settings) if settings.uses_tls else None
    for server in settings.bootstrap_servers.split(","):
        host, port = _address(server.strip())
        try:
            with socket.create_connection((host, port), settings.timeout) as connection:
                if context:
                    context.wrap_socket(connection, server_hostname=host).close()
            return None
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"the certificate of {server} is not trusted ({error.verify_message}): "
                "check --ssl-ca and the host name"
            ) from error
        except ssl.SSLError as error:
            problem = (
                f"the TLS handshake with {server} failed ({error.reason}): "
                "check --security-protocol and any client certificate"
            )
        except OSError as error:
            problem = (
                f"no broker answers at {settings.bootstrap_servers} ({error.strerror or error}): "
                "check --bootstrap-servers"
            )
    return problem


def _address(server: str) -> tuple[str, int]:
    host, colon, port = server.rpartition(":")
    if not colon or server.endswith("]"):
        host, port = server, str(DEFAULT_PORT)
    if not host or "/" in host or not port.isdecimal() or int(port) >= 1 << 16:
        raise SettingsError(f"a bootstrap server is HOST:PORT, not {server!r}")
    return host.strip("[]"), int(port)


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if settings.ssl_ca:
            context.load_verify_locations(settings.ssl_ca)
        else:
            context.load_default_certs()
    except OSError as error:
        raise SettingsError(f"cannot load --ssl-ca {settings.ssl_ca}: {error}") from error
    if settings.ssl_cert:
        password = settings.ssl_key_password or ""
        try:
            context.load_cert_chain(settings.ssl_cert, settings.ssl_key, lambda: password)
        except OSError as error:
            raise SettingsError(
                f"cannot load --ssl-cert {settings.ssl_cert} with its key and password: {error}"
            ) from error
    return context
