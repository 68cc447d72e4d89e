"""The options that say how to reach a Kafka cluster."""

from pathlib import Path
from typing import IO, Any

import click

from streamxml.cli.options.types import DURATION, PAIR, Decorator, option_group
from streamxml.transport.kafka.settings import CLIENTS, MECHANISMS, PROTOCOLS, KafkaSettings

_DEFAULT = KafkaSettings()
_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


def _settings(
    bootstrap_servers: str,
    client: str,
    security_protocol: str,
    ssl_ca: Path | None,
    ssl_cert: Path | None,
    ssl_key: Path | None,
    ssl_key_password: str | None,
    ssl_key_password_file: IO[str] | None,
    sasl_mechanism: str,
    sasl_username: str | None,
    sasl_password: str | None,
    sasl_password_file: IO[str] | None,
    oauth_hook: str | None,
    client_option: tuple[tuple[str, str], ...],
    broker_timeout: float,
) -> KafkaSettings:
    return KafkaSettings(
        bootstrap_servers=bootstrap_servers.replace(" ", ""),
        client=client,
        security_protocol=security_protocol,
        ssl_ca=ssl_ca,
        ssl_cert=ssl_cert,
        ssl_key=ssl_key,
        ssl_key_password=_secret(ssl_key_password, ssl_key_password_file),
        sasl_mechanism=sasl_mechanism,
        sasl_username=sasl_username,
        sasl_password=_secret(sasl_password, sasl_password_file),
        oauth_hook=oauth_hook,
        options=dict(client_option),
        timeout=broker_timeout,
    )


def _secret(value: str | None, file: IO[str] | None) -> str | None:
    return file.read().rstrip("\r\n") if file else value


def _option(flag: str, default: Any, help: str, **details: Any) -> Decorator:
    return click.option(flag, default=default, show_default=True, help=help, **details)


def _choice(choices: tuple[str, ...]) -> click.Choice:
    return click.Choice(choices, case_sensitive=False)


kafka_options = option_group(
    "kafka",
    _settings,
    _option("--bootstrap-servers", _DEFAULT.bootstrap_servers, "Brokers, as HOST:PORT,HOST:PORT."),
    _option("--client", _DEFAULT.client, "The Kafka library.", type=_choice(CLIENTS)),
    _option(
        "--security-protocol",
        _DEFAULT.security_protocol,
        "What the brokers' listener speaks.",
        type=_choice(PROTOCOLS),
    ),
    click.option("--ssl-ca", type=_PEM, help="The CA that signed the brokers' certificates."),
    click.option("--ssl-cert", type=_PEM, help="This client's certificate, for mutual TLS."),
    click.option("--ssl-key", type=_PEM, help="That certificate's private key."),
    click.option("--ssl-key-password", help="The key's password. Prefer its variable or a file."),
    click.option("--ssl-key-password-file", type=click.File(), help="A file that holds it."),
    _option(
        "--sasl-mechanism", _DEFAULT.sasl_mechanism, "How to log in.", type=_choice(MECHANISMS)
    ),
    click.option("--sasl-username", help="The user to log in as."),
    click.option("--sasl-password", help="The user's password. Prefer its variable or a file."),
    click.option("--sasl-password-file", type=click.File(), help="A file that holds it."),
    click.option(
        "--oauth-hook",
        metavar="MODULE:FUNCTION",
        help="Returns an OAuth token and its expiry in epoch seconds.",
    ),
    click.option(
        "--client-option", type=PAIR, multiple=True, help="A setting of the Kafka library itself."
    ),
    _option("--broker-timeout", "10s", "How long to wait for a broker's answer.", type=DURATION),
)
"""Gives a command the argument `kafka`."""
