"""What commands show on a terminal: logs, progress, and users' text made harmless."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def printable(text: str) -> str:
    """Spell out control characters, so that text from a stream cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        # A progress bar replaces sys.stderr while it runs, so look it up each time.
        print(level + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show streamxml's own log as plain lines, unless a command sets up its own handlers."""
    logger, handler = logging.getLogger("streamxml"), _Notices()
    handler.addFilter(lambda _: logger.handlers == [handler] and not _root_logs_to_stderr())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _root_logs_to_stderr() -> bool:
    return any(getattr(h, "stream", None) is sys.stderr for h in logging.getLogger().handlers)


@contextmanager
def file_progress(verb: str, path: str) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal. Yields the setter of bytes read."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    size = Path(path).stat().st_size if Path(path).is_file() else None
    hidden = not sys.stderr.isatty()
    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        task = bar.add_task(escape(f"{verb} {printable(Path(path).name)}"), total=size)
        yield lambda position: bar.update(task, completed=position)
