"""The snapshot file: a preamble, page-aligned arrays, and a JSON manifest.

Every byte that is read back is under a CRC-32C. See docs/snapshots.md for the layout.
"""

import errno
import math
import mmap
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np
from crc32c import crc32c

from streamxml.errors import StateError
from streamxml.state import disk
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.footprint import Footprint
from streamxml.state.retention import Retention

MAGIC = b"STREAMXL"
VERSION = 2
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, and the manifest's checksum, offset, length
ALIGNMENT = 4096
MADV_POPULATE_READ = 22
NUMERIC_KINDS = "biuf"

_Size = Annotated[int, msgspec.Meta(ge=0)]
_FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]


class DamagedSnapshot(StateError):
    """The file is not a whole snapshot. An older one may be."""


class Section(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[_Size, ...]
    offset: _Size
    checksum: int

    def size(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


class ItemFile(msgspec.Struct, frozen=True):
    size: int
    checksum: int


class Manifest(msgspec.Struct, frozen=True):
    created: float
    checkpoint: Checkpoint
    sections: dict[str, Section] = {}
    items: dict[_FileName, ItemFile] = {}
    """The files of the items on disk, which are in a folder beside the snapshot."""
    age: float = 0.0
    """The seconds since the state's first snapshot."""
    retention: Retention | None = None
    footprint: Footprint | None = None
    """Only a sharded learner leaves one."""


Contents = tuple[Manifest, dict[str, np.ndarray]]

MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {
    1: lambda contents: contents,  # Version 2 may have items on disk, which 1 would overlook.
}
"""Version n to the function that turns its contents into those of version n + 1."""


def write(file: BinaryIO, manifest: Manifest, arrays: Mapping[str, np.ndarray]) -> None:
    """Write a snapshot to an empty file, with a section in its manifest for each array."""
    sections = {}
    file.seek(PREAMBLE.size)
    for name, array in arrays.items():
        offset = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        checksum = disk.write_sparse(file, data)
        sections[name] = Section(array.dtype.str, array.shape, offset, checksum)
    encoded = msgspec.json.encode(msgspec.structs.replace(manifest, sections=sections))
    offset = file.tell()
    file.write(encoded)
    file.seek(0)
    file.write(PREAMBLE.pack(MAGIC, VERSION, crc32c(encoded), offset, len(encoded)))


def size_of(path: Path) -> int:
    with _refusing(path):
        return path.stat().st_size


def read_manifest(path: Path) -> Manifest:
    """Return the manifest alone, without checking the arrays."""
    with _refusing(path), path.open("rb") as file:
        return manifest_in(file)


def manifest_in(file: BinaryIO) -> Manifest:
    """As `read_manifest`, for a file that is open. It raises ValueError for a damaged one."""
    return _manifest(file)[0]


def verify(path: Path) -> Manifest:
    """Return the manifest after checking every checksum, in constant memory."""
    with _refusing(path), path.open("rb") as file:
        manifest, _ = _manifest(file)
        for name, section in manifest.sections.items():
            file.seek(section.offset)
            if disk.checksum_of(file, section.size()) != section.checksum:
                raise ValueError(f"{name} fails its checksum")
        return manifest


def read(path: Path) -> Contents:
    """Return the manifest and the checked arrays, as copy-on-write mappings of the file."""
    with _refusing(path), path.open("rb") as file:
        manifest, version = _manifest(file)
        data = _map(file)
        contents = manifest, {n: _array(data, n, at) for n, at in manifest.sections.items()}
        for step in range(version, VERSION):
            contents = MIGRATIONS[step](contents)
        return contents


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, SyntaxError) as error:
        raise DamagedSnapshot(f"the snapshot {path} is damaged: {error}") from error
    except OSError as error:
        raise StateError(f"cannot read the snapshot {path}: {error.strerror}") from error
    except StateError as error:
        raise StateError(f"cannot read the snapshot {path}: {error}") from error


def _map(file: BinaryIO) -> memoryview:
    """Map a file, and page it in now, so that a page that cannot be had is an error.

    On a tmpfs, even reading a hole takes space. Were there none, a later read would be a SIGBUS.
    """
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    try:
        data.madvise(MADV_POPULATE_READ)
    except OSError as error:
        if error.errno == errno.EFAULT:
            raise StateError("its file system is full or failing, so it cannot be mapped") from None
        if error.errno != errno.EINVAL:  # Only Linux 5.14 and later know the advice.
            raise
    return memoryview(data)


def _manifest(file: BinaryIO) -> tuple[Manifest, int]:
    """Return the manifest, and the version of the format."""
    if (size := file.seek(0, os.SEEK_END)) < PREAMBLE.size:
        raise ValueError("it is cut short")
    file.seek(0)
    magic, version, checksum, offset, length = PREAMBLE.unpack(file.read(PREAMBLE.size))
    if magic != MAGIC:
        raise ValueError("it does not start like a snapshot")
    if offset + length != size:
        raise ValueError(f"it has {size:,} bytes and should have {offset + length:,}")
    file.seek(offset)
    if crc32c(manifest := file.read()) != checksum:
        raise ValueError("its manifest fails its checksum")
    if version != VERSION and version not in MIGRATIONS:
        raise StateError(f"it has format {version}, and this streamxml reads format {VERSION}")
    return msgspec.json.decode(manifest, type=Manifest), version


def _array(data: memoryview, name: str, section: Section) -> np.ndarray:
    dtype = np.dtype(section.dtype)
    if dtype.kind not in NUMERIC_KINDS or not dtype.isnative:
        raise ValueError(f"{name} has the type {section.dtype}")
    raw = data[section.offset : section.offset + section.size()]
    if crc32c(raw) != section.checksum:
        raise ValueError(f"{name} fails its checksum")
    return np.frombuffer(raw, dtype).reshape(section.shape)
