"""Run the application on Waitress, in threads beside the stream's loop."""

import errno
import logging
import socket
import threading
from typing import Any, Self

from waitress import create_server, wasyncore

from streamxml.errors import SettingsError
from streamxml.service.http.app import Application
from streamxml.service.http.page import SAMPLE_SECONDS
from streamxml.service.http.settings import MAX_BODY_BYTES, HttpSettings, is_loopback
from streamxml.service.status import Status

log = logging.getLogger(__name__)

THREADS = 8
CLOSE_SECONDS = 5.0


class Server:
    """Serves from the moment it is made until `close`, or the end of its `with` block."""

    def __init__(self, settings: HttpSettings, status: Status) -> None:
        listener = _listen(settings)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._app = Application(status, settings.token, local=is_loopback(host))
        self._sockets: dict[int, Any] = {}
        self._server: Any = create_server(
            self._app,
            map=self._sockets,
            sockets=[listener],
            threads=THREADS,
            ident="streamxml",
            asyncore_use_poll=True,
            # Up to here the application refuses in JSON; past it, the body is not even read.
            max_request_body_size=4 * MAX_BODY_BYTES,
            inbuf_overflow=MAX_BODY_BYTES + 1,
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=job, name="http", daemon=True)
            for job in (self._server.run, self._sample)
        ]
        for thread in self._threads:
            thread.start()
        log.info("the status page is at %s/ and metrics are at %s/metrics", self.url, self.url)
        if settings.token is None and not is_loopback(host):
            log.warning("/v1/predict is closed: beyond loopback it needs STREAMXML_TOKEN")

    def _sample(self) -> None:
        while not self._closing.wait(SAMPLE_SECONDS):
            self._app.page.sample()

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        self._server.task_dispatcher.shutdown(timeout=CLOSE_SECONDS)
        # The sockets belong to the server's thread, whose loop ends when it has none.
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
        for thread in self._threads:
            thread.join(CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
