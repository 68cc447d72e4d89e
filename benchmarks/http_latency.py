"""The latency of /v1/predict on a learner, beside that of the server alone."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle
from typing import IO

import msgspec
import numpy as np

from benchmarks.report import publish
from streamxml.cli.feed import pace
from streamxml.events.event import Event
from streamxml.events.synthetic import Catalogue

WARM_UP_EVENTS = 20_000
LEARNING_RATE = 1000
BATCH = 100

encoder = msgspec.json.Encoder()


@contextmanager
def learner() -> Iterator[tuple[IO[bytes], HTTPConnection]]:
    """Yield the standard input of `streamxml run`, and a connection to it."""
    command = [sys.executable, "-m", "streamxml", "run", "--input", "-"]
    command += ["--metrics-addr", "127.0.0.1:0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe) as process:
        try:
            found = (re.search(rb"http://([\d.:]+)", line) for line in process.stderr)
            with closing(HTTPConnection(next(filter(None, found))[1].decode())) as connection:
                yield process.stdin, connection
        finally:
            process.kill()


@contextmanager
def learning(stream: IO[bytes], events: list[Event], rate: float | None) -> Iterator[None]:
    stop = threading.Event()

    def send() -> None:
        for batch in pace(cycle([events]), None, rate, stop):
            stream.write(encoder.encode_lines(batch))
            stream.flush()

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def call(connection: HTTPConnection, path: str, body: bytes | None) -> bytes:
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"{path} answered {response.status}: {response.read()!r}")
    return response.read()


def teach(stream: IO[bytes], connection: HTTPConnection, events: list[Event]) -> None:
    """Return once the events are learned."""
    stream.write(encoder.encode_lines(events))
    stream.flush()
    while f"streamxml_model_version {len(events)}".encode() not in call(
        connection, "/metrics", None
    ):
        time.sleep(0.1)


def main(seconds: float = 2.5) -> None:
    catalogue = Catalogue()
    history = catalogue.events(WARM_UP_EVENTS)
    questions = [Event(text=event.text) for event in catalogue.events(10 * BATCH)]
    single = [encoder.encode(question) for question in questions]
    batches = [encoder.encode(questions[n : n + BATCH]) for n in range(0, len(questions), BATCH)]
    rows = []

    def measure(request: str, load: str, path: str, bodies: list[bytes] | list[None]) -> None:
        times, end = [], time.perf_counter() + seconds
        for body in cycle(bodies):
            start = time.perf_counter()
            call(connection, path, body)
            times.append(time.perf_counter() - start)
            if start > end:
                break
        p50, p99 = np.percentile(times, [50, 99]) * 1000
        rows.append([request, load, f"{len(times):,}", f"{p50:.2f}", f"{p99:.2f}"])

    with learner() as (stream, connection):
        teach(stream, connection, history)
        ask = "/v1/predict"
        measure("`/healthz`, the server alone", "idle", "/healthz", [None])
        measure("one event", "idle", ask, single)
        measure("one event, explained", "idle", f"{ask}?explain=true", single)
        measure(f"{BATCH} events", "idle", ask, batches)
        with learning(stream, history, LEARNING_RATE):
            measure("one event", f"{LEARNING_RATE:,} events a second", ask, single)
        with learning(stream, history, None):
            measure("one event", "full speed", ask, single)
    publish("http", ["Request", "The learner", "Requests", "p50 (ms)", "p99 (ms)"], rows)


if __name__ == "__main__":
    main()
