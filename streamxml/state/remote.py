"""Copy snapshots to an object store, and find the newest for a replica."""

import fcntl
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamxml.errors import SettingsError, StateError
from streamxml.state.store import NAME

KEEP_CACHED = 2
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

    def versions(self) -> list[tuple[str, str]]:
        """Return each snapshot's name and a tag that changes with its content, newest first."""
        with self._reaching():
            try:
                entries = self._fs.ls(self._root, detail=True)
            except FileNotFoundError:
                return []
        found = {}
        for entry in entries:
            if match := NAME.fullmatch(entry["name"].rpartition("/")[2]):
                marks = [entry.get(key) for key in ("size", "mtime", "ETag", "etag", "created")]
                tag = hashlib.sha256(repr([self.name, marks]).encode()).hexdigest()[:16]
                found[int(match[1])] = (match[0], tag)
        return [found[number] for number in sorted(found, reverse=True)]

    def put(self, path: Path, keep: int) -> None:
        """Upload a snapshot, and delete all but the newest `keep`."""
        target = f"{self._root}/{path.name}"
        with self._reaching():
            if self._local:  # An object appears whole, but a file needs a rename for that.
                self._fs.makedirs(self._root, exist_ok=True)
                self._fs.put_file(str(path), f"{target}.partial")
                self._fs.mv(f"{target}.partial", target)
            else:
                self._fs.put_file(str(path), target)
        names = [name for name, _ in self.versions()]
        if names[:1] != [path.name]:
            raise StateError(f"{self.name} holds later snapshots of another state: empty it")
        with self._reaching():
            for name in names[keep:]:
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
                    self._fs.get_file(f"{self._root}/{name}", str(folder / "download"))
                    (folder / "download").rename(path)
                by_age = sorted(folder.glob("*.snapshot"), key=lambda file: file.stat().st_mtime)
                for old in set(by_age[:-KEEP_CACHED]) - {path}:
                    old.unlink()
        return path

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each fsspec backend raises its own kinds.
            reason = _public(error)
            raise StateError(f"cannot use the snapshots at {self.name}: {reason}") from error


def _public(text: object) -> str:
    """Drop the user and password of a URL, which some of fsspec's backends keep in their paths."""
    return _LOGIN.sub("", str(text))
