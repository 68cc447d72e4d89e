"""Option types, and the groups of options that several commands share."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Any, TextIO

import click
from click.core import ParameterSource

from streamxml.events.settings import DATE_ORDERS, DECIMAL_MARKS, FORMATS, FieldMapping
from streamxml.service.http.settings import DEFAULT_ADDRESS, HttpSettings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Quantity(click.ParamType):
    """A number and its unit, such as 512MiB or 10m."""

    def __init__(self, name: str, units: dict[str, float], kind: type, example: str) -> None:
        self.name, self._units, self._kind, self._example = name, units, kind, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        match = re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", str(value).strip().lower())
        if not match or match[2] not in self._units or math.isinf(float(match[1])):
            self.fail(f"{value!r} is not a {self.name}, such as {self._example}", param, ctx)
        return self._kind(float(match[1]) * self._units[match[2]])


_BYTES = {"": 1.0, "b": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
SIZE = _Quantity("size", _BYTES, int, "512MiB or 2GiB")
DURATION = _Quantity(
    "duration", {"": 1, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}, float, "30s or 7d"
)
"""In seconds."""
INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


class _Pair(click.ParamType):
    name = "key=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        key, equals, text = value.partition("=")
        if not key or not equals:
            self.fail("write it as KEY=VALUE", param, ctx)  # Not quoted: it may be a secret.
        return key.strip(), text


PAIR = _Pair()


def option_group(name: str, build: Callable[..., Any], *options: Decorator) -> Decorator:
    """Add `options` to a command, which receives `build(**their values)` as its argument `name`."""
    members = list(inspect.signature(build).parameters)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(*args: Any, **values: Any) -> Any:
            built = build(**{member: values.pop(member) for member in members if member in values})
            return function(*args, **values, **{name: built})

        decorated: Callable[..., Any] = command
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _mapping(
    text_field: tuple[str, ...],
    feature_field: tuple[str, ...],
    labels_field: str | None,
    id_field: str | None,
    time_field: str | None,
    label_separator: str | None,
    date_order: str | None,
    decimal: str | None = None,
    file_format: str | None = None,
    encoding: str | None = None,
) -> FieldMapping:
    return FieldMapping(
        text=text_field,
        features=feature_field,
        labels=labels_field,
        id=id_field,
        time=time_field,
        label_separator=label_separator,
        date_order=date_order,
        decimal=decimal,
        format=file_format,
        encoding=encoding,
    )


_FIELDS = (
    click.option("--text-field", metavar="PATH", multiple=True, help="A field that holds text."),
    click.option(
        "--feature-field",
        metavar="PATH",
        multiple=True,
        help="A field that holds a number, a category, or an object of them.",
    ),
    click.option("--labels-field", metavar="PATH", help="The field that holds the labels."),
    click.option("--id-field", metavar="PATH", help="The field that holds the id."),
    click.option("--time-field", metavar="PATH", help="The field that holds the event's time."),
    click.option("--label-separator", help="What separates labels in a string, or 'none'."),
    click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How to read 01/02/2024."),
)
_FILES = (
    click.option("--decimal", type=click.Choice(DECIMAL_MARKS), help="A table's decimal mark."),
    click.option(
        "--format",
        "file_format",
        type=click.Choice(FORMATS),
        help="A file's format, if its content does not tell.",
    ),
    click.option("--encoding", help="A file's encoding, if it is not Unicode or Windows-1252."),
)
mapping_options = option_group("mapping", _mapping, *_FIELDS, *_FILES)
field_options = option_group("mapping", _mapping, *_FIELDS)
"""The mapping of a command that reads no files."""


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
    click.option("--token", help="The bearer token for /v1/predict. Prefer a variable or a file."),
    click.option(
        "--token-file", type=click.File(errors="replace"), help="A file that holds that token."
    ),
)
"""The command's `http` is None when it is off."""
