"""Transports without a broker: any iterator of records, and files or pipes on top of that."""

import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from crc32c import crc32c

from streamxml.codecs.settings import FieldMapping
from streamxml.errors import SettingsError, StreamxmlError
from streamxml.events.record import Record
from streamxml.files.reading import display_name, read_records
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.transport.base import Gap, RecordBatch

log = logging.getLogger(__name__)

READ_AHEAD = 4
Lines = Sequence[tuple[int, bytes]]
Step = tuple[RecordBatch, dict[str, Position]]
"""A batch, and the positions that change with it."""


class StreamTransport:
    """Implements `base.Transport` over batches of (line, record), and a sink for predictions.

    A thread does the reading, so that a quiet pipe holds up neither snapshots nor a stop.
    """

    inputs: Sequence[str] = ()
    replays = False
    skipped = 0

    def __init__(
        self, name: str, batches: Iterable[Lines], sink: Callable[[list[bytes]], object]
    ) -> None:
        self._name = name
        self._batches = batches
        self._sink = sink
        self._queue: queue.Queue[Step | Exception | None] = queue.Queue(READ_AHEAD)
        self._positions: dict[str, Position] = {}
        self._closed = False

    def open(self, checkpoint: Checkpoint) -> bool:
        self._positions = dict(checkpoint.positions)
        threading.Thread(target=self._read_ahead, name="reader", daemon=True).start()
        return False

    def _steps(self) -> Iterator[Step]:
        return ((_batch(self._name, lines), {}) for lines in self._batches if lines)

    def _read_ahead(self) -> None:
        try:
            for step in self._steps():
                self._queue.put(step)
                if self._closed:
                    return
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)

    def replay(self, order: Iterable[tuple[str, int]]) -> Iterator[RecordBatch]:
        return iter(())

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        try:
            step = self._queue.get(timeout=timeout)
        except queue.Empty:
            return []
        if step is None:
            return None
        if isinstance(step, Exception):
            raise step
        self._positions |= step[1]
        return [step[0]]

    def publish(self, batch: RecordBatch, predictions: Sequence[bytes | None]) -> None:
        self._sink([prediction for prediction in predictions if prediction is not None])

    def reject(self, record: Record, reason: str) -> None:
        """The loop logs and counts a refusal, and there is nowhere else to put it."""

    def commit_interval(self) -> float:
        return 0.0

    def commit(self) -> None:
        """The sink has everything already."""

    def positions(self) -> dict[str, Position]:
        return dict(self._positions)

    def lag(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        self._closed = True
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()


class FileTransport(StreamTransport):
    """Reads files in turn and writes JSON Lines. `-` is standard input or output.

    A regular file resumes after the records that the checkpoint covers, and the outputs are cut
    back to their length at that moment. So each record is learned once and answered once.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        output: str,
        dead_letters: str | None = None,
        mapping: FieldMapping | None = None,
        skip_gaps: bool = False,
    ) -> None:
        super().__init__("", (), lambda predictions: self._output.write(predictions))
        self._inputs = {_key(path): path for path in inputs}
        self.inputs = [key for key, path in self._inputs.items() if _is_regular(path)]
        self._mapping = mapping
        self._skip_gaps = skip_gaps
        self._output = _Output(output)
        self._dead_letters = _Output(dead_letters) if dead_letters else None
        self._outputs = [out for out in (self._output, self._dead_letters) if out]
        for out in self._outputs:
            if _is_regular(out.path) and _key(out.path) in self._inputs:
                raise SettingsError(f"{out.path} is an input, and cannot also be an output")
        if dead_letters and _key(dead_letters) == _key(output):
            raise SettingsError(f"{output} cannot take both predictions and dead letters")

    def open(self, checkpoint: Checkpoint) -> bool:
        self._saved = checkpoint.positions
        self._mapping = checkpoint.mapping_for(self.inputs, self._mapping)
        resuming = any(key in self._saved for key in self._inputs)
        for out in self._outputs:
            out.open(self._saved.get(out.key) if resuming else None)
        return super().open(checkpoint)

    def _steps(self) -> Iterator[Step]:
        for key, path in self._inputs.items():
            name, regular = display_name(path), _is_regular(path)
            batches, count, checksum = self._resume(path, self._saved.get(key) if regular else None)
            for lines in filter(None, batches):
                count, checksum = count + len(lines), _checksum(lines, checksum)
                moved = {key: Position(count, f"{checksum:08x}")} if regular else {}
                yield _batch(name, lines), moved

    def _resume(self, path: str, saved: Position | None) -> tuple[Iterable[Lines], int, int]:
        """Return the unread batches, with the count and the checksum of the records before."""
        batches = read_records(path, self._mapping)
        if saved is None:
            return batches, 0, 0
        count = checksum = 0
        for lines in batches:
            known, rest = lines[: saved.offset - count], lines[saved.offset - count :]
            count, checksum = count + len(known), _checksum(known, checksum)
            if Position(count, f"{checksum:08x}") == saved:
                log.info("%s: going on after the %d records already read", path, count)
                return (part for parts in ([rest], batches) for part in parts), count, checksum
            if count == saved.offset:
                break
        change = f"{path} no longer starts with the {saved.offset:,} records already read from it"
        if not self._skip_gaps:
            raise Gap(f"{change}. To read it as a new file, pass --skip-gaps")
        log.warning("%s; reading it as a new file", change)
        return self._resume(path, None)

    def reject(self, record: Record, reason: str) -> None:
        if self._dead_letters:
            letter = {
                "source": record.source,
                "reason": reason,
                "value": bytes(record.value or b""),
            }
            self._dead_letters.write([msgspec.json.encode(letter)])

    def positions(self) -> dict[str, Position]:
        return self._positions | {o.key: Position(o.length) for o in self._outputs if o.regular}

    def close(self) -> None:
        super().close()
        for out in self._outputs:
            out.close()


class _Output:
    """A JSON Lines file that holds nothing back in a buffer."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.key = f"{_key(path)} (output)"
        self.regular = False
        self.length = 0
        self._file: BinaryIO = sys.stdout.buffer

    def open(self, saved: Position | None) -> None:
        if self.path == "-":
            return
        with self._writing():
            self._file = Path(self.path).open("ab")  # noqa: SIM115
            self.regular = _is_regular(self.path)
            if self.regular:
                wanted = saved.offset if saved else 0
                self.length = self._file.truncate(min(wanted, self._file.tell()))
                if self.length < wanted:
                    log.warning("%s has lost earlier lines, which are not written again", self.path)

    def write(self, lines: Sequence[bytes]) -> None:
        with self._writing():
            self.length += self._file.write(b"\n".join([*lines, b""]))
            self._file.flush()

    def close(self) -> None:
        if self._file is not sys.stdout.buffer:
            with suppress(OSError):  # `write` has reported it
                self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise StreamxmlError(f"cannot write to {self.path}: {error.strerror}") from error


def _batch(name: str, lines: Lines) -> RecordBatch:
    records = [Record(line, f"{name}:{line}", value) for line, value in lines]
    return RecordBatch(name, records, records[-1].offset + 1)


def _checksum(lines: Lines, before: int) -> int:
    return crc32c(b"".join([value for _, value in lines]), before)


def _key(path: str) -> str:
    return path if path == "-" else display_name(Path(path).resolve())


def _is_regular(path: str) -> bool:
    return path != "-" and Path(path).is_file()
