"""A sharded learner's keeper, which takes up and lets go of tasks as its group decides."""

import itertools
import logging
import shutil
import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.service.keeper import Keeper
from streamxml.service.resuming import StateKeeper
from streamxml.service.service import Service
from streamxml.service.settings import LearnerSettings
from streamxml.service.spread import SpreadWatch
from streamxml.service.task import Task
from streamxml.state import partitions
from streamxml.state.checkpoint import Checkpoint, TaskId
from streamxml.state.inspection import check_folder
from streamxml.state.lock import FolderLock, StateInUse
from streamxml.state.order import Run
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.state.task_store import TaskStore
from streamxml.transport.kafka.sharded import ShardedTransport

log = logging.getLogger(__name__)


def shared_remote(settings: LearnerSettings) -> Remote | None:
    """Return where the group publishes its snapshots, after checking what is there."""
    if not settings.publish_snapshots:
        return None
    remote = Remote(settings.publish_snapshots, settings.storage_options)
    partitions.refuse_unsharded(remote.name, remote.names())
    return remote


@dataclass
class ShardedKeeper(Keeper):
    """Has a TaskKeeper for each partition that this learner holds."""

    _service: Service
    _transport: ShardedTransport
    _engine_settings: EngineSettings
    _mapping: FieldMapping
    _settings: LearnerSettings

    def __post_init__(self) -> None:
        self._keepers: dict[TaskId, TaskKeeper] = {}
        self._turns: deque[TaskId] = deque()
        self._last_to_save: TaskKeeper | None = None

    @contextmanager
    def holding(self, stop: threading.Event) -> Iterator[None]:
        assert self._settings.state
        for warning in check_folder(Store(self._settings.state), self._engine_settings):
            log.warning("%s", warning)
        self._remote = shared_remote(self._settings)
        folder = _private_folder if self._settings.state_is_cache else _shared_folder
        with folder(self._settings.state) as self._folder:
            self._spread = SpreadWatch(self._service, self._remote or Remote(str(self._folder)))
            try:
                yield
                self._spread.look()
            finally:
                for keeper in self._keepers.values():
                    keeper.release()

    def restore(self, claimed: Collection[TaskId]) -> None:
        before = set(self._keepers)
        for task_id, keeper in list(self._keepers.items()):
            if task_id not in claimed or not keeper.is_still_owner():
                self._service.drop(task_id)
                self._keepers.pop(task_id).release()
                self._service.stats.saved.pop(task_id, None)
        self._turns, self._last_to_save = deque(claimed), None
        if set(claimed) != before or not claimed:
            held, most = ", ".join(map(str, claimed)), len(claimed) * self._engine_settings.memory
            log.info("holding partitions: %s, in at most %d MiB", held or "none", most // MIB)
        for task_id in claimed:
            if task_id not in self._keepers:
                self._keepers[task_id] = self._new_keeper(task_id)
                self._keepers[task_id].acquire()
            self._keepers[task_id].restore([task_id])
            self._service.health.beat()

    def _new_keeper(self, task_id: TaskId) -> "TaskKeeper":
        name = partitions.folder_name(task_id)
        return TaskKeeper(
            self._service,
            self._transport,
            self._engine_settings,
            self._mapping,
            self._settings,
            task_id,
            _folder=self._folder / name,
            _remote=self._remote and self._remote.folder(name),
        )

    def record_order(self, task: Task, runs: Sequence[Run]) -> None:
        self._transport.record_order(task.id, runs)

    def caught_up(self, task: Task, jumped: bool) -> None:
        self._keepers[task.id].caught_up(task, jumped)

    def save_if_due(self, task: Task) -> None:
        """Tasks take turns, since each save is a fork of the whole process."""
        self._spread.look_if_due()
        is_busy = self._last_to_save is not None and self._last_to_save.is_saving()
        if task.id == self._turns[0] and not is_busy:
            self._turns.rotate(-1)
            self._last_to_save = self._keepers[task.id]
            self._last_to_save.save_if_due(task)

    def save(self, task: Task) -> None:
        self._keepers[task.id].save(task)


@dataclass(kw_only=True)
class TaskKeeper(StateKeeper):
    """Keeps one partition's task, for one tenure. The order of its records is kept in Kafka."""

    _folder: Path
    _remote: Remote | None

    def _storage(self) -> tuple[Store, Remote | None]:
        assert isinstance(self._transport, ShardedTransport)
        self._group = self._transport
        self._tenure = self._group.tenure(self.task_id)
        return TaskStore(self._folder, self._settings.retention, self._tenure), self._remote

    def acquire(self) -> None:
        self._service.stats.arriving |= {self.task_id}
        self._held = ExitStack()
        if self._settings.state_is_cache:
            self._held.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self._held.enter_context(self._locked())

    def release(self) -> None:
        self._held.close()

    def is_still_owner(self) -> bool:
        """Return whether no other learner has had the task since this keeper took it up."""
        return self._group.tenure(self.task_id).number == self._tenure.number

    def caught_up(self, task: Task, jumped: bool) -> None:
        if task.id in self._service.stats.arriving:
            task.first_report = task.report()
            self._service.stats.arriving -= {task.id}
            self._snapshots.bring_forward()  # Or a task that keeps moving would never be saved.
        self._pin_start(task, jumped)

    def next_number(self) -> int:
        return self._group.reserve_snapshot(self.task_id, self._store.next_number())

    def before_snapshot(self, number: int, checkpoint: Checkpoint) -> None:
        """There is no order file to start."""

    def confirm_ownership(self) -> None:
        self._group.confirm_claim(self.task_id)

    def is_saving(self) -> bool:
        return self._snapshots.is_writing()

    def save(self, task: Task) -> None:
        super().save(task)
        self._snapshots.wait()  # Once this learner has left the group, it may publish no more.


@contextmanager
def _shared_folder(folder: Path) -> Iterator[Path]:
    """Keep out the commands that change a stopped state, and a learner that is not sharded."""
    with FolderLock(folder, shared=True):
        partitions.refuse_unsharded(folder, Store(folder).names())
        yield folder


@contextmanager
def _private_folder(cache: Path) -> Iterator[Path]:
    """Take the first folder that no other learner has, and empty it if a killed one had it."""
    with ExitStack() as stack:
        for folder in (cache / str(number) for number in itertools.count()):
            with suppress(StateInUse):
                stack.enter_context(FolderLock(folder))
                break
        for name in partitions.folders_among(Store(folder).names()).values():
            shutil.rmtree(folder / name)
        yield folder
