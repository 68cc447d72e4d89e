"""Sums over a rolling window, and over all time."""

import math

import numpy as np

from streamxml.kernels.types import Array
from streamxml.metrics.quality import COLUMNS, EVENTS
from streamxml.metrics.settings import MetricSettings

STEPS = 100
"""The window moves in steps of its length over this, in events or in time."""
_BUCKETS = 2 * STEPS + 1
_OPENED, _TOUCHED = COLUMNS, COLUMNS + 1


class Window:
    """A ring of buckets. Each is a row of sums and then the times of its first and last event.

    A time that is not known is NaN, and never makes a bucket old.
    """

    def __init__(self, settings: MetricSettings) -> None:
        self._settings = settings
        self.bucket_size = max(settings.window // STEPS, 1)
        self._buckets = np.zeros((_BUCKETS, COLUMNS + 2))
        self._newest = 0
        self._departed = np.zeros(COLUMNS)

    @property
    def nbytes(self) -> int:
        return self._buckets.nbytes

    def open_bucket(self, now: float) -> Array:
        """Return the row to add the next event to, which has fewer than `bucket_size`."""
        bucket = self._buckets[self._newest]
        aged = now - bucket[_OPENED] > self._settings.window_seconds / STEPS
        if bucket[EVENTS] >= self.bucket_size or (aged and bucket[EVENTS]):
            self._newest = (self._newest + 1) % _BUCKETS
            bucket = self._buckets[self._newest]
            self._departed += bucket[:COLUMNS]
            bucket[:] = 0
        if not bucket[EVENTS] or math.isnan(bucket[_OPENED]):
            bucket[_OPENED] = now
        bucket[_TOUCHED] = now
        return bucket

    def recent(self, now: float) -> list[float]:
        buckets = self._in_order()[::-1]
        fits = np.cumsum(buckets[:, EVENTS]) <= self._settings.window
        old = now - buckets[:, _TOUCHED] > self._settings.window_seconds
        return buckets[fits & ~old, :COLUMNS].sum(axis=0).tolist()

    def total(self) -> list[float]:
        # One addition at a time, oldest first, as `_departed` gets them: a total then never
        # slips back by a rounding error, which Prometheus would take for a counter's reset.
        rows = np.vstack([self._departed, self._in_order()[:, :COLUMNS]])
        return np.cumsum(rows, axis=0)[-1].tolist()

    def _in_order(self) -> Array:
        return np.roll(self._buckets, -self._newest - 1, axis=0)

    def state(self) -> dict[str, Array]:
        return {"buckets": self._in_order(), "departed": self._departed.copy()}

    def restore(self, state: dict[str, Array]) -> None:
        self._buckets[:] = state["buckets"]
        self._departed[:] = state["departed"]
        self._newest = _BUCKETS - 1
