"""When the learner takes snapshots, and what becomes of each."""

import logging
import time
from collections.abc import Callable
from threading import Thread

from streamxml.errors import StateError
from streamxml.service.service import Service
from streamxml.service.settings import LearnerSettings
from streamxml.service.task import Task
from streamxml.state import background
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.order import OrderLog
from streamxml.state.remote import Remote
from streamxml.state.store import Snapshot, Store

log = logging.getLogger(__name__)

RETRY_SECONDS = 30.0


class Snapshotter:
    """Call its methods only when all that the engine has seen is committed."""

    def __init__(
        self, store: Store, order: OrderLog, settings: LearnerSettings, service: Service
    ) -> None:
        self._store = store
        self._order = order
        self._interval = settings.snapshot_interval
        self._stats, self._health = service.stats, service.health
        url = settings.publish_snapshots
        self._remote = Remote(url, settings.storage_options) if url else None
        self._due = time.monotonic() + self._interval
        self._saved: Checkpoint | None = None
        self._saved_records = 0
        self._writer: Thread | None = None
        self._uploader: Thread | None = None

    def resumed(self, snapshot: Snapshot) -> None:
        self._note(snapshot)
        self._upload(snapshot)

    def hurry(self) -> None:
        """Make the next snapshot due now."""
        self._due = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() >= self._due and not _running(self._writer)

    def start(self, task: Task) -> None:
        """Save in the background. A failure is logged and counted, and the stream goes on."""
        began, checkpoint = time.monotonic(), task.checkpoint()
        self._due = began + self._interval
        if self._is_saved(checkpoint):
            return
        number = self._store.next_number()
        self._order.rotate(number)
        try:
            with task.lock:
                staged = background.fork(lambda: self._store.stage(number, task.engine, checkpoint))
        except StateError as error:
            self._fail(error)
            return
        self._saved_records = self._stats.records
        self._writer = Thread(target=self._finish, args=(number, staged), name="snapshot")
        self._writer.start()
        self._stats.snapshot_pause = time.monotonic() - began

    def save(self, task: Task) -> None:
        """Save before returning. A failure raises StateError."""
        self.wait()
        if not self._is_saved(checkpoint := task.checkpoint()):
            self._order.rotate(self._store.next_number())
            with task.lock:
                snapshot = self._store.save(task.engine, checkpoint)
            self._saved_records = self._stats.records
            self._taken(snapshot)

    def wait(self) -> None:
        for name in ("_writer", "_uploader"):  # The first may start the second.
            while _running(thread := getattr(self, name)):
                thread.join(1)
                self._health.beat()

    def _is_saved(self, checkpoint: Checkpoint) -> bool:
        # A pipe has no positions, so they alone cannot tell.
        return checkpoint == self._saved and self._stats.records == self._saved_records

    def _finish(self, number: int, staged: Callable[[], None]) -> None:
        try:
            staged()
            self._taken(self._store.adopt(number))
        except StateError as error:
            self._store.discard(number)
            self._fail(error)

    def _taken(self, snapshot: Snapshot) -> None:
        log.info("saved snapshot %d", snapshot.number)
        self._stats.snapshots += 1
        self._note(snapshot)
        self._upload(snapshot)

    def _note(self, snapshot: Snapshot) -> None:
        self._saved = snapshot.checkpoint
        self._stats.snapshot_time = snapshot.created
        self._stats.snapshot_bytes = snapshot.size

    def _upload(self, snapshot: Snapshot) -> None:
        if self._remote is None:
            return
        if self._uploader:
            self._uploader.join()
        self._uploader = Thread(target=self._put, args=(self._remote, snapshot))
        self._uploader.start()

    def _put(self, remote: Remote, snapshot: Snapshot) -> None:
        try:
            remote.put(snapshot.path, self._store.keep)
        except StateError as error:
            self._fail(error)

    def _fail(self, error: StateError) -> None:
        log.error("a snapshot failed: %s", error)
        self._stats.snapshot_failures += 1
        self._saved = None
        self._due = min(self._due, time.monotonic() + RETRY_SECONDS)


def _running(thread: Thread | None) -> bool:
    return thread is not None and thread.is_alive()
