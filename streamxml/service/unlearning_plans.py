"""Plan an undo or a forget over all of a state: one store, or one for each partition."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streamxml.errors import InputError
from streamxml.service.unlearning import TO_DROP_HELD, Plan, Unlearner
from streamxml.state import partitions
from streamxml.state.checkpoint import Checkpoint, TaskId
from streamxml.state.store import Store
from streamxml.transport.archive import Archive

IDS_SHOWN = 10

Plans = dict[TaskId, Plan]


class Planner:
    """Every store is planned before any is changed, so a refusal changes nothing."""

    def __init__(self, unlearners: dict[TaskId, Unlearner]) -> None:
        self.unlearners = unlearners

    def undo(self, since: float, until: float) -> Plans:
        if plans := self._each(lambda unlearner: unlearner.plan_undo(since, until)):
            return plans
        raise InputError(
            "no label in the topics or files that this state has read has an event time in "
            "that range. Labels without a time, or from a pipe or Python, cannot be undone"
        )

    def forget_tenant(self, tenant: str) -> Plans:
        if plans := self._each(lambda unlearner: unlearner.plan_forget_tenant(tenant)):
            return plans
        raise InputError(f"there is no tenant {tenant!r}")

    def forget(
        self, ids: Sequence[str], held_only: bool = False, tenant: str | None = None
    ) -> Plans:
        plans = self._each(lambda unlearner: unlearner.plan_forget(ids, held_only, tenant))
        found = {id for plan in plans.values() for id in plan.ids}
        if missing := [id for id in ids if id not in found]:
            raise InputError(
                f"what is left of this state's topics and files has no event with the id "
                f"{', '.join(missing[:IDS_SHOWN])}. If they have expired, {TO_DROP_HELD}"
            )
        return plans

    def _each(self, make_plan: Callable[[Unlearner], Plan | None]) -> Plans:
        return {task: plan for task, x in self.unlearners.items() if (plan := make_plan(x))}


@contextmanager
def planning(
    state: Path, open_archive: Callable[[Checkpoint], Archive], accept_loss: bool = False
) -> Iterator[Planner]:
    """Lock every store of a state, whose learners must all be stopped."""
    stores = {task: Store(folder) for task, folder in partitions.states_in(state).items()}
    with ExitStack() as locks:
        for store in stores.values():
            locks.enter_context(store.lock())
        yield Planner({task: Unlearner(x, open_archive, accept_loss) for task, x in stores.items()})
