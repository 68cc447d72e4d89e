"""A replica's keeper, which follows the learner's snapshots."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import StateError
from streamxml.service.keeper import Keeper
from streamxml.service.notices import heading
from streamxml.service.service import Service
from streamxml.service.stats import Saved
from streamxml.service.task import Task
from streamxml.state import partitions
from streamxml.state.checkpoint import WHOLE, TaskId
from streamxml.state.newest import Edition, Newest
from streamxml.state.remote import Remote

log = logging.getLogger(__name__)


class Follower(Keeper):
    """Keeps each task's engine on its newest whole snapshot. Loading happens beside serving.

    A replica's engine learns nothing, so it never has to be restored after a failed commit.
    If `remote` holds a label shard, `other_shards` hold the rest.
    """

    def __init__(
        self,
        service: Service,
        remote: Remote,
        cache: Path,
        mapping: FieldMapping | None = None,
        interval: float = 5.0,
        other_shards: Sequence[Remote] = (),
    ) -> None:
        self._service = service
        self._remote = remote
        self._cache = cache
        self._mapping = mapping
        self._interval = interval
        self._other_shards = other_shards
        self._newest: dict[TaskId, Newest] = {}
        self._loaded: set[TaskId] = set()

    @contextmanager
    def holding(self, stop: threading.Event) -> Iterator[None]:
        """Wait for the first snapshot, and then look for newer ones in a thread."""
        health = self._service.health
        if not self.refresh():
            empty = (name for newest in self._newest.values() for name in newest.empty_stores())
            health.waiting = f"waiting for the first snapshot in {', '.join(empty)}"
            log.warning("%s", health.waiting)
        while not stop.is_set() and not self.refresh():
            health.beat()
            time.sleep(min(self._interval, 1))
        done = threading.Event()
        threading.Thread(target=self._follow, args=(done,), name="follower", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def refresh(self) -> bool:
        """Swap in newer snapshots if there are any. Return whether any is loaded."""
        remotes: dict[TaskId, Remote] = {WHOLE: self._remote}
        if folders := partitions.folders_among(self._remote.names()):
            remotes = {number: self._remote.folder(name) for number, name in folders.items()}
        if self._loaded and (WHOLE in self._loaded) != (WHOLE in remotes):
            raise StateError(f"{self._remote.name} now holds another kind of state: restart")
        for task_id, remote in remotes.items():
            if task_id not in self._newest:
                stores = [remote, *self._other_shards]
                self._newest[task_id] = Newest(stores, self._cache, self._count_failure)
            if edition := self._newest[task_id].poll():
                self._adopt(task_id, edition)
        return bool(self._loaded)

    def _follow(self, done: threading.Event) -> None:
        while not done.wait(self._interval):
            try:
                self.refresh()
            except StateError as error:
                log.warning("keeping the model in use: %s", error)
                self._count_failure()

    def _count_failure(self) -> None:
        self._service.stats.snapshot_failures += 1

    def _adopt(self, task_id: TaskId, edition: Edition) -> None:
        engine, saved, stats = edition.engine, edition.checkpoint, self._service.stats
        mapping = saved.mapping_for(saved.topics, self._mapping)
        mapping = replace(mapping, tenant=mapping.tenant or engine.settings.tenant_field)
        reader = Reader(mapping, saved.decoder, expect_labels=False)
        if task := self._service.tasks.get(task_id):
            task.swap(engine, reader)
        else:
            self._service.hold(Task(engine, reader, id=task_id))
        stats.saved[task_id] = Saved(edition.created, edition.size)
        stats.snapshots += 1
        self._loaded.add(task_id)
        names = ", ".join(edition.names)
        log.info("%sserving %s, of %d events learned", heading(task_id), names, engine.learned)
