"""The snapshot file: a preamble, page-aligned arrays, and a JSON manifest.

Every byte that is read back is under a CRC-32C. See docs/snapshots.md for the layout.
"""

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
from streamxml.state.checkpoint import Checkpoint

MAGIC = b"STREAMXL"
VERSION = 1
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, and the manifest's checksum, offset, length
ALIGNMENT = 4096
CHUNK_BYTES = 1 << 18
NUMERIC_KINDS = "biuf"

_ZEROS = bytes(CHUNK_BYTES)
_Size = Annotated[int, msgspec.Meta(ge=0)]


class DamagedSnapshot(StateError):
    """The file is not a whole snapshot. An older one may be."""


class Section(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[_Size, ...]
    offset: _Size
    checksum: int


class Manifest(msgspec.Struct, frozen=True):
    created: float
    checkpoint: Checkpoint
    sections: dict[str, Section]


Contents = tuple[Manifest, dict[str, np.ndarray]]

MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {}
"""Version n to the function that turns its contents into those of version n + 1."""


def write(
    file: BinaryIO, checkpoint: Checkpoint, arrays: Mapping[str, np.ndarray], created: float
) -> None:
    """Write a snapshot to an empty file. Runs of zeros become holes, which take no disk space."""
    sections = {}
    file.seek(PREAMBLE.size)
    for name, array in arrays.items():
        offset = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
        checksum = _write_sparse(file, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        sections[name] = Section(array.dtype.str, array.shape, offset, checksum)
    manifest = msgspec.json.encode(Manifest(created, checkpoint, sections))
    offset = file.tell()
    file.write(manifest)
    file.seek(0)
    file.write(PREAMBLE.pack(MAGIC, VERSION, crc32c(manifest), offset, len(manifest)))


def _write_sparse(file: BinaryIO, data: memoryview) -> int:
    checksum = 0
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        checksum = crc32c(chunk, checksum)
        if _ZEROS.startswith(chunk):
            file.seek(len(chunk), os.SEEK_CUR)
        else:
            file.write(chunk)
    return checksum


def read_manifest(path: Path) -> Manifest:
    """Return the manifest alone, without checking the arrays."""
    with _refusing(path):
        return _manifest(_map(path))[0]


def read(path: Path) -> Contents:
    """Return the manifest and the checked arrays, as copy-on-write mappings of the file."""
    with _refusing(path):
        data = _map(path)
        manifest, version = _manifest(data)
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


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < PREAMBLE.size:
            raise ValueError("it is cut short")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def _manifest(data: memoryview) -> tuple[Manifest, int]:
    """Return the manifest, and the version of the format."""
    magic, version, checksum, offset, length = PREAMBLE.unpack_from(data)
    if magic != MAGIC:
        raise ValueError("it does not start like a snapshot")
    if offset + length != len(data):
        raise ValueError(f"it has {len(data):,} bytes and should have {offset + length:,}")
    if crc32c(data[offset:]) != checksum:
        raise ValueError("its manifest fails its checksum")
    if version != VERSION and version not in MIGRATIONS:
        raise StateError(f"it has format {version}, and this streamxml reads format {VERSION}")
    return msgspec.json.decode(data[offset:], type=Manifest), version


def _array(data: memoryview, name: str, section: Section) -> np.ndarray:
    dtype = np.dtype(section.dtype)
    if dtype.kind not in NUMERIC_KINDS or not dtype.isnative:
        raise ValueError(f"{name} has the type {section.dtype}")
    raw = data[section.offset : section.offset + dtype.itemsize * math.prod(section.shape)]
    if crc32c(raw) != section.checksum:
        raise ValueError(f"{name} fails its checksum")
    return np.frombuffer(raw, dtype).reshape(section.shape)
