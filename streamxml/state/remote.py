"""An object store that holds snapshots, and the cache through which replicas read it."""

import copy
import fcntl
import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from streamxml.errors import SettingsError, StateError
from streamxml.state import disk, format
from streamxml.state.folder import NAME

KEEP_CACHED = 2
UPLOAD_BLOCK_BYTES = 1 << 23
DOWNLOAD_BLOCK_BYTES = 1 << 25
MOST_BLOCKS = 9000
"""S3 takes an object in at most 10,000 parts."""
_LOGIN = re.compile(r"[^/\s:]*:[^/\s]*@")


class Remote:
    """A folder of snapshots at a path, or at any URL that fsspec can open."""

    def __init__(self, url: str, options: Mapping[str, Any] = {}) -> None:
        import fsspec

        try:
            self._fs, self._root = fsspec.url_to_fs(url, use_listings_cache=False, **options)
        except (ImportError, ValueError, TypeError) as error:
            raise SettingsError(
                f"cannot open the snapshot store: {_public(error)} "
                "(S3 needs streamxml's `s3` extra)"
            ) from error
        self._local = "file" in self._fs.protocol
        self.name = self._root if self._local else _public(self._fs.unstrip_protocol(self._root))
        """The location without any credentials that its URL had."""

    def folder(self, name: str) -> Self:
        """Return the snapshots in a folder of this one."""
        inner = copy.copy(self)
        inner._root, inner.name = f"{self._root.rstrip('/')}/{name}", f"{self.name}/{name}"
        return inner

    def versions(self) -> list[tuple[str, str]]:
        """Return each snapshot's name and a tag that changes with its content, newest first."""
        found = {}
        for entry in self._entries():
            if match := NAME.fullmatch(_name(entry)):
                marks = [entry.get(key) for key in ("size", "mtime", "ETag", "etag", "created")]
                tag = hashlib.sha256(repr([self.name, marks]).encode()).hexdigest()[:16]
                found[int(match[1])] = (match[0], tag)
        return [found[number] for number in sorted(found, reverse=True)]

    def names(self, folder: str = "") -> list[str]:
        return [_name(entry) for entry in self._entries(folder)]

    def upload(self, path: Path, name: str) -> None:
        """Send a file a block at a time. It appears whole or not at all."""
        target = f"{self._root}/{name}"
        with self._reaching(), path.open("rb") as source:
            if self._local:  # An object appears whole, but a file needs a rename for that.
                _copy_to_file(source, staged := Path(f"{target}.partial"))
                disk.rename(staged, Path(target))
                return
            block = max(UPLOAD_BLOCK_BYTES, path.stat().st_size // MOST_BLOCKS)
            sink = self._fs.open(target, "wb", block_size=block, autocommit=False)
            try:
                shutil.copyfileobj(source, sink, block)
                sink.close()
            except BaseException:
                sink.discard()
                raise
            sink.commit()

    def download(self, name: str, path: Path) -> None:
        with self._reaching(), self._fs.open(f"{self._root}/{name}", cache_type="none") as source:
            _copy_to_file(source, path)

    def manifest(self, name: str) -> format.Manifest:
        """Read a snapshot's manifest, and nothing else of it."""
        with self._reaching(), self._fs.open(f"{self._root}/{name}", cache_type="none") as source:
            try:
                return format.manifest_in(source)
            except ValueError as error:
                raise format.DamagedSnapshot(f"{self.name}/{name} is damaged: {error}") from error

    def delete(self, name: str) -> None:
        with self._reaching():
            self._fs.rm_file(f"{self._root}/{name}")

    def fetch(self, name: str, tag: str, cache: Path) -> Path:
        """Return a local file. Replicas that share `cache` map one file, and so share memory."""
        if self._local:
            return Path(self._root, name)
        folder = cache / hashlib.sha256(self.name.encode()).hexdigest()[:16]
        path = folder / f"{tag}-{name}"
        with self._reaching():
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    self.download(name, folder / "download")
                    (folder / "download").rename(path)
                by_age = sorted(folder.glob("*.snapshot"), key=lambda file: file.stat().st_mtime)
                for old in set(by_age[:-KEEP_CACHED]) - {path}:
                    old.unlink()
        return path

    def _entries(self, folder: str = "") -> list[dict[str, Any]]:
        with self._reaching():
            try:
                return self._fs.ls(f"{self._root}/{folder}".rstrip("/"), detail=True)
            except FileNotFoundError:
                return []

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except StateError:
            raise
        except Exception as error:  # Each fsspec backend raises its own kinds.
            reason = _public(error)
            raise StateError(f"cannot use the snapshots at {self.name}: {reason}") from error


def _name(entry: dict[str, Any]) -> str:
    return entry["name"].rpartition("/")[2]


def _copy_to_file(source: BinaryIO, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(
        missing_ok=True
    )  # It may be a hard link, whose other names must keep their content.
    with path.open("wb") as file:
        while block := source.read(DOWNLOAD_BLOCK_BYTES):
            disk.write_sparse(file, memoryview(block))
            del block  # Or it would be held while the next one is read.
        file.truncate()
    disk.sync(path)


def _public(text: object) -> str:
    """Drop the user and password of a URL, which some of fsspec's backends keep in their paths."""
    return _LOGIN.sub("", str(text))
