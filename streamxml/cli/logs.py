"""The log on standard error, as plain lines or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

import click

from streamxml.cli.terminal import printable

log = logging.getLogger(__name__)

_FORMAT = "streamxml.log_format"


class _PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return level + printable(record.getMessage())


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "logger": record.name}
        line["message"] = record.getMessage()
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if (code := getattr(record, "exit_code", None)) is not None:
            line["exit_code"] = code
        return json.dumps(line)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar replaces sys.stderr while it runs, so look it up each time.
        print(self.format(record), file=sys.stderr)


def format_option() -> click.Option:
    """Return --log-format, which starts the log as it is parsed."""
    return click.Option(
        ["--log-format"],
        type=click.Choice(["text", "json"]),
        default="text",
        show_default=True,
        is_eager=True,
        expose_value=False,
        callback=_start,
        help="The form of the log on standard error.",
    )


def _start(ctx: click.Context, _: click.Parameter, log_format: str) -> None:
    """Plain lines show streamxml's own log. JSON also takes in the warnings of libraries."""
    ctx.meta[_FORMAT] = log_format
    handler = _StandardError()
    handler.setFormatter(_JsonLines() if log_format == "json" else _PlainLines())
    logging.getLogger("streamxml").setLevel(logging.INFO)
    logger = logging.getLogger(None if log_format == "json" else "streamxml")
    logger.addHandler(handler)
    ctx.find_root().call_on_close(lambda: logger.removeHandler(handler))


def is_json(ctx: click.Context) -> bool:
    return ctx.meta.get(_FORMAT) == "json"


def last_words(ctx: click.Context, message: str, exit_code: int) -> None:
    """Say why the command fails."""
    if is_json(ctx):
        log.error("%s", message, extra={"exit_code": exit_code})
    else:
        click.echo(f"Error: {printable(message)}", err=True)
