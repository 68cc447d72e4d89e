"""The options of the HTTP server."""

from typing import TextIO

import click
from click.core import ParameterSource

from streamxml.cli.options.types import option_group
from streamxml.service.http.settings import DEFAULT_ADDRESS, HttpSettings


def _http(metrics_addr: str, token: str | None, token_file: TextIO | None) -> HttpSettings | None:
    if metrics_addr == "off":
        return None
    source = click.get_current_context().get_parameter_source("metrics_addr")
    address = None if source is ParameterSource.DEFAULT else metrics_addr
    return HttpSettings.parse(address, token_file.read().strip() if token_file else token)


http_options = option_group(
    "http",
    _http,
    click.option(
        "--metrics-addr",
        metavar="HOST:PORT",
        default=DEFAULT_ADDRESS,
        show_default=True,
        help="Where to serve metrics, health, the status page and /v1/, or 'off'.",
    ),
    click.option("--token", help="The bearer token for /v1/. Prefer a variable or a file."),
    click.option(
        "--token-file", type=click.File(errors="replace"), help="A file that holds that token."
    ),
)
"""The command's `http` is None when it is off."""
