"""The store of one partition of a sharded state, which passes from learner to learner."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.footprint import footprint_of
from streamxml.state.format import Manifest
from streamxml.state.lock import FolderLock
from streamxml.state.retention import Retention
from streamxml.state.store import REWRITE, Store

FENCED = ".fenced"


class Tenure(NamedTuple):
    """A learner's time as the owner of a task."""

    number: int
    """Above that of every earlier owner."""
    reserved: int
    """No snapshot that an earlier owner began has a number above this."""


class TaskStore(Store):
    """Each owner stages snapshots in a folder of its own, which the next owner takes away.

    An owner that was frozen in the middle of a save therefore has nothing left to rename.
    """

    def __init__(self, directory: Path, retention: Retention, tenure: Tenure) -> None:
        super().__init__(directory, retention)
        self._lock = FolderLock(directory, shared=True)
        self._scratch = directory / f"{tenure.number}.tenure"
        self._tenure = tenure

    def is_fenced(self) -> bool:
        return not self._scratch.exists() and max(self._tenures(), default=0) > self._tenure.number

    @contextmanager
    def lock(self) -> Iterator[None]:
        if (self.directory / REWRITE).exists():
            with Store(self.directory).lock():
                pass  # That finishes the undo or forget that was killed.
        with super().lock():
            yield

    def _clear_leftovers(self) -> None:
        """This owner may itself have a successor by now, so it touches only what came before."""
        for number, folder in self._tenures().items():
            if number <= self._tenure.number:
                with suppress(FileNotFoundError):  # Its owner has just left.
                    folder.rename(f"{folder}-{self._tenure.number}{FENCED}")
        unused = [x for n, x in self._unused_items().items() if n <= self._tenure.reserved]
        for folder in [*self.directory.glob(f"*{FENCED}"), *unused]:
            shutil.rmtree(folder, ignore_errors=True)
        self._scratch.mkdir()

    def _new_manifest(self, number: int, engine: Engine, checkpoint: Checkpoint) -> Manifest:
        manifest = super()._new_manifest(number, engine, checkpoint)
        return replace(manifest, footprint=footprint_of(engine))
