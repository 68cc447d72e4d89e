"""All that differs between a learner and a replica, apart from their transports."""

import threading
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from streamxml.service.task import Task
from streamxml.state.checkpoint import TaskId
from streamxml.state.order import Run


class Keeper:
    """Supplies the loop's tasks, and keeps what must outlive them. This class keeps nothing.

    A task is saved only while nothing is uncommitted, in that task or any other.
    """

    def holding(self, stop: threading.Event) -> AbstractContextManager[None]:
        """Take what is needed for as long as the loop runs, such as a lock."""
        return nullcontext()

    def restore(self, claimed: Collection[TaskId]) -> None:
        """Give the service these tasks, and replace any that is ahead of its commits."""

    def recorded_order(self, task: Task) -> list[Run]:
        """Return the order in which partitions were read after a restored task's positions."""
        return []

    def record_order(self, task: Task, runs: Sequence[Run]) -> None:
        """Add to that order what is about to be committed."""

    def caught_up(self, task: Task, jumped: bool) -> None:
        """Hear that the replay has ended, and whether it began away from the task's positions."""

    def save_if_due(self, task: Task) -> None:
        """Save in the background, if it is time."""

    def save(self, task: Task) -> None:
        """Save before returning."""
