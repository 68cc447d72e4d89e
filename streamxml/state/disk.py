"""Write files so that they outlast a power cut, and check them a piece at a time."""

import os
from pathlib import Path
from typing import BinaryIO

from crc32c import crc32c

CHUNK_BYTES = 1 << 18
_ZEROS = bytes(CHUNK_BYTES)


def sync(path: Path) -> None:
    """Make a file's content durable, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    source.rename(target)
    sync(target.parent)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file's content, whole or not at all."""
    staged = path.with_name(f"{path.name}.partial")
    staged.write_bytes(content)
    sync(staged)
    rename(staged, path)


def write_sparse(file: BinaryIO, data: memoryview) -> int:
    """Write with holes for long runs of zeros, which take no disk space. Return the checksum."""
    checksum = 0
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        checksum = crc32c(chunk, checksum)
        if _ZEROS.startswith(chunk):
            file.seek(len(chunk), os.SEEK_CUR)
        else:
            file.write(chunk)
    return checksum


def checksum_of(file: BinaryIO, size: int) -> int:
    """Return the CRC-32C of the next `size` bytes."""
    checksum = 0
    while chunk := file.read(min(size, CHUNK_BYTES)):
        checksum, size = crc32c(chunk, checksum), size - len(chunk)
    return checksum
