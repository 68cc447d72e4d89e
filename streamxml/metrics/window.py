"""Sums over a rolling window, and over all time."""

import math
from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Longs, Records
from streamxml.metrics.quality import COLUMNS, EVENTS
from streamxml.metrics.scoring import add_receipt
from streamxml.metrics.settings import MetricSettings

STEPS = 100
"""The window moves in steps of its length over this, in events or in time."""

_BUCKETS = 2 * STEPS + 1
_OPENED, _TOUCHED = COLUMNS, COLUMNS + 1
_ROUNDING = 1e-6


class _Ring(NamedTuple):
    added: Array
    """[_BUCKETS, COLUMNS + 2]: sums, and then the times of the bucket's first and last event."""
    retracted: Array
    """[_BUCKETS, COLUMNS]: what corrections took back."""
    departed: Array
    """[2, COLUMNS]: both, for the buckets that have left the ring."""
    newest: Longs
    """The number of the open bucket. Bucket n is row n % _BUCKETS."""
    bucket_size: int
    bucket_seconds: float


class Window:
    """A ring of buckets. Sums only grow: a figure is what was added less what was retracted.

    A time that is not known is NaN, and never makes a bucket old.
    """

    def __init__(self, settings: MetricSettings) -> None:
        self._settings = settings
        self._ring = _Ring(
            np.zeros((_BUCKETS, COLUMNS + 2)),
            np.zeros((_BUCKETS, COLUMNS)),
            np.zeros((2, COLUMNS)),
            np.array([_BUCKETS - 1]),
            max(settings.window // STEPS, 1),
            settings.window_seconds / STEPS,
        )

    @property
    def nbytes(self) -> int:
        return self._ring.added.nbytes + self._ring.retracted.nbytes

    def add(self, receipts: Records, earlier: Records, model: int, now: float) -> None:
        """Count one model's receipts, each in place of its earlier one, and note their buckets."""
        _add(self._ring, receipts, earlier, model, float(now))

    def recent(self, now: float) -> list[float]:
        added, retracted = (self._in_order(rows)[::-1] for rows in self._ring[:2])
        net = added[:, :COLUMNS] - retracted
        fits = np.cumsum(net[:, EVENTS]) <= self._settings.window
        old = now - added[:, _TOUCHED] > self._settings.window_seconds
        return _without_residue(net[fits & ~old].sum(axis=0))

    def total(self) -> list[float]:
        return _without_residue(np.subtract(self.added(), self.retracted()))

    def added(self) -> list[float]:
        return self._all_time(self._ring.departed[0], self._ring.added[:, :COLUMNS])

    def retracted(self) -> list[float]:
        return self._all_time(self._ring.departed[1], self._ring.retracted)

    def _all_time(self, departed: Array, buckets: Array) -> list[float]:
        # One addition at a time, oldest first, as `departed` gets them: a total then never
        # slips back by a rounding error, which Prometheus would take for a counter's reset.
        return np.cumsum(np.vstack([departed, self._in_order(buckets)]), axis=0)[-1].tolist()

    def _in_order(self, buckets: Array) -> Array:
        return np.roll(buckets, -self._ring.newest[0] - 1, axis=0)

    def state(self) -> dict[str, Array]:
        ring = self._ring
        return {
            "buckets": self._in_order(ring.added),
            "departed": ring.departed[0].copy(),
            "retracted": self._in_order(ring.retracted),
            "departed_retracted": ring.departed[1].copy(),
            "newest": ring.newest.copy(),
        }

    def restore(self, state: dict[str, Array]) -> None:
        ring, state = self._ring, self.state() | state  # Release 0.1.0 saved only the first two.
        ring.newest[:] = state["newest"]
        ring.added[:] = np.roll(state["buckets"], ring.newest[0] + 1, axis=0)
        ring.retracted[:] = np.roll(state["retracted"], ring.newest[0] + 1, axis=0)
        ring.departed[:] = state["departed"], state["departed_retracted"]


def _without_residue(sums: Array) -> list[float]:
    """A sum that was wholly taken back is 0, whatever rounding left of it."""
    return np.where(sums < _ROUNDING, 0.0, sums).tolist()


@kernel
def _add(ring: _Ring, receipts: Records, earlier: Records, model: int, now: float) -> None:
    """Add one column of `receipts`, and retract that of `earlier`. Both are [events, models]."""
    for event in range(len(receipts)):
        receipt, before = receipts[event, model], earlier[event, model]
        if not receipt.ranked:
            continue
        receipt.bucket = before.bucket if before.ranked else _open_bucket(ring, now)
        row, in_ring = receipt.bucket % _BUCKETS, receipt.bucket > ring.newest[0] - _BUCKETS
        add_receipt(ring.added[row] if in_ring else ring.departed[0], receipt)
        if before.ranked:
            add_receipt(ring.retracted[row] if in_ring else ring.departed[1], before)


@routine
def _open_bucket(ring: _Ring, now: float) -> int:
    """Return the number of the bucket for a new event, starting one if the last is full or old."""
    row = ring.newest[0] % _BUCKETS
    events = ring.added[row, EVENTS] - ring.retracted[row, EVENTS]
    aged = now - ring.added[row, _OPENED] > ring.bucket_seconds
    if events >= ring.bucket_size or (aged and events > 0):
        ring.newest[0] += 1
        row = ring.newest[0] % _BUCKETS
        for column in range(COLUMNS):
            ring.departed[0, column] += ring.added[row, column]
            ring.departed[1, column] += ring.retracted[row, column]
            ring.added[row, column] = ring.retracted[row, column] = 0
    if not ring.added[row, EVENTS] or math.isnan(ring.added[row, _OPENED]):
        ring.added[row, _OPENED] = now
    ring.added[row, _TOUCHED] = now
    return ring.newest[0]
