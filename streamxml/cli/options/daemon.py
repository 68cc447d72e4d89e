"""What `run` and `serve` share: their options, and the process around their loop."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamxml.cli.options.types import DURATION, PAIR, defaulted, option_group
from streamxml.errors import SettingsError
from streamxml.service.http.settings import HttpSettings
from streamxml.transport.kafka.settings import GUARANTEES

if TYPE_CHECKING:
    from streamxml.service.service import Service
    from streamxml.transport.kafka.inbox import Inbox


def _stall_timeout(stall_timeout: float) -> float:
    if stall_timeout <= 0:
        raise SettingsError("--stall-timeout must be above 0")
    return stall_timeout


def _stream(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _cache(cache_dir: Path | None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "streamxml")
    return (cache_dir or default).expanduser()


def _storage(storage_option: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    return {key: _storage_value(key, text) for key, text in storage_option}


def _storage_value(key: str, text: str) -> Any:
    """Read booleans and numbers, except in credentials and names, which may be all digits."""
    if re.search("key|secret|token|pass|user|name|account|profile|project|id$", key):
        return text
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False}.get(text, text)


stream_options = option_group(
    "stream",
    _stream,
    click.option("--topic", "topics", multiple=True, help="A topic of events."),
    click.option("--output-topic", help="Where predictions go.  [default: TOPIC.predictions]"),
    click.option("--group", help="The learner's identity in Kafka.  [default: streamxml.TOPIC]"),
    defaulted(
        "--guarantee",
        GUARANTEES[0],
        "At-least-once answers sooner, and may repeat predictions after a crash.",
        type=click.Choice(GUARANTEES),
    ),
    click.option("--exit-at-end", is_flag=True, help="Stop where the topics ended at the start."),
)
"""Gives a command the argument `stream`: fields of TopicSettings."""

storage_options = option_group(
    "storage_options",
    _storage,
    click.option(
        "--storage-option",
        type=PAIR,
        multiple=True,
        help="A setting of the object store, such as endpoint_url=URL.",
    ),
)

cache_option = option_group(
    "cache",
    _cache,
    click.option(
        "--cache-dir",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where to keep what comes from a --state at a URL.  [default: ~/.cache/streamxml]",
    ),
)

stall_option = option_group(
    "stall_timeout",
    _stall_timeout,
    defaulted(
        "--stall-timeout", "5m", "How long without progress counts as a stall.", type=DURATION
    ),
)


@contextmanager
def running(
    role: str, stall_timeout: float, http: HttpSettings | None, inbox: "Inbox | None"
) -> Iterator[tuple["Service", threading.Event]]:
    """Set up signals, the watchdog and HTTP. Yields the service and the event that stops it."""
    from streamxml.service import process
    from streamxml.service.service import Service

    service = Service(role, stall_timeout)
    with ExitStack() as stack:
        stop = stack.enter_context(process.stop_on_signal())
        stack.enter_context(process.watchdog(service.health))
        if inbox:
            service.inbox = stack.enter_context(closing(inbox))
        if http:
            from streamxml.service.http.server import Server

            stack.enter_context(Server(http, service))
        stack.enter_context(process.quiet_collector())
        yield service, stop
