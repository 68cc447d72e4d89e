"""The one object through which other threads see the loop, and ask it for predictions."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from streamxml.errors import StreamxmlError
from streamxml.events.event import Event, EventBatch

if TYPE_CHECKING:
    from streamxml.codecs.decoder import Decoder
    from streamxml.engine.engine import Engine
    from streamxml.engine.report import Report
    from streamxml.events.predictions import PredictionBatch

LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
SILENCE_SECONDS = 15.0
"""How long the loop may be away before it stops counting as ready."""
STALL_SECONDS = 300.0


class NotReady(StreamxmlError):
    """No model is loaded yet."""


class Histogram:
    """Seconds, counted by bucket: `counts[i]` up to `bounds[i]`, and the last beyond them all."""

    def __init__(self) -> None:
        self.bounds = LATENCY_BOUNDS
        self.counts = np.zeros(len(self.bounds) + 1, np.int64)
        self.total = 0.0

    def observe(self, seconds: np.ndarray) -> None:
        buckets = np.searchsorted(self.bounds, seconds)
        self.counts = self.counts + np.bincount(buckets, minlength=len(self.counts))
        self.total += float(seconds.sum())


class Counters(msgspec.Struct):
    """Since this process started. The engine's report has the totals that survive a restart."""

    records: int = 0
    """Read live, whatever became of them."""
    published: int = 0
    dead_letters: int = 0
    replayed: int = 0
    skipped: int = 0
    """Offsets passed over in gaps."""
    commits: int = 0
    recoveries: int = 0
    snapshots: int = 0
    snapshot_failures: int = 0


class Status:
    """The loop writes the attributes, and any thread may read them."""

    def __init__(self, role: str = "learner", stall_seconds: float = STALL_SECONDS) -> None:
        self.role = role
        """`learner` or `replica`."""
        self.counters = Counters()
        self.latency = Histogram()
        """From a Kafka record's timestamp, or a line's being read, to the commit after it."""
        self.lag: dict[str, int] = {}
        """By partition, such as `events/0`. Replaced whole, never changed in place."""
        self.snapshot_time: float | None = None
        """When the newest snapshot was taken, or on a replica the one in use."""
        self.snapshot_bytes = 0
        self.snapshot_pause = 0.0
        """The seconds for which the last snapshot held up the stream."""
        self.waiting: str | None = "starting"
        """Why the loop is not live, if it is not."""
        self.stall_seconds = stall_seconds
        self.lock = threading.Lock()
        """Held by whoever uses `engine` or `decoder`."""
        self.engine: Engine | None = None
        self.decoder: Decoder | None = None
        self._beat = time.monotonic()
        self._moved: dict[str, float] = {}

    def report(self) -> "Report | None":
        """Return the engine's report, or None while no model is loaded."""
        with self.lock:
            return self.engine.report(time.time()) if self.engine else None

    def predict(self, events: Sequence[Event], explain: bool = False) -> "PredictionBatch":
        """Return predictions without changing the model."""
        with self.lock:
            if self.engine is None:
                raise NotReady(f"no model is loaded: {self.waiting}")
            return self.engine.predict(EventBatch.of(events), explain=explain)

    def why_not_live(self) -> str | None:
        """Return what has stalled, or None. An idle topic is not a stall."""
        if (silence := self.silence()) > self.stall_seconds:
            return f"the loop has not run for {silence:.0f} s"
        if self.waiting is None:
            for partition, since in self._moved.items():
                if (still := time.monotonic() - since) > self.stall_seconds:
                    return f"{partition} has lag and has not moved for {still:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        """Return why records are not being answered now, or None."""
        if self.waiting is None and (silence := self.silence()) > SILENCE_SECONDS:
            return f"the loop has been blocked for {silence:.0f} s"
        return self.waiting or self.why_not_live()

    def beat(self) -> None:
        self._beat = time.monotonic()

    def silence(self) -> float:
        return time.monotonic() - self._beat

    def track(self, lag: dict[str, int]) -> None:
        """Note the lag, and since when each partition that has some has waited for a batch."""
        now = time.monotonic()
        self.lag = lag
        self._moved = {name: self._moved.get(name, now) for name in lag if lag[name]}

    def committed(self, arrivals: np.ndarray) -> None:
        """Count a commit, given when each of its records arrived."""
        self.counters.commits += 1
        self.latency.observe(np.maximum(time.time() - arrivals, 0))

    def moved(self, partition: str) -> None:
        if partition in self._moved:
            self._moved[partition] = time.monotonic()
