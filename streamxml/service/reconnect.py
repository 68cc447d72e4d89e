"""Outlast a broker that comes and goes."""

import logging
import threading
import time
from collections.abc import Callable

from streamxml.service.status import Status
from streamxml.transport.base import Interrupted, Unreachable

log = logging.getLogger(__name__)

BACKOFF_SECONDS = 1.0


def keep_connecting(session: Callable[[], None], status: Status, stop: threading.Event) -> None:
    """Run `session` until it returns. A broker that was never there is not waited for."""
    reached = False
    try:
        while not stop.is_set():
            try:
                return session()
            except Interrupted as error:
                if isinstance(error, Unreachable) and not reached:
                    raise
                reached = True
                log.warning("connecting again: %s", error)
                status.waiting = f"connecting again: {error}"
                status.counters.recoveries += 1
                status.beat()
                time.sleep(BACKOFF_SECONDS)
    finally:
        status.waiting = "stopped"
