"""Find the task of a sharded state that answers for a tenant."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from streamxml.codecs.predictions import to_json
from streamxml.events.event import EventBatch

if TYPE_CHECKING:  # Importing the engine is slow, and probes are answered meanwhile.
    from streamxml.service.task import Task

Tenant = str | int | None


def home_of(tenant: str | int, tasks: Collection["Task"]) -> "Task | None":
    """Return the task that has had a tenant's events, or of several the one that learned most.

    Only producers know how they chose the partition, so the models are asked.
    """

    def learned(task: "Task") -> int:
        with task.lock:
            return task.engine.tenant_reports([tenant])[0].learned

    homes = [task for task in tasks if task.engine.tenants.has_events(tenant)]
    return max(homes, key=learned) if len(homes) > 1 else next(iter(homes), None)


def predict_each(
    events: EventBatch, task_of: Callable[[Tenant], "Task"], **options: Any
) -> list[bytes]:
    """Return each event's prediction as JSON, from its tenant's task."""
    tasks = {tenant: task_of(tenant) for tenant in dict.fromkeys(events.tenant)}
    rows_of = defaultdict(list)
    for row, tenant in enumerate(events.tenant):
        rows_of[tasks[tenant]].append(row)
    answers: dict[int, bytes] = {}
    for task, rows in rows_of.items():
        answers.update(zip(rows, to_json(task.predict(events.take(rows), **options)), strict=True))
    return [answers[row] for row in range(len(events))]
