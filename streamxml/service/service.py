"""What the loop shares with the threads that serve HTTP and Prometheus."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from streamxml.errors import StreamxmlError
from streamxml.service.health import STALL_SECONDS, Health
from streamxml.service.stats import Stats
from streamxml.state.checkpoint import WHOLE, TaskId

if TYPE_CHECKING:  # Importing the engine is slow, and probes are answered meanwhile.
    from streamxml.service.task import Task
    from streamxml.transport.kafka.inbox import Inbox


class NotReady(StreamxmlError):
    """No model is loaded yet."""


class Service:
    def __init__(self, role: str = "learner", stall_seconds: float = STALL_SECONDS) -> None:
        self.role = role
        """`learner` or `replica`."""
        self.health = Health(stall_seconds)
        self.stats = Stats()
        self.inbox: Inbox | None = None
        """Takes the events of `POST /v1/events`. None on files."""
        self.tasks: Mapping[TaskId, Task] = {}
        """Those that are loaded. Each change replaces the mapping, so read it once for each use."""

    @property
    def task(self) -> "Task | None":
        """The one task of a process that is not sharded, or None while it is loading."""
        return self.tasks.get(WHOLE)

    @task.setter
    def task(self, task: "Task | None") -> None:
        self.tasks = {WHOLE: task} if task else {}

    def hold(self, task: "Task") -> None:
        self.tasks = {**self.tasks, task.id: task}

    def drop(self, task_id: TaskId) -> None:
        self.tasks = {other: task for other, task in self.tasks.items() if other != task_id}

    def loaded_tasks(self) -> list["Task"]:
        """Return one task or more, in the order of their partitions."""
        if not (tasks := self.tasks):
            reason = self.health.waiting or "the group has more learners than partitions"
            raise NotReady(f"no model is loaded: {reason}")
        return sorted(tasks.values(), key=lambda task: task.id or 0)

    def loaded_task(self, partition: TaskId = WHOLE) -> "Task":
        """Return the task that answers for a partition."""
        tasks = self.tasks
        if task := tasks.get(WHOLE) or tasks.get(partition):
            return task
        reason = f"partition {partition} has no snapshot yet" if tasks else self.health.waiting
        raise NotReady(f"no model is loaded: {reason}")
