"""Types of option values, and a way to group options."""

import functools
import inspect
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streamxml.engine.quantities import parse_duration, parse_size
from streamxml.errors import InputError, SettingsError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Quantity(click.ParamType):
    """A number and its unit, such as 512MiB or 10m."""

    def __init__(self, name: str, parse: Callable[[str], float]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except SettingsError as error:
            self.fail(str(error), param, ctx)


SIZE = _Quantity("size", parse_size)
DURATION = _Quantity("duration", parse_duration)
"""In seconds."""
INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


class _StateFolder(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value) and not Path(value).exists():  # Not quoted: it may hold a secret.
            self.fail("this needs a folder, not a URL: docs/sharding.md says how to fetch one")
        return super().convert(value, param, ctx)


STATE_FOLDER = _StateFolder(exists=True, file_okay=False, path_type=Path)


class _Time(click.ParamType):
    """Seconds since the epoch, from what an event's `ts` may hold, or from a duration ago."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from streamxml.codecs.values import parse_time

        if value == "now":
            return time.time()
        if ago := re.fullmatch(r"([\d.]+\s*[a-z]+)( ago)?", value):
            return time.time() - DURATION.convert(ago[1], param, ctx)
        try:
            return parse_time(value, None)
        except InputError:
            self.fail(f"{value!r} is not a time, such as 2025-03-01T09:00Z or 2h", param, ctx)


TIME = _Time()


class _Pair(click.ParamType):
    name = "key=value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        key, equals, text = value.partition("=")
        if not key or not equals:
            self.fail("write it as KEY=VALUE", param, ctx)  # Not quoted: it may be a secret.
        return key.strip(), text


PAIR = _Pair()


def defaulted(flag: str, default: Any, help: str, **details: Any) -> Decorator:
    """Return an option whose help shows its default."""
    return click.option(flag, default=default, show_default=True, help=help, **details)


def stacked(*decorators: Decorator) -> Decorator:
    """Return one decorator that acts as these would, written one above the other."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def option_group(name: str, build: Callable[..., Any], *options: Decorator) -> Decorator:
    """Add `options` to a command, which receives `build(**their values)` as its argument `name`.

    `build` may be a settings class. It can also take, by name, what the groups above it built.
    """
    own = click.command()(stacked(*options)(lambda: None)).params
    members = {*inspect.signature(build).parameters, *(option.name for option in own)}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(*args: Any, **values: Any) -> Any:
            built = build(**{key: values.pop(key) for key in list(values) if key in members})
            return function(*args, **values, **{name: built})

        return stacked(*options)(command)

    return decorate
