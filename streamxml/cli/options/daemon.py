"""What `run` and `serve` share: their options, and the process around their loop."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamxml.cli.options.types import DURATION, PAIR, option_group
from streamxml.errors import SettingsError, StreamxmlError
from streamxml.service.http.settings import HttpSettings
from streamxml.transport.kafka.settings import GUARANTEES

if TYPE_CHECKING:
    from streamxml.service.status import Status

log = logging.getLogger(__name__)


class ProcessSettings(msgspec.Struct, frozen=True):
    log_format: str
    stall_timeout: float


def _process(log_format: str, stall_timeout: float) -> ProcessSettings:
    if stall_timeout <= 0:
        raise SettingsError("--stall-timeout must be above 0")
    return ProcessSettings(log_format, stall_timeout)


def _stream(
    topic: tuple[str, ...],
    output_topic: str | None,
    group: str | None,
    guarantee: str,
    exit_at_end: bool,
) -> dict[str, Any]:
    return {
        "topics": topic,
        "output_topic": output_topic or "",
        "group": group or "",
        "guarantee": guarantee,
        "exit_at_end": exit_at_end,
    }


def _storage(storage_option: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    return {key: {"true": True, "false": False}.get(text, text) for key, text in storage_option}


stream_options = option_group(
    "stream",
    _stream,
    click.option("--topic", multiple=True, help="A topic of events."),
    click.option("--output-topic", help="Where predictions go.  [default: TOPIC.predictions]"),
    click.option("--group", help="The learner's identity in Kafka.  [default: streamxml.TOPIC]"),
    click.option(
        "--guarantee",
        type=click.Choice(GUARANTEES),
        default=GUARANTEES[0],
        show_default=True,
        help="At-least-once answers sooner, and may repeat predictions after a crash.",
    ),
    click.option("--exit-at-end", is_flag=True, help="Stop where the topics ended at the start."),
)
"""Gives a command the argument `stream`: fields of TopicSettings."""

storage_options = option_group(
    "storage",
    _storage,
    click.option(
        "--storage-option",
        type=PAIR,
        multiple=True,
        help="A setting of the object store, such as endpoint_url=URL.",
    ),
)

process_options = option_group(
    "process",
    _process,
    click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        show_default=True,
        help="The form of the log on standard error.",
    ),
    click.option(
        "--stall-timeout",
        type=DURATION,
        default="5m",
        show_default=True,
        help="How long without progress counts as a stall.",
    ),
)


@contextmanager
def running(
    role: str, settings: ProcessSettings, http: HttpSettings | None
) -> Iterator[tuple["Status", threading.Event]]:
    """Set up logs, signals, the watchdog and HTTP. Yields the loop's status and its stop event."""
    from streamxml.service import process
    from streamxml.service.status import Status

    status = Status(role, settings.stall_timeout)
    with ExitStack() as stack:
        if settings.log_format == "json":
            stack.enter_context(process.json_logs())
            stack.enter_context(_logging_failure())
        stop = stack.enter_context(process.stop_on_signal())
        stack.enter_context(process.watchdog(status))
        if http:
            from streamxml.service.http.server import Server

            stack.enter_context(Server(http, status))
        stack.enter_context(process.quiet_collector())
        yield status, stop


@contextmanager
def _logging_failure() -> Iterator[None]:
    """Put the last words in the log too, so that every line of it is JSON."""
    try:
        yield
    except StreamxmlError as error:
        log.error("%s", error, extra={"exit_code": error.exit_code})
        raise click.exceptions.Exit(error.exit_code) from error
