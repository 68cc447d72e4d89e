"""What belongs to the process and not to the loop: signals, the watchdog and the log's form."""

import gc
import json
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from types import FrameType

from streamxml.service.status import Status

log = logging.getLogger(__name__)

WATCHDOG_EXIT_CODE = 8
WATCHDOG_CHECKS = 10
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
YOUNG_OBJECTS = 100_000
"""A batch allocates thousands of lists and no cycles, so the collector can run far less often."""


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM or SIGINT sets. A second signal ends the process at once."""
    stop = threading.Event()

    def handle(_number: int, _frame: FrameType | None) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def watchdog(status: Status) -> Iterator[None]:
    """End the process if the loop stalls: some client calls can block for ever.

    That is as safe as any other kill, and lets a supervisor start afresh.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(status.stall_seconds / WATCHDOG_CHECKS):
            if status.silence() > status.stall_seconds:
                log.error("exiting, since %s (see --stall-timeout)", status.why_not_live())
                os._exit(WATCHDOG_EXIT_CODE)

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def quiet_collector() -> Iterator[None]:
    """Keep the garbage collector from walking the imported libraries again and again."""
    before = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        gc.unfreeze()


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


@contextmanager
def json_logs() -> Iterator[None]:
    """Log one JSON object a line to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
