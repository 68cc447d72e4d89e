"""When the learner takes snapshots, and what becomes of each."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Thread
from typing import Protocol

import msgspec

from streamxml.errors import StateError, StreamxmlError
from streamxml.service.notices import heading
from streamxml.service.service import Service
from streamxml.service.settings import LearnerSettings
from streamxml.service.stats import Saved
from streamxml.service.task import Task
from streamxml.state import background, mirror
from streamxml.state.checkpoint import WHOLE, Checkpoint, TaskId
from streamxml.state.folder import Snapshot
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.base import BrokerError, Revoked

log = logging.getLogger(__name__)

RETRY_SECONDS = 30.0


class Owner(Protocol):
    """The keeper of the task that is saved."""

    task_id: TaskId

    def next_number(self) -> int:
        """Return the number for a snapshot, or raise Interrupted if the task may not be saved."""

    def before_snapshot(self, number: int, checkpoint: Checkpoint) -> None:
        """Hear of a snapshot that is about to be taken."""

    def confirm_ownership(self) -> None:
        """Raise Revoked if the task has another owner by now. Any thread may ask."""


class Snapshotter:
    """Call its methods only when all that the engine has seen is committed."""

    def __init__(
        self,
        store: Store,
        settings: LearnerSettings,
        service: Service,
        remote: Remote | None,
        owner: Owner,
    ) -> None:
        self._store = store
        self._settings = settings
        self._stats, self._health = service.stats, service.health
        self._remote = remote
        self._owner = owner
        self._fetched: list[int] = []
        self._due = time.monotonic() + settings.snapshot_interval
        self._saved: Snapshot | None = None
        self._saved_records = 0
        self._writer: Thread | None = None
        self._uploader: Thread | None = None

    def restore(self) -> None:
        """Fetch the newest published snapshot. That may take longer than a stall is allowed to."""
        assert self._remote
        self._health.waiting = f"fetching the newest snapshot from {self._remote.name}"
        # A sharded state is fetched into a folder to be undone or rolled back, with its history.
        all_kept = self._owner.task_id is not WHOLE and not self._settings.state_is_cache
        with ThreadPoolExecutor(1) as thread:
            download = thread.submit(mirror.restore, self._store, self._remote, all_kept)
            while not wait([download], timeout=1).done:
                self._health.beat()
        download.result()
        self._fetched = self._store.numbers()

    def resumed(self, snapshot: Snapshot) -> None:
        self._note(snapshot)
        if snapshot.number not in self._fetched:
            self._upload(snapshot)

    def bring_forward(self) -> None:
        """Make a snapshot due now, if anything has changed since the last."""
        self._due = time.monotonic()

    def hurry(self) -> None:
        """Make a snapshot due now, even if no record has come since the last."""
        self._due, self._saved = time.monotonic(), None

    def is_due(self) -> bool:
        return time.monotonic() >= self._due and not self.is_writing()

    def is_writing(self) -> bool:
        return _running(self._writer)

    def start(self, task: Task) -> None:
        """Save in the background. A failure is logged and counted, and the stream goes on."""
        began, checkpoint = time.monotonic(), task.checkpoint()
        self._due = began + self._settings.snapshot_interval
        if self._is_saved(checkpoint):
            if task.id is not WHOLE:  # An idle partition must not look like a failure to save.
                self._stats.saved[task.id] = self._stats.saved[task.id]._replace(time=time.time())
            return
        number = self._owner.next_number()
        try:
            with task.lock:
                self._prepare(number, task, checkpoint)
                staged = background.fork(lambda: self._store.stage(number, task.engine, checkpoint))
        except StateError as error:
            self._fail(error)
            return
        self._writer = Thread(target=self._finish, args=(number, staged), name="snapshot")
        self._writer.start()
        self._stats.snapshot_pause = time.monotonic() - began

    def save(self, task: Task) -> None:
        """Save before returning. A failure raises StateError."""
        self.wait()
        if not self._is_saved(checkpoint := task.checkpoint()):
            number = self._owner.next_number()
            with task.lock:
                self._prepare(number, task, checkpoint)
                self._store.stage(number, task.engine, checkpoint)
            self._adopt(number)

    def wait(self) -> None:
        for name in ("_writer", "_uploader"):  # The first may start the second.
            while _running(thread := getattr(self, name)):
                thread.join(1)
                self._health.beat()

    def _is_saved(self, checkpoint: Checkpoint) -> bool:
        # A pipe has no positions, so they alone cannot tell.
        has_read = self._owner.task_id is WHOLE and self._stats.records != self._saved_records
        if self._saved is None or has_read:
            return False
        if not self._saved.path.exists():
            log.warning("%s has been deleted, so the state is saved again", self._saved.path)
            return False
        # As JSON, since a tuple in the reader's state comes back as a list.
        return msgspec.json.encode(checkpoint) == msgspec.json.encode(self._saved.checkpoint)

    def _prepare(self, number: int, task: Task, checkpoint: Checkpoint) -> None:
        self._saved, self._saved_records = None, self._stats.records
        self._store.prepare(number, task.engine)
        self._owner.before_snapshot(number, checkpoint)

    def _finish(self, number: int, staged: Callable[[], None]) -> None:
        try:
            staged()
            self._adopt(number)
        except StateError as error:
            self._store.discard(number)
            self._fail(error)

    def _adopt(self, number: int) -> None:
        snapshot = self._store.adopt(number)
        log.info("%ssaved snapshot %d", heading(self._owner.task_id), number)
        self._stats.snapshots += 1
        self._note(snapshot)
        if self._uploader:
            self._uploader.join()  # It may still be reading a snapshot that is about to go.
        self._store.prune()
        self._upload(snapshot)

    def _note(self, snapshot: Snapshot) -> None:
        self._saved = snapshot
        self._stats.saved[self._owner.task_id] = Saved(snapshot.created, snapshot.size)

    def _upload(self, snapshot: Snapshot) -> None:
        if self._remote:
            self._uploader = Thread(target=self._publish, args=(self._remote, snapshot))
            self._uploader.start()

    def _publish(self, remote: Remote, snapshot: Snapshot) -> None:
        settings = self._settings
        keep = settings.retention if settings.state_is_cache else settings.keep_snapshots
        try:
            mirror.publish(self._store, snapshot, remote, keep, self._owner.confirm_ownership)
        except (StateError, BrokerError) as error:
            self._fail(error)

    def _fail(self, error: StreamxmlError) -> None:
        if isinstance(error, Revoked) or self._store.is_fenced():
            log.info("dropped a snapshot of %s, which has a new owner", self._store.directory.name)
            return
        log.error("a snapshot failed: %s", error)
        self._stats.snapshot_failures += 1
        self._saved = None
        self._due = min(self._due, time.monotonic() + RETRY_SECONDS)


def _running(thread: Thread | None) -> bool:
    return thread is not None and thread.is_alive()
