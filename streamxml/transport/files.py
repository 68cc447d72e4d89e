"""Transports without a broker: any iterator of records, and files or pipes on top of that."""

import logging
import queue
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from crc32c import crc32c

from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.errors import InputError, SettingsError, StreamxmlError
from streamxml.events.record import Record
from streamxml.files import legacy
from streamxml.files.reading import display_name, full_name, read_records
from streamxml.state.checkpoint import WHOLE, Checkpoint, Position, TaskId
from streamxml.transport.base import Gap, RecordBatch, Transport

log = logging.getLogger(__name__)

READ_AHEAD = 1
START = Position(0, "0")
Lines = Sequence[tuple[int, bytes]]
Step = tuple[RecordBatch, dict[str, Position]]
"""A batch, and the positions that change with it."""


class StreamTransport(Transport):
    """Batches of (line, JSON record), and a sink for predictions.

    A thread does the reading, so that a quiet pipe holds up neither snapshots nor a stop.
    """

    def __init__(
        self, name: str, batches: Iterable[Lines], sink: Callable[[Sequence[bytes]], object]
    ) -> None:
        self._name = name
        self._batches = batches
        self._sink = sink
        self._queue: queue.Queue[Step | Exception | None] = queue.Queue(READ_AHEAD)
        self._positions: dict[str, Position] = {}
        self._closed = False

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        self._positions = dict(checkpoints[WHOLE].positions)
        threading.Thread(target=self._read_ahead, name="reader", daemon=True).start()
        return ()

    def _steps(self) -> Iterator[Step]:
        for lines in filter(None, self._batches):
            records = [Record(line, f"{self._name}:{line}", value) for line, value in lines]
            for part in _cut([records], self.most_records):
                yield _batch(self._name, part), {}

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

    def publish(self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]) -> None:
        self._sink(values)

    def positions(self, task: TaskId) -> dict[str, Position]:
        return dict(self._positions)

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
        reviews: str | None = None,
    ) -> None:
        super().__init__("", (), lambda predictions: self._output.write(predictions))
        self._inputs = {full_name(path): path for path in inputs}
        self.names = {full_name(path): display_name(path) for path in inputs if _is_regular(path)}
        """What each regular file is called in its records' sources."""
        self.inputs = list(self.names)
        self._mapping = mapping
        self._skip_gaps = skip_gaps
        self._output = _Output(output)
        self._dead_letters = _Output(dead_letters) if dead_letters else None
        self._reviews = _Output(reviews) if reviews else None
        self._outputs = [out for out in (self._output, self._dead_letters, self._reviews) if out]
        for out in self._outputs:
            if _is_regular(out.path) and full_name(out.path) in self._inputs:
                raise SettingsError(f"{out.path} is an input, and cannot also be an output")
        if dead_letters and full_name(dead_letters) == full_name(output):
            raise SettingsError(f"{output} cannot take both predictions and dead letters")
        if reviews and full_name(reviews) in map(full_name, (output, dead_letters or output)):
            raise SettingsError(f"{reviews} cannot take both reviews and another output")

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        checkpoint = checkpoints[WHOLE]
        self._saved = checkpoint.positions
        self._mapping = checkpoint.mapping_for(self.inputs, self._mapping)
        resuming = any(key in self._saved for key in self._inputs)
        for out in self._outputs:
            out.open(self._saved.get(out.key) if resuming else None)
        return super().open(checkpoints)

    def _steps(self) -> Iterator[Step]:
        for key, path in self._inputs.items():
            name, regular = display_name(path), key in self.names
            saved = self._saved.get(key) if regular else None
            try:
                batches = read_after(path, name, self._mapping, saved, self.most_records)
            except Gap as gap:
                if not self._skip_gaps:
                    raise Gap(f"{gap}. To read it as a new file, pass --skip-gaps") from None
                log.warning("%s; reading it as a new file", gap)
                batches = read_after(path, name, self._mapping, None, self.most_records)
            for records, position in batches:
                yield _batch(name, records), {key: position} if regular else {}

    def send_reviews(
        self, batch: RecordBatch, rows: Sequence[int], values: Sequence[bytes]
    ) -> None:
        if self._reviews:
            self._reviews.write(values)

    def reject(self, record: Record, reason: str) -> None:
        if self._dead_letters:
            letter = {
                "source": record.source,
                "reason": reason,
                "value": bytes(record.value or b""),
            }
            self._dead_letters.write([msgspec.json.encode(letter)])

    def positions(self, task: TaskId) -> dict[str, Position]:
        return self._positions | {o.key: Position(o.length) for o in self._outputs if o.regular}

    def close(self) -> None:
        super().close()
        for out in self._outputs:
            out.close()


class _Output:
    """A JSON Lines file that holds nothing back in a buffer."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.key = f"{full_name(path)} (output)"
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


def read_after(
    path: str,
    name: str,
    mapping: FieldMapping | None,
    saved: Position | None,
    most: int | None = None,
) -> Iterator[tuple[list[Record], Position]]:
    """Return the records after `saved` in batches of up to `most`, each with the position after it.

    Raises Gap if the file no longer starts with the records that `saved` covers.
    """
    if saved is None:
        return _with_positions(_cut(read_records(path, mapping, name=name), most), START)
    mapping = mapping or NO_FLAGS
    from_start = partial(read_records, path, mapping, name=name)
    try:
        position, rest = _pass_over(from_start(), lambda count, _: count < saved.offset)
    except InputError:
        if (kept := legacy.with_its_header(path, mapping)) is None:
            raise
        from_start = partial(read_records, path, kept, name=name)
        position, rest = _pass_over(from_start(), lambda count, _: count < saved.offset)
    if position != saved:
        line = legacy.last_line_read(path, mapping, saved.offset, saved.identity)
        if line is None:
            raise Gap(
                f"{path} no longer starts with the {saved.offset:,} records already read from it"
            )
        position, rest = _pass_over(from_start(), lambda _, record: record.offset <= line)
    log.info("%s: going on after the %d records already read", path, saved.offset)
    return _with_positions(_cut(rest, most), position)


def _pass_over(
    batches: Iterator[list[Record]], is_read: Callable[[int, Record], bool]
) -> tuple[Position, Iterator[list[Record]]]:
    """Return the position after the first records, and the others.

    `is_read` is given a record and how many are before it.
    """
    position = START
    for records in batches:
        read = sum(starmap(is_read, enumerate(records, position.offset)))
        position = _after(position, [record.value for record in records[:read]])
        if read < len(records):
            return position, chain([records[read:]], batches)
    return position, batches


def _cut(batches: Iterable[list[Record]], most: int | None) -> Iterator[list[Record]]:
    for records in filter(None, batches):
        size = most or len(records)
        yield from (records[start : start + size] for start in range(0, len(records), size))


def _with_positions(
    batches: Iterable[list[Record]], position: Position
) -> Iterator[tuple[list[Record], Position]]:
    for records in batches:
        position = _after(position, [record.value for record in records])
        yield records, position


def _batch(name: str, records: list[Record]) -> RecordBatch:
    return RecordBatch(name, records, records[-1].offset + 1)


def _after(position: Position, values: Sequence[Any]) -> Position:
    """Advance a count of records and their checksum."""
    checksum = crc32c(b"".join(values), int(position.identity, 16))
    return Position(position.offset + len(values), f"{checksum:08x}")


def _is_regular(path: str) -> bool:
    return path != "-" and Path(path).is_file()
