"""Run the application on Uvicorn, in a thread beside the stream's loop.

An event loop holds idle and waiting clients at no cost, so they cannot hold up a probe.
"""

import asyncio
import errno
import logging
import resource
import socket
import threading
from typing import Any, Self

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamxml.errors import SettingsError
from streamxml.service.http.app import create_app
from streamxml.service.http.page import SAMPLE_SECONDS, Page
from streamxml.service.http.settings import HttpSettings, is_loopback
from streamxml.service.service import Service

log = logging.getLogger(__name__)

IDLE_SECONDS = 120
CLOSE_SECONDS = 5
DESCRIPTORS = 10_240
"""At the usual 1,024, idle clients could leave none for a probe or a snapshot."""

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("Server", "streamxml"),
]


class _Connection(H11Protocol):
    """Is dropped when its client neither finishes a request's head nor takes its answer.

    Uvicorn's own timer starts only after an answer, and one byte stops it. The base is h11's
    because that bounds the size of a head.
    """

    _timer: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._start_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(IDLE_SECONDS, self._drop_if_idle)

    def _drop_if_idle(self) -> None:
        in_request = self.cycle is not None and not self.cycle.response_complete
        if in_request and not self.flow.write_paused:
            self._start_timer()  # The routes bound their own time.
        else:
            self.transport.abort()


class Server:
    """Serves from the moment it is made until `close`, or the end of its `with` block."""

    def __init__(self, settings: HttpSettings, service: Service) -> None:
        _allow_connections()
        listener = _listen(settings)
        # Connections inherit this. Without it, a body waits 40 ms for its head to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._page = Page(service, asks_token=settings.token is not None)
        config = uvicorn.Config(
            create_app(service, self._page, settings.token, local=is_loopback(host)),
            loop="asyncio",
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            headers=_HEADERS,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=CLOSE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._closing = threading.Event()
        self._serving = threading.Thread(
            target=self._uvicorn.run, args=([listener],), name="http", daemon=True
        )
        self._serving.start()
        threading.Thread(target=self._sample, name="page", daemon=True).start()
        log.info("the status page is at %s/ and metrics are at %s/metrics", self.url, self.url)
        if settings.token is None and not is_loopback(host):
            log.warning(
                "predictions and events are closed: beyond loopback they need STREAMXML_TOKEN"
            )

    def _sample(self) -> None:
        while not self._closing.wait(SAMPLE_SECONDS):
            self._page.sample()

    def close(self) -> None:
        """Stop listening, and let the requests under way finish."""
        self._closing.set()
        self._uvicorn.should_exit = True
        self._serving.join(2 * CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _allow_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < DESCRIPTORS:
        most = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _listen(settings: HttpSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        if settings.movable and error.errno == errno.EADDRINUSE:
            log.warning("port %d is taken, so another is used: see --metrics-addr", settings.port)
            return socket.create_server((settings.host, 0), family=family)
        raise SettingsError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Set --metrics-addr to another address, or to off"
        ) from None
