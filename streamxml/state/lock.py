"""The lock that makes one process the only writer of a state folder."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from streamxml.errors import StateError


class StateInUse(StateError):
    """Another process is learning into this directory."""

    exit_code = 6


class FolderLock:
    """Sharded learners share it, since Kafka fences them, and a frozen one would never let go."""

    def __init__(self, directory: Path, shared: bool = False) -> None:
        self._mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._path = directory / "lock"
        self._file: IO[str] | None = None

    @property
    def is_held(self) -> bool:
        return self._file is not None

    def acquire(self) -> None:
        """Take the lock, or take it again if the folder was moved or deleted under its holder."""
        with suppress(FileNotFoundError):
            if self._file and os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
                return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = self._path.open("a+")
        try:
            fcntl.flock(file, self._mode | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise StateInUse(f"another learner is using the state {self._path.parent}") from None
        self.release()
        self._file = file

    def release(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def __enter__(self) -> None:
        try:
            self.acquire()
        except OSError as error:
            raise StateError(f"cannot write to {self._path.parent}: {error.strerror}") from error

    def __exit__(self, *_: object) -> None:
        self.release()
