"""A replica's keeper, which follows the learner's snapshots."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import StateError
from streamxml.service.keeper import Keeper
from streamxml.service.service import Service
from streamxml.service.task import Task
from streamxml.state.engines import load_file
from streamxml.state.format import DamagedSnapshot
from streamxml.state.remote import Remote

log = logging.getLogger(__name__)


class Follower(Keeper):
    """Keeps the task's engine on the newest whole snapshot. Loading happens beside serving.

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
        self._current: tuple[str, str] | None = None
        self._damaged: set[tuple[str, str]] = set()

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
        """Swap in a newer snapshot if there is one. Return whether any is loaded."""
        versions = self._remote.versions()
        self._damaged.intersection_update(versions)
        for version in versions:
            if version == self._current:
                break
            if version not in self._damaged and self._adopt(version):
                break
        return self._current is not None

    def _follow(self, done: threading.Event) -> None:
        while not done.wait(self._interval):
            try:
                self.refresh()
            except StateError as error:
                log.warning("keeping the model in use: %s", error)
                self._service.stats.snapshot_failures += 1

    def _adopt(self, version: tuple[str, str]) -> bool:
        path, stats = self._remote.fetch(*version, self._cache), self._service.stats
        try:
            size = path.stat().st_size
            engine, manifest, _ = load_file(path, frozen=True)
        except (DamagedSnapshot, FileNotFoundError) as error:
            log.warning("%s", error)
            stats.snapshot_failures += 1
            self._damaged.add(version)
            return False
        saved = manifest.checkpoint
        mapping = saved.mapping_for(saved.topics, self._mapping)
        reader = Reader(mapping, saved.decoder, expect_labels=False)
        if self._service.task:
            self._service.task.swap(engine, reader)
        else:
            self._service.task = Task(engine, reader)
        stats.snapshot_time, stats.snapshot_bytes = manifest.created, size
        stats.snapshots += 1
        self._current = version
        log.info("serving %s, of %d events learned", version[0], engine.learned)
        return True
