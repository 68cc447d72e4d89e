"""Load engines from a state folder, and save them to it."""

import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.items.database import ItemDatabase
from streamxml.state import disk, engines, format, item_files, partitions
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.exclusions import Exclusion
from streamxml.state.folder import EXCLUSIONS, NAME, Folder, Snapshot
from streamxml.state.lock import FolderLock
from streamxml.state.retention import Retention

log = logging.getLogger(__name__)

REWRITE = "rewrite.json"
WORKING_ITEMS = "working.items"
"""It is deleted at each start, so it must not have a name that a user's own folder might."""
TENURE = re.compile(r"(\d+)\.tenure")
"""The name of a sharded learner's own folder, in the store of one of its tasks."""


class _Rewrite(msgspec.Struct):
    """An undo or a forget that is decided: a staged snapshot replaces all those after `base`."""

    base: int
    number: int
    exclusions: list[Exclusion]


class Store(Folder):
    """Any number of processes may read a store. The one that writes holds `lock()`.

    Without `retention`, it keeps snapshots as whoever saved the newest did.
    """

    def __init__(
        self, directory: str | os.PathLike[str], retention: Retention | None = None
    ) -> None:
        super().__init__(directory)
        self._retention = retention
        self._lock = FolderLock(self.directory)
        self._scratch = self.directory
        """Where the working items are, and each snapshot until it is whole."""
        self._database: ItemDatabase | None = None
        self._last_number = 0

    def next_number(self) -> int:
        return max([self._last_number, *self.numbers()]) + 1

    def is_fenced(self) -> bool:
        """Return whether a later owner has taken the store from this process."""
        return False

    def blank(self, settings: EngineSettings) -> Engine:
        """Return an engine that has learned nothing, and keeps its items in this locked store."""
        self._close_database()
        self._database = ItemDatabase(self._scratch / WORKING_ITEMS)
        return Engine(settings, database=self._database)

    def load(
        self,
        settings: EngineSettings | None = None,
        *,
        frozen: bool = False,
        number: int | None = None,
    ) -> tuple[Engine, Snapshot]:
        """Return the engine in snapshot `number`, or else in the newest whole snapshot.

        Under the lock, the engine keeps its items in this store, until the next one is loaded.
        """
        numbers = self.numbers()
        if not numbers:
            partitions.refuse_sharded(self.directory, self.names())
            raise StateError(f"there is no snapshot in {self.directory}")
        if number is not None and number not in numbers:
            kept = ", ".join(map(str, numbers))
            raise StateError(f"there is no snapshot {number} in {self.directory}, only {kept}")
        self._close_database()
        folder = self._scratch / WORKING_ITEMS if self._lock.is_held else None
        damage = []
        for candidate in reversed(numbers) if number is None else [number]:
            path = self.path(candidate)
            try:
                size = format.size_of(path)
                engine, manifest, changed = engines.load_file(path, settings, frozen, folder)
            except StateError as error:
                if candidate not in self.numbers():  # A learner has just replaced it.
                    return self.load(settings, frozen=frozen, number=number)
                if not isinstance(error, format.DamagedSnapshot):
                    raise
                damage.append(str(error))
                continue
            for reason in damage:
                log.warning("%s; using snapshot %d", reason, candidate)
            if folder:
                self._database, self._last_number = engine.database, numbers[-1]
                self._database.open()
            return engine, Snapshot(candidate, path, size, manifest, changed)
        raise StateError("; ".join(damage))

    def save(self, engine: Engine, checkpoint: Checkpoint | None = None) -> Snapshot:
        """Add a snapshot, whole or not at all, and drop those that are no longer kept."""
        number = self.next_number()
        self.prepare(number, engine)
        self.stage(number, engine, checkpoint or Checkpoint())
        snapshot = self.adopt(number)
        self.prune()
        return snapshot

    def prepare(self, number: int, engine: Engine) -> None:
        """Do the part of a save that a forked process cannot: put the items on disk aside."""
        with self._writing():
            if self._lock.is_held:
                self._lock.acquire()
            self.directory.mkdir(parents=True, exist_ok=True)
            self.discard(number)
            if engine.items_on_disk:
                engine.database.save(item_files.folder_of(self.path(number)))

    def stage(self, number: int, engine: Engine, checkpoint: Checkpoint) -> None:
        """Write a prepared snapshot to disk under a name that readers ignore."""
        with self._writing():
            try:
                manifest = self._new_manifest(number, engine, checkpoint)
                with self._staged(number).open("xb") as file:
                    format.write(file, manifest, engines.sections_of(engine))
                disk.sync(self._staged(number))
            except OSError:
                self.discard(number)
                raise

    def adopt(self, number: int) -> Snapshot:
        """Make a staged snapshot the newest."""
        with self._writing():
            disk.rename(self._staged(number), self.path(number))
            self._last_number = number
            self._note_whole(number)
            return self.snapshot(number)

    def discard(self, number: int) -> None:
        """Delete what was prepared or staged, if the disk allows. The next `lock` tries again."""
        with suppress(OSError):
            self._staged(number).unlink(missing_ok=True)
        if not self.path(number).exists():
            shutil.rmtree(item_files.folder_of(self.path(number)), ignore_errors=True)

    def prune(self) -> None:
        """Delete what is no longer kept. A damaged snapshot takes no whole one's place."""
        with self._writing():
            if not (whole := self.whole_snapshots()):
                return
            retention = whole[-1].manifest.retention or Retention()
            kept = retention.kept({s.number: s.manifest.age for s in whole})
            oldest_recent = whole[-retention.keep_snapshots :][0].number
            for number in self.numbers():
                if number < oldest_recent and number not in kept:
                    self._delete(number)

    def rewrite(
        self, base: int, engine: Engine, checkpoint: Checkpoint, exclusion: Exclusion
    ) -> Snapshot:
        """Replace the snapshots after `base` with one that an exclusion has been applied to.

        A crash leaves either no change, or a decision that the next `lock` carries out.
        """
        rewrite = _Rewrite(base, self.next_number(), [*self.exclusions(), exclusion])
        self.prepare(rewrite.number, engine)
        self.stage(rewrite.number, engine, checkpoint)
        with self._writing():
            disk.write_whole(self.directory / REWRITE, msgspec.json.encode(rewrite))
            self._finish_rewrite()
        return self.snapshot(rewrite.number)

    def _finish_rewrite(self) -> None:
        rewrite = msgspec.json.decode((self.directory / REWRITE).read_bytes(), type=_Rewrite)
        if self._staged(rewrite.number).exists():
            self.adopt(rewrite.number)
        disk.write_whole(self.directory / EXCLUSIONS, msgspec.json.encode(rewrite.exclusions))
        for number in self.numbers():
            if rewrite.base < number < rewrite.number:
                self._delete(number)
        disk.sync(self.directory)
        (self.directory / REWRITE).unlink()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer, and finish or clear away what a killed one left."""
        partitions.refuse_sharded(self.directory, self.names())
        try:
            with self._writing():
                self._lock.acquire()
                if (self.directory / REWRITE).exists():
                    self._finish_rewrite()
                self._clear_leftovers()
            yield
        finally:
            self._close_database()
            self._lock.release()

    def _clear_leftovers(self) -> None:
        for path in self.directory.glob("*.partial"):
            path.unlink(missing_ok=True)
        for folder in [*self._tenures().values(), *self._unused_items().values()]:
            shutil.rmtree(folder)
        if (self.directory / WORKING_ITEMS).exists():
            shutil.rmtree(self.directory / WORKING_ITEMS)

    def _tenures(self) -> dict[int, Path]:
        matches = filter(None, map(TENURE.fullmatch, self.names()))
        return {int(match[1]): self.directory / match[0] for match in matches}

    def _unused_items(self) -> dict[int, Path]:
        """Return the folders of items that have no snapshot, by its number."""
        snapshots = {x.with_suffix(".snapshot"): x for x in self.directory.glob("*.items")}
        return {
            int(snapshot.stem): folder
            for snapshot, folder in snapshots.items()
            if NAME.fullmatch(snapshot.name) and not snapshot.exists()
        }

    def _new_manifest(self, number: int, engine: Engine, checkpoint: Checkpoint) -> format.Manifest:
        """Describe a snapshot that is about to be written, as the successor of the newest."""
        # This may run in a forked child, where logging could wait for another thread's lock.
        now, earlier = time.time(), self.snapshots(warn=False)
        before = earlier[-1].manifest if earlier else format.Manifest(now, checkpoint)
        earlier_items = item_files.folder_of(earlier[-1].path) if earlier else self.directory
        items = item_files.folder_of(self.path(number))
        # Release 0.1.0 did not record how many it kept.
        as_many_as_found = Retention(max(Retention().keep_snapshots, len(earlier)))
        return format.Manifest(
            created=now,
            checkpoint=checkpoint,
            age=before.age + max(now - before.created, 0),
            retention=self._retention or before.retention or as_many_as_found,
            items=item_files.describe(items, earlier_items, before.items),
        )

    def _delete(self, number: int) -> None:
        self.path(number).unlink()
        self._known_whole.pop(number, None)
        if (items := item_files.folder_of(self.path(number))).exists():
            shutil.rmtree(items)

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _staged(self, number: int) -> Path:
        return self._scratch / self.path(number).with_suffix(".partial").name

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot write to {self.directory}: {error.strerror}") from error
