"""The order in which partitions were read, so that a replay rebuilds the very same model.

It is a hint, and is never synced: without it each event is still learned exactly once.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from streamxml.state.checkpoint import Checkpoint
from streamxml.state.store import Store

log = logging.getLogger(__name__)

Run = tuple[str, int]
"""A partition, and the offset up to which it was read."""
COMMANDS = "label commands"
"""In place of a partition: a stopped learner was given commands, up to this many in all."""


class OrderLog:
    """One file for each snapshot, with a line for each run of records that followed it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._number = max(self._numbers(), default=0)
        self._failing = False

    def read(self, snapshot: int) -> list[Run]:
        """Return the runs since a snapshot. The last few may never have been committed."""
        numbers = self._numbers()
        # A snapshot that a command made, or one of files, has no file of its own.
        first = max((number for number in numbers if number <= snapshot), default=0)
        return [run for number in numbers if number >= first for run in self._runs(number)]

    def reaches_the_start(self) -> bool:
        return self._path(0).exists()

    def append(self, runs: Sequence[Run]) -> None:
        with self._best_effort(), self._path(self._number).open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(runs))

    def trim(self, committed: Checkpoint) -> None:
        """Drop the runs that were never committed, since they may now come in another order."""
        path, runs = self._path(self._number), self._runs(self._number)
        kept = [
            (name, end) for name, end in runs if name == COMMANDS or end <= committed.offset(name)
        ]
        if path.exists():
            with self._best_effort():
                staged = path.with_suffix(".order.partial")
                staged.write_bytes(msgspec.json.Encoder().encode_lines(kept))
                staged.rename(path)

    def rotate(self, snapshot: int) -> None:
        """Start the file of a new snapshot, and delete those that no snapshot needs."""
        self._number = snapshot
        oldest = min(self._store.numbers(), default=0)
        with self._best_effort():
            for number in [n for n in self._numbers() if n <= oldest][:-1]:
                self._path(number).unlink()

    def _numbers(self) -> list[int]:
        stems = (path.stem for path in self._store.directory.glob("*.order"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, number: int) -> Path:
        return self._store.path(number).with_suffix(".order")

    def _runs(self, number: int) -> list[Run]:
        runs, decode = [], msgspec.json.Decoder(Run).decode
        with suppress(OSError, ValueError):  # A missing file or a torn line ends the hint.
            for line in self._path(number).read_bytes().splitlines():
                runs.append(decode(line))
        return runs

    @contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._failing:
                log.warning("cannot record the order of partitions: %s", error)
            self._failing = True
        else:
            self._failing = False
