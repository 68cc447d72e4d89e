"""When work is committed, and in which order."""

import math
import time
from array import array

import numpy as np

from streamxml.service.keeper import Keeper
from streamxml.service.stats import Stats
from streamxml.service.task import Task
from streamxml.state.order import Run
from streamxml.transport.base import RecordBatch, Transport


class Committer:
    """Collects the batches of one connection, and commits them a few at a time."""

    def __init__(self, transport: Transport, keeper: Keeper, stats: Stats) -> None:
        self._transport = transport
        self._keeper = keeper
        self._stats = stats
        self._runs: dict[Task, list[Run]] = {}
        self._arrivals = array("d")
        self._deadline = math.inf
        self._last_commit = time.monotonic()

    @property
    def is_empty(self) -> bool:
        return not self._runs

    def add(self, task: Task, batch: RecordBatch) -> None:
        """Make a task's batch part of the next commit."""
        if self.is_empty:
            self._deadline = self._last_commit + self._transport.commit_interval()
        runs = self._runs.setdefault(task, [])
        if runs and runs[-1][0] == batch.partition:
            runs.pop()
        runs.append((batch.partition, batch.end))
        now = time.time()
        self._arrivals.fromlist([record.timestamp or now for record in batch.records])

    def seconds_left(self) -> float:
        """Return the time until a commit is due, which is infinite with nothing to commit."""
        return max(self._deadline - time.monotonic(), 0.0)

    def commit(self) -> None:
        """Commit the batches that were added. A crash between any two steps loses nothing."""
        if self.is_empty:
            return
        # 1. Record the order of the partitions, so that a replay can repeat whatever is committed.
        for task, runs in self._runs.items():
            self._keeper.record_order(task, runs)
        # 2. Wait until the predictions and dead letters are stored.
        self._transport.flush()
        # 3. Only then send the positions, which say that those records have been answered.
        self._transport.send_positions()
        # 4. End the transaction. From here on, a restart replays these records without publishing.
        self._transport.commit()
        # 5. Only now may the tasks be saved, or outlive a failed connection.
        for task in self._runs:
            task.settle(self._transport.positions(task.id))

        self._stats.commits += 1
        self._stats.latency.observe(np.maximum(time.time() - np.array(self._arrivals), 0))
        self._runs, self._arrivals, self._deadline = {}, array("d"), math.inf
        self._last_commit = time.monotonic()
