"""A Kafka in memory, with transactions and fencing, on which the loop can be crashed at will."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec

from streamxml.events.record import Record
from streamxml.transport.base import Interrupted, RecordBatch
from streamxml.transport.kafka.client import Cluster, Commit, Mark, Message, Topic, partitions_of
from streamxml.transport.kafka.settings import KafkaSettings


class _Transaction(msgspec.Struct):
    committed: bool | None = None
    """None while it is open."""
    offsets: dict[str, Commit] = {}


_NO_TRANSACTION = _Transaction(committed=True)


class MemoryLog:
    """The cluster. Its clients read at most `poll_records` records at a time."""

    def __init__(self, poll_records: int = 1000) -> None:
        self.poll_records = poll_records
        self.topics: dict[str, Topic] = {}
        self.entries: dict[str, list[tuple[Message, _Transaction]]] = defaultdict(list)
        self.times: dict[tuple[str, int], float | None] = {}
        self.groups: dict[str, dict[str, Commit]] = defaultdict(dict)
        self.producers: dict[str, MemoryClient] = {}
        self._ids = itertools.count()

    def create(self, topic: str, partitions: int = 1) -> None:
        self.topics.setdefault(topic, Topic(str(next(self._ids)), partitions))

    def append(
        self,
        partition: str,
        value: bytes | None,
        key: bytes | None = None,
        timestamp: float | None = None,
    ) -> None:
        self.times[partition, len(self.entries[partition])] = timestamp
        self.entries[partition].append(((key, value, None), _NO_TRANSACTION))

    def read(self, topic: str) -> list[Record]:
        """Return what a read-committed consumer sees, partition by partition."""
        names = partitions_of({topic: self.topics[topic]})
        return [record for name in names for record in self.slice(name, 0, self.end(name))]

    def end(self, partition: str) -> int:
        entries = self.entries[partition]
        undecided = (at for at, (_, within) in enumerate(entries) if within.committed is None)
        return next(undecided, len(entries))

    def slice(self, partition: str, start: int, end: int) -> list[Record]:
        entries = enumerate(self.entries[partition][start:end], start)
        return [
            Record(
                offset,
                f"{partition}/{offset}",
                value,
                key,
                self.times.get((partition, offset)),
                headers,
            )
            for offset, ((key, value, headers), within) in entries
            if within.committed
        ]

    def connect(self) -> "MemoryClient":
        return MemoryClient(self)


class MemoryClient:
    """Implements `client.Client` for a learner. What was sent is stored only by `flush`."""

    settings = KafkaSettings()

    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self._positions: dict[str, int] = {}
        self._paused: set[str] = set()
        self._unflushed: list[tuple[str, Message]] = []
        self._transaction = _NO_TRANSACTION
        self._fenced = False

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        return {name: self._log.topics[name] for name in topics if name in self._log.topics}

    def cluster(self) -> Cluster:
        return Cluster(1, {})

    def config(self, topic: str) -> dict[str, str]:
        return {"retention.ms": "-1"}

    def create(self, topic: str, partitions: int, *_: object) -> None:
        self._log.create(topic, partitions)

    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]:
        if mark is Mark.HIGH:
            return {name: len(self._log.entries[name]) for name in partitions}
        return {name: 0 if mark is Mark.FIRST else self._log.end(name) for name in partitions}

    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        return {name: at for name, at in self._log.groups[group].items() if name in partitions}

    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        self._group = self._log.groups[group]
        self._positions |= positions

    def pause(self, partitions: Collection[str]) -> None:
        self._paused.update(partitions)

    def resume(self, partitions: Collection[str]) -> None:
        self._paused.difference_update(partitions)

    def poll(self, timeout: float) -> list[RecordBatch]:
        """Read the partition that is furthest behind."""
        backlog = {name: self._log.end(name) - at for name, at in self._positions.items()}
        waiting = [name for name in backlog if backlog[name] and name not in self._paused]
        if not waiting:
            time.sleep(timeout)
            return []
        name = max(waiting, key=backlog.__getitem__)
        start = self._positions[name]
        end = self._positions[name] = start + min(backlog[name], self._log.poll_records)
        return [RecordBatch(name, self._log.slice(name, start, end), end)]

    def positions(self) -> dict[str, int]:
        return dict(self._positions)

    def start_producer(self, transactional_id: str | None, *_: int) -> None:
        if transactional_id is None:
            return
        if earlier := self._log.producers.get(transactional_id):
            earlier._fenced = True
            if earlier._transaction.committed is None:
                earlier._transaction.committed = False
        self._log.producers[transactional_id] = self

    def begin(self) -> None:
        self._require_epoch()
        self._transaction = _Transaction()

    def send(
        self,
        topic: str,
        partition: int | None,
        messages: Iterable[Message],
        timestamp: float | None = None,
    ) -> None:
        self._unflushed += [(f"{topic}/{partition or 0}", message) for message in messages]

    def flush(self) -> None:
        self._require_epoch()
        for partition, message in self._unflushed:
            self._log.entries[partition].append((message, self._transaction))
        self._unflushed = []

    def send_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        self._require_epoch()
        self._transaction.offsets = {name: Commit(at, owner) for name, at in offsets.items()}

    def commit_transaction(self) -> None:
        self.flush()
        self._transaction.committed = True
        self._group |= self._transaction.offsets

    def commit_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        self._group |= {name: Commit(at, owner) for name, at in offsets.items()}

    def close(self) -> None:
        self._unflushed = []

    def _require_epoch(self) -> None:
        if self._fenced:
            raise Interrupted("a newer producer has this transactional id")
