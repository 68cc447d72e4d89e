"""What a state folder holds, for any process to read."""

import logging
import os
import re
from pathlib import Path

import msgspec

from streamxml.errors import StateError
from streamxml.state import format, item_files
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.exclusions import Exclusion
from streamxml.state.label_times import Span

log = logging.getLogger(__name__)

NAME = re.compile(r"(\d{8,})\.snapshot")
EXCLUSIONS = "exclusions.json"


class Snapshot(msgspec.Struct, frozen=True):
    number: int
    path: Path
    size: int
    manifest: format.Manifest
    settings_changed: bool = False
    """Whether it was just loaded under other settings than its own."""

    @property
    def created(self) -> float:
        return self.manifest.created

    @property
    def checkpoint(self) -> Checkpoint:
        return self.manifest.checkpoint

    @property
    def label_times(self) -> list[Span]:
        """Where the labels' times were not recorded, any time up to the snapshot's is assumed."""
        recorded = self.checkpoint.label_times
        return [(0.0, self.created)] if recorded is None else recorded


class Folder:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        self._known_whole: dict[int, tuple[int, int]] = {}
        """The size and time of change of each snapshot when it was last written or checked."""

    def path(self, number: int) -> Path:
        return self.directory / f"{number:08d}.snapshot"

    def names(self) -> list[str]:
        return [path.name for path in self.directory.glob("*")]

    def numbers(self) -> list[int]:
        """Return the number of every snapshot, whole or not, oldest first."""
        matches = (NAME.fullmatch(path.name) for path in self.directory.glob("*.snapshot"))
        return sorted(int(match[1]) for match in matches if match)

    def snapshot(self, number: int) -> Snapshot:
        """Describe a snapshot from its manifest, without checking the rest."""
        path = self.path(number)
        return Snapshot(number, path, format.size_of(path), format.read_manifest(path))

    def snapshots(self, *, warn: bool = True) -> list[Snapshot]:
        """Return the snapshots whose manifest can be read, oldest first."""
        found = []
        for number in self.numbers():
            try:
                found.append(self.snapshot(number))
            except StateError as error:
                if warn:
                    log.warning("%s", error)
        return found

    def whole_snapshots(self) -> list[Snapshot]:
        """Return those that pass their checksums. Each is read through once, until it changes."""
        found = []
        for snapshot in self.snapshots():
            try:
                if self._known_whole.get(snapshot.number) != _stamp(snapshot.path):
                    format.verify(snapshot.path)
                    item_files.check(snapshot.path, snapshot.manifest.items, checksums=True)
                item_files.check(snapshot.path, snapshot.manifest.items, checksums=False)
            except StateError as error:
                log.warning("%s", error)
            else:
                self._note_whole(snapshot.number)
                found.append(snapshot)
        return found

    def exclusions(self) -> list[Exclusion]:
        path = self.directory / EXCLUSIONS
        try:
            return msgspec.json.decode(path.read_bytes(), type=list[Exclusion])
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise StateError(f"cannot read {path}: {error}") from error

    def _note_whole(self, number: int) -> None:
        self._known_whole[number] = _stamp(self.path(number))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
