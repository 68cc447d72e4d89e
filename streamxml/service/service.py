"""What the loop shares with the threads that serve HTTP and Prometheus."""

from typing import TYPE_CHECKING

from streamxml.errors import StreamxmlError
from streamxml.service.health import STALL_SECONDS, Health
from streamxml.service.stats import Stats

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
        self.task: Task | None = None
        """None while a model is loading. Each load replaces it, so read it once for each use."""

    def loaded_task(self) -> "Task":
        if (task := self.task) is None:
            raise NotReady(f"no model is loaded: {self.health.waiting}")
        return task
