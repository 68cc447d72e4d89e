"""How soon /healthz and /metrics answer, beside idle connections and a saturated /v1/predict."""

import resource
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection

import numpy as np

from benchmarks.http_latency import call, encoder, learner, learning, teach
from benchmarks.report import publish
from streamxml.events.event import Event
from streamxml.events.synthetic import Catalogue
from streamxml.service.http.admission import QUEUE_SECONDS
from streamxml.service.http.settings import MAX_BATCH, MAX_BODY_BYTES

IDLE_CONNECTIONS = 1000
CLIENTS = 100
PROBES = "/healthz", "/metrics"
PROBE_PAUSE_SECONDS = 0.02


@contextmanager
def saturated(port: int, path: str, body: bytes) -> Iterator[Counter[int]]:
    """Keep CLIENTS requests open, and yield the count of each status. The clients then leave."""
    statuses: Counter[int] = Counter()
    stop = threading.Event()

    def ask() -> None:
        while not stop.is_set():
            connection = HTTPConnection("127.0.0.1", port, timeout=QUEUE_SECONDS + 1)
            with closing(connection), suppress(TimeoutError):
                while not stop.is_set():
                    connection.request("POST", path, body)
                    response = connection.getresponse()
                    response.read()
                    statuses[response.status] += 1

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(ask) for _ in range(CLIENTS)]
        try:
            yield statuses
        finally:
            stop.set()
    for client in clients:
        client.result()


def probe(port: int, seconds: float) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {path: [] for path in PROBES}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for path in PROBES:
            start = time.perf_counter()
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                call(connection, path, None)
            times[path].append(time.perf_counter() - start)
        time.sleep(PROBE_PAUSE_SECONDS)
    return times


def main(seconds: float = QUEUE_SECONDS + 2) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * IDLE_CONNECTIONS, hard))
    catalogue = Catalogue()
    history = catalogue.events(5000)
    words = " ".join(event.text for event in history)
    longest = Event(text=words[: MAX_BODY_BYTES // MAX_BATCH - 100])
    loads = {
        "one event": ("/v1/predict", encoder.encode(Event(text=history[0].text))),
        "4 MiB, explained": ("/v1/predict?explain=true", encoder.encode([longest] * MAX_BATCH)),
    }
    rows = []
    with learner() as (stream, connection), ExitStack() as stack:
        teach(stream, connection, history)
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(closing(HTTPConnection("127.0.0.1", connection.port))).connect()
        stack.enter_context(learning(stream, history, None))
        for name, request in loads.items():
            with saturated(connection.port, *request) as statuses:
                times = probe(connection.port, seconds)
            for path in PROBES:
                p50, slowest = np.percentile(times[path], [50, 100]) * 1000
                counts = f"{statuses[200]:,}", f"{statuses[503]:,}"
                rows.append([name, *counts, f"`{path}`", f"{p50:.0f}", f"{slowest:.0f}"])
    header = [f"{CLIENTS} clients each send", "Answered", "Refused", "Probe", "p50 (ms)"]
    publish("http-load", [*header, "Slowest (ms)"], rows)


if __name__ == "__main__":
    main()
