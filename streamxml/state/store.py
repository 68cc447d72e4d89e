"""A directory of numbered snapshots."""

import fcntl
import json
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.events.commands import LabelCommand
from streamxml.state import format
from streamxml.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

KEEP = 3
NAME = re.compile(r"(\d{8,})\.snapshot")
ENGINE_SECTION = "engine.json"


class StateInUse(StateError):
    """Another process is learning into this directory."""

    exit_code = 6


class Snapshot(msgspec.Struct, frozen=True):
    number: int
    path: Path
    created: float
    """Seconds since the epoch."""
    size: int
    checkpoint: Checkpoint


def load_file(
    path: Path, settings: EngineSettings | None = None, frozen: bool = False
) -> tuple[Engine, format.Manifest]:
    """Return the engine in one snapshot file. A frozen engine runs on the file's own pages."""
    manifest, arrays = format.read(path)
    try:
        meta = json.loads(arrays.pop(ENGINE_SECTION).tobytes())
    except (KeyError, ValueError) as error:
        raise format.DamagedSnapshot(f"the snapshot {path} holds no engine") from error
    engine = Engine.from_state(meta, arrays, settings=settings, frozen=frozen)
    saved, now = meta["settings"]["model"], msgspec.to_builtins(engine.settings.model)
    for name in ("tail", "options"):
        if saved[name] != now[name]:
            log.warning(
                "the model was saved with %s %s, and now has %s", name, saved[name], now[name]
            )
    return engine, manifest


class Store:
    """Any number of processes may read a store. The one that writes holds `lock()`.

    Without `keep`, a save leaves at least as many snapshots as it found: the folder may be that of
    a learner which keeps more than the default.
    """

    def __init__(self, directory: str | os.PathLike[str], keep: int | None = None) -> None:
        self.directory = Path(directory)
        self.keep = keep or max(KEEP, len(self.numbers()))

    def path(self, number: int) -> Path:
        return self.directory / f"{number:08d}.snapshot"

    def numbers(self) -> list[int]:
        """Return the number of every snapshot, whole or not, oldest first."""
        matches = (NAME.fullmatch(path.name) for path in self.directory.glob("*.snapshot"))
        return sorted(int(match[1]) for match in matches if match)

    def next_number(self) -> int:
        return max(self.numbers(), default=0) + 1

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots whose manifest can be read, oldest first."""
        found = []
        for number in self.numbers():
            try:
                found.append(self._describe(number, format.read_manifest(self.path(number))))
            except StateError as error:
                log.warning("%s", error)
        return found

    def load(
        self,
        settings: EngineSettings | None = None,
        *,
        frozen: bool = False,
        number: int | None = None,
    ) -> tuple[Engine, Snapshot]:
        """Return the engine in snapshot `number`, or else in the newest whole snapshot."""
        numbers = self.numbers()
        if not numbers:
            raise StateError(f"there is no snapshot in {self.directory}")
        if number is not None and number not in numbers:
            kept = ", ".join(map(str, numbers))
            raise StateError(f"there is no snapshot {number} in {self.directory}, only {kept}")
        damage = []
        for candidate in reversed(numbers) if number is None else [number]:
            try:
                engine, manifest = load_file(self.path(candidate), settings, frozen)
            except format.DamagedSnapshot as error:
                damage.append(str(error))
                continue
            for reason in damage:
                log.warning("%s; using snapshot %d", reason, candidate)
            return engine, self._describe(candidate, manifest)
        raise StateError("; ".join(damage))

    def save(self, engine: Engine, checkpoint: Checkpoint | None = None) -> Snapshot:
        """Add a snapshot, whole or not at all, and drop the oldest beyond `keep`."""
        with self._writing():
            number = self.next_number()
            self.stage(number, engine, checkpoint or Checkpoint())
            return self.adopt(number)

    def stage(self, number: int, engine: Engine, checkpoint: Checkpoint) -> None:
        """Write a snapshot to disk under a name that readers ignore."""
        meta, arrays = engine.state()
        sections = {ENGINE_SECTION: np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays}
        with self._writing():
            self.directory.mkdir(parents=True, exist_ok=True)
            try:
                with self._staged(number).open("xb") as file:
                    format.write(file, checkpoint, sections, time.time())
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                self.discard(number)
                raise

    def adopt(self, number: int) -> Snapshot:
        """Make a staged snapshot the newest."""
        with self._writing():
            self._staged(number).rename(self.path(number))
            directory = os.open(self.directory, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
            for old in self.numbers()[: -self.keep]:
                self.path(old).unlink()
        return self._describe(number, format.read_manifest(self.path(number)))

    def discard(self, number: int) -> None:
        self._staged(number).unlink(missing_ok=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer, and clear away what a killed one left."""
        with self._writing():
            self.directory.mkdir(parents=True, exist_ok=True)
            file = (self.directory / "lock").open("a")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StateInUse(f"another learner is using the state {self.directory}") from None
            for leftover in self.directory.glob("*.partial"):
                leftover.unlink(missing_ok=True)
            yield

    def amend(self, commands: Sequence[LabelCommand]) -> Snapshot:
        """Apply label commands to a state that no learner is using, as a new snapshot."""
        with self.lock():
            engine, newest = self.load()
            engine.apply(commands)
            history = newest.checkpoint.commands + msgspec.to_builtins(list(commands))
            return self.save(engine, msgspec.structs.replace(newest.checkpoint, commands=history))

    def roll_back(self, number: int) -> Snapshot:
        """Forget the events learned since snapshot `number`, but not the label commands.

        The result is a new snapshot with the old model and the newest positions.
        """
        with self.lock():
            engine, old = self.load(number=number)
            newest = self.snapshots()[-1].checkpoint
            since = newest.commands[len(old.checkpoint.commands) :]
            engine.apply(msgspec.convert(since, list[LabelCommand]))
            return self.save(engine, msgspec.structs.replace(newest, rolled_back=True))

    def export(self, target: "Store", threshold: float) -> tuple[Snapshot, Snapshot]:
        """Copy the published model, pruned, to an empty store. Return the original and the copy."""
        engine, original = self.load(frozen=True)
        if target.numbers():
            raise StateError(f"{target.directory} already has a snapshot: export to a new folder")
        engine.prune(threshold)
        kept = msgspec.structs.replace(original.checkpoint, positions={}, rolled_back=False)
        with target.lock():
            target.stage(original.number, engine, kept)
            return original, target.adopt(original.number)

    def _staged(self, number: int) -> Path:
        return self.path(number).with_suffix(".partial")

    def _describe(self, number: int, manifest: format.Manifest) -> Snapshot:
        path = self.path(number)
        return Snapshot(number, path, manifest.created, path.stat().st_size, manifest.checkpoint)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot write to {self.directory}: {error.strerror}") from error
