"""Read again the topics and files that a state has learned from. Nothing is written to them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.record import Record
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.order import Run
from streamxml.transport.base import Gap, Kind, RecordBatch
from streamxml.transport.files import read_after
from streamxml.transport.kafka.client import Client, Mark, partitions_of, split
from streamxml.transport.kafka.order import runs_in
from streamxml.transport.kafka.reader import Reader

log = logging.getLogger(__name__)

_KINDS_BY_SUFFIX = {"control": Kind.CONTROL, "predictions": Kind.SERVED}
"""For a state of release 0.1.0, which did not record what its topics hold."""


class Archive:
    """What is left of a checkpoint's inputs.

    `connect` is called only if there are topics. `registry` has the Schema Registry's login.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        connect: Callable[[], Client],
        registry: FieldMapping | None = None,
    ) -> None:
        self._checkpoint = checkpoint
        self._connect = connect
        self._registry = registry
        # An output file has a position too, but no checksum.
        names = [x for x, at in checkpoint.positions.items() if at.identity or not _is_file(x)]
        orders = [x for x in names if not _is_file(x) and self._kind(split(x)[0]) is Kind.ORDER]
        self._order = next(iter(orders), None)
        self._names = [name for name in names if name != self._order]
        self._topics = {split(name)[0] for name in self._names if not _is_file(name)}
        self._firsts = {name: 0 for name in self._names if _is_file(name) and self._is_intact(name)}
        self._ends: dict[str, int] = {}
        if self._topics:
            with closing(connect()) as client:
                identities = partitions_of(client.describe(self._topics))
                same = [name for name in identities if self._is_same(name, identities[name])]
                self._firsts |= client.offsets(same, Mark.FIRST)
                self._ends = client.offsets(same, Mark.STABLE)
        self.inputs = [name for name in self._names if name in self._firsts]
        """The partitions and files that are still there, in the order they were first read."""

    def lost_after(self, start: Checkpoint) -> list[str]:
        """Return the inputs that have lost records which were read after `start`."""
        ends = {name: self._checkpoint.offset(name) for name in self._names}
        return [
            x for x, end in ends.items() if start.offset(x) < min(self._firsts.get(x, end), end)
        ]

    def order_after(self, start: Checkpoint) -> tuple[list[Run], bool] | None:
        """Return a sharded task's runs from its order topic, and whether none has expired there."""
        if (name := self._order) is None:
            return None
        with closing(self._connect()) as client:
            identities = partitions_of(client.describe([split(name)[0]]))
            if name not in identities or not self._is_same(name, identities[name]):
                return [], False
            first, end = (client.offsets([name], mark)[name] for mark in (Mark.FIRST, Mark.STABLE))
            reader = self._reader(client, {name: min(max(start.offset(name), first), end)})
            runs = [run for batch in reader.read_to(name, end) for run in runs_in(batch.records)]
        return runs, first <= start.offset(name)

    def mapping(self, name: str) -> FieldMapping:
        if _is_file(name):
            return self._checkpoint.mapping_for([name], None)
        return self._checkpoint.mapping_for([split(name)[0]], self._registry)

    def position_of(self, record: Record, batch: RecordBatch) -> int:
        """Return the position before a record. A file's counts records, and its offsets lines."""
        if not _is_file(batch.partition):
            return record.offset
        return batch.end - sum(other.offset >= record.offset for other in batch.records)

    @contextmanager
    def cursor(self, start: Checkpoint) -> Iterator["Cursor"]:
        """Read from `start`, or from the first record that is left."""
        starts = {name: max(start.offset(name), self._firsts[name]) for name in self.inputs}
        files = {x: _FileCursor(x, self._records(x), starts[x]) for x in starts if _is_file(x)}
        if len(files) == len(starts):
            yield Cursor(files, None, {})
            return
        with closing(self._connect()) as client:
            reader = self._reader(client, {x: at for x, at in starts.items() if x not in files})
            yield Cursor(files, reader, self._ends)

    def _reader(self, client: Client, starts: Mapping[str, int]) -> Reader:
        group = self._checkpoint.origin.group or f"streamxml.{min(self._topics)}"
        reader = Reader(
            client, group, {topic: self._kind(topic) for topic, _ in map(split, starts)}
        )
        reader.add(starts)
        return reader

    def _records(self, path: str) -> Iterator[list[Record]]:
        name = self._checkpoint.origin.files.get(path, path)
        return (records for records, _ in read_after(path, name, self.mapping(path), None))

    def _is_intact(self, path: str) -> bool:
        try:
            read_after(path, path, self.mapping(path), self._checkpoint.positions[path])
        except (Gap, InputError):
            log.warning("%s is gone, or has changed since it was read", path)
            return False
        return True

    def _is_same(self, partition: str, identity: str) -> bool:
        """Return whether the topic is the one that was read. An empty id is unknown."""
        saved = self._checkpoint.positions.get(partition)
        return saved is not None and (
            identity == saved.identity or "" in (identity, saved.identity)
        )

    def _kind(self, topic: str) -> Kind:
        if topic in self._checkpoint.origin.topics:
            return Kind[self._checkpoint.origin.topics[topic]]
        return _KINDS_BY_SUFFIX.get(topic.rpartition(".")[2], Kind.EVENTS)


class _FileCursor:
    def __init__(self, path: str, batches: Iterator[list[Record]], start: int) -> None:
        self._path = path
        self._batches = batches
        self._start = start
        self._position = 0
        self._unread: list[Record] = []

    def read_to(self, end: float) -> Iterator[RecordBatch]:
        while max(self._position, self._start) < end:
            if not (records := self._unread or next(self._batches, [])):
                return
            is_skipped = self._position < self._start
            count = int(min(len(records), (self._start if is_skipped else end) - self._position))
            self._unread, self._position = records[count:], self._position + count
            if not is_skipped:
                yield RecordBatch(self._path, records[:count], self._position)


class Cursor:
    """A position in each input, which only moves forward."""

    def __init__(
        self, files: Mapping[str, _FileCursor], topics: Reader | None, ends: Mapping[str, int]
    ) -> None:
        self._files = files
        self._topics = topics
        self._ends = ends

    def read_to(self, name: str, end: float) -> Iterator[RecordBatch]:
        """Yield an input's records up to a position, or to its end if that comes first."""
        if self._topics is None or name in self._files:
            return self._files[name].read_to(end)
        return self._topics.read_to(name, int(min(end, self._ends[name])))


def _is_file(name: str) -> bool:
    return name.startswith("/")
