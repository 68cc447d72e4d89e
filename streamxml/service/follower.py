"""A replica's keeper, which follows the learner's snapshots."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
from streamxml.state.engines import load_file
from streamxml.state.format import DamagedSnapshot
from streamxml.state.remote import Remote

log = logging.getLogger(__name__)

Version = tuple[str, str]
"""A snapshot's name, and a tag that changes with its content."""


class Follower(Keeper):
    """Keeps each task's engine on its newest whole snapshot. Loading happens beside serving.

    A replica's engine learns nothing, so it never has to be restored after a failed commit.
    """

    def __init__(
        self,
        service: Service,
        remote: Remote,
        cache: Path,
        mapping: FieldMapping | None = None,
        interval: float = 5.0,
    ) -> None:
        self._service = service
        self._remote = remote
        self._cache = cache
        self._mapping = mapping
        self._interval = interval
        self._current: dict[TaskId, Version] = {}
        self._damaged: dict[TaskId, set[Version]] = defaultdict(set)

    @contextmanager
    def holding(self, stop: threading.Event) -> Iterator[None]:
        """Wait for the first snapshot, and then look for newer ones in a thread."""
        health = self._service.health
        if not self.refresh():
            health.waiting = f"waiting for the first snapshot in {self._remote.name}"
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
        if self._current and (WHOLE in self._current) != (WHOLE in remotes):
            raise StateError(f"{self._remote.name} now holds another kind of state: restart")
        for task_id, remote in remotes.items():
            self._refresh(task_id, remote)
        return bool(self._current)

    def _refresh(self, task_id: TaskId, remote: Remote) -> None:
        versions, damaged = remote.versions(), self._damaged[task_id]
        damaged.intersection_update(versions)
        for version in versions:
            if version == self._current.get(task_id):
                break
            if version not in damaged and self._adopt(task_id, remote, version):
                break

    def _follow(self, done: threading.Event) -> None:
        while not done.wait(self._interval):
            try:
                self.refresh()
            except StateError as error:
                log.warning("keeping the model in use: %s", error)
                self._service.stats.snapshot_failures += 1

    def _adopt(self, task_id: TaskId, remote: Remote, version: Version) -> bool:
        path, stats = remote.fetch(*version, self._cache), self._service.stats
        try:
            size = path.stat().st_size
            engine, manifest, _ = load_file(path, frozen=True)
        except (DamagedSnapshot, FileNotFoundError) as error:
            log.warning("%s", error)
            stats.snapshot_failures += 1
            self._damaged[task_id].add(version)
            return False
        saved = manifest.checkpoint
        mapping = saved.mapping_for(saved.topics, self._mapping)
        reader = Reader(mapping, saved.decoder, expect_labels=False)
        if task := self._service.tasks.get(task_id):
            task.swap(engine, reader)
        else:
            self._service.hold(Task(engine, reader, id=task_id))
        stats.saved[task_id] = Saved(manifest.created, size)
        stats.snapshots += 1
        self._current[task_id] = version
        log.info("%sserving %s, of %d events learned", heading(task_id), version[0], engine.learned)
        return True
