"""The options that say how to reach a Kafka cluster."""

from pathlib import Path
from typing import Any

import click

from streamxml.cli.options.types import DURATION, PAIR, Decorator, defaulted, option_group
from streamxml.transport.kafka.settings import CLIENTS, MECHANISMS, PROTOCOLS, KafkaSettings

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


def _settings(client_option: Any, broker_timeout: float, **fields: Any) -> KafkaSettings:
    for secret in ("ssl_key_password", "sasl_password"):
        if file := fields.pop(f"{secret}_file"):
            fields[secret] = file.read().rstrip("\r\n")
    fields["bootstrap_servers"] = fields["bootstrap_servers"].replace(" ", "")
    return KafkaSettings(options=dict(client_option), timeout=broker_timeout, **fields)


def _one_of(flag: str, choices: tuple[str, ...], help: str) -> Decorator:
    """The first choice is the default."""
    return defaulted(flag, choices[0], help, type=click.Choice(choices, case_sensitive=False))


kafka_options = option_group(
    "kafka",
    _settings,
    defaulted("--bootstrap-servers", "localhost:9092", "Brokers, as HOST:PORT,HOST:PORT."),
    _one_of("--client", CLIENTS, "The Kafka library."),
    _one_of("--security-protocol", PROTOCOLS, "What the brokers' listener speaks."),
    click.option("--ssl-ca", type=_PEM, help="The CA that signed the brokers' certificates."),
    click.option("--ssl-cert", type=_PEM, help="This client's certificate, for mutual TLS."),
    click.option("--ssl-key", type=_PEM, help="That certificate's private key."),
    click.option("--ssl-key-password", help="The key's password. Prefer its variable or a file."),
    click.option("--ssl-key-password-file", type=click.File(), help="A file that holds it."),
    _one_of("--sasl-mechanism", MECHANISMS, "How to log in."),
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
    defaulted("--broker-timeout", "10s", "How long to wait for a broker's answer.", type=DURATION),
    click.option(
        "--replication-factor",
        type=int,
        help="For the topics that are created.  [default: the input's]",
    ),
)
"""Gives a command the argument `kafka`."""
