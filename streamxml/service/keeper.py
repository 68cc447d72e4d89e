"""All that differs between a learner and a replica, apart from their transports."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from streamxml.service.task import Task
from streamxml.state.order import Run


class Keeper:
    """Supplies the loop's task, and keeps what must outlive it. This class keeps nothing.

    Whenever a method is given the task, all that its engine has seen is committed.
    """

    def holding(self, stop: threading.Event) -> AbstractContextManager[None]:
        """Take what is needed for as long as the loop runs, such as a lock."""
        return nullcontext()

    def restore(self) -> None:
        """Set the service's task, at the start or in place of one that is ahead of its commits."""

    def recorded_order(self) -> list[Run]:
        """Return the order in which partitions were read after the restored task's positions."""
        return []

    def record_order(self, runs: Sequence[Run]) -> None:
        """Add to that order what is about to be committed."""

    def caught_up(self, task: Task, jumped: bool) -> None:
        """Hear that the replay has ended, and whether it began away from the task's positions."""

    def save_if_due(self, task: Task) -> None:
        """Save in the background, if it is time."""

    def save(self, task: Task) -> None:
        """Save before returning."""
