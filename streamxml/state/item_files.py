"""The folder beside a snapshot that holds its items on disk.

The item database never changes a file that it has written, so snapshots share files by hard links.
"""

from collections.abc import Mapping
from pathlib import Path

from streamxml.state import disk
from streamxml.state.format import DamagedSnapshot, ItemFile


def folder_of(snapshot: Path) -> Path:
    return snapshot.with_suffix(".items")


def describe(
    folder: Path, earlier_folder: Path, earlier: Mapping[str, ItemFile]
) -> dict[str, ItemFile]:
    """List a folder's files. Those that it shares with an earlier folder are not read again."""
    files = {}
    for path in sorted(folder.glob("*")):
        twin = earlier_folder / path.name
        is_shared = path.name in earlier and twin.exists() and twin.samefile(path)
        files[path.name] = earlier[path.name] if is_shared else _measure(path)
    return files


def check(snapshot: Path, files: Mapping[str, ItemFile], *, checksums: bool) -> None:
    """Raise DamagedSnapshot unless each file is there, with its size and perhaps its checksum."""
    for name, expected in files.items():
        path = folder_of(snapshot) / name
        if not path.is_file() or path.stat().st_size != expected.size:
            raise DamagedSnapshot(f"the snapshot {snapshot} is damaged: {path} is missing or cut")
        if checksums and _measure(path) != expected:
            raise DamagedSnapshot(f"the snapshot {snapshot} is damaged: {path} fails its checksum")


def _measure(path: Path) -> ItemFile:
    size = path.stat().st_size
    with path.open("rb") as file:
        return ItemFile(size, disk.checksum_of(file, size))
