"""What this process has done since it started. The engine's report has the lasting totals."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamxml.state.checkpoint import TaskId

LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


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


class Saved(NamedTuple):
    time: float
    size: int


class Stats(msgspec.Struct):
    """Any thread may read these. `saved` and `spread` change in place, so copy them first."""

    records: int = 0
    """Read live, whatever became of them."""
    published: int = 0
    dead_letters: int = 0
    replayed: int = 0
    skipped: int = 0
    """Offsets passed over in gaps."""
    commits: int = 0
    recoveries: int = 0
    rebalances: int = 0
    arriving: frozenset[TaskId] = frozenset()
    """The tasks that are still replaying what another learner has counted."""
    spread: dict[str, int] = {}
    """With `--sharded`, how many of a kind, `tenant` or `feedback`, were in two partitions."""
    latency: Histogram = msgspec.field(default_factory=Histogram)
    """From a Kafka record's timestamp, or a line's being read, to the commit after it."""
    lag: dict[str, int] = {}
    """By partition, such as `events/0`."""
    blocked: Mapping[str, tuple[int, float]] = {}
    """By partition, the offsets behind an open upstream transaction, and for how many seconds."""
    snapshots: int = 0
    snapshot_failures: int = 0
    saved: dict[TaskId, Saved] = {}
    """Each task's newest snapshot, or on a replica the one in use."""
    snapshot_pause: float = 0.0
    """The seconds for which the last snapshot held up the stream."""
