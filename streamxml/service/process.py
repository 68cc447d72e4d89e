"""What belongs to the process and not to the loop, such as signals and the watchdog."""

import gc
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from streamxml.service.health import Health
from streamxml.transport.base import Fenced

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
def watchdog(health: Health) -> Iterator[None]:
    """End the process if the loop stalls: some client calls can block for ever.

    That is as safe as any other kill, and lets a supervisor start afresh.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(health.stall_seconds / WATCHDOG_CHECKS):
            if health.silence() > health.stall_seconds:
                log.error("exiting, since %s (see --stall-timeout)", health.why_not_live())
                os._exit(WATCHDOG_EXIT_CODE)

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def fence(path: Path | None) -> Iterator[None]:
    """Stay stopped after a takeover, under a supervisor that restarts whatever exits."""
    if path and path.exists():
        raise Fenced(f"another learner took over from this one: stop that one, then delete {path}")
    try:
        yield
    except Fenced as error:
        if path:
            try:
                path.write_text(f"{error}\n")
            except OSError as failure:
                log.error("cannot write %s: %s", path, failure.strerror)
        raise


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
