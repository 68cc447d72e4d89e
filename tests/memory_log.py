"""A Kafka in memory, with transactions and fencing, on which the loop can be crashed at will."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec

from streamxml.events.record import Record
from streamxml.transport.base import Interrupted, RecordBatch
from streamxml.transport.kafka.client import (
    Assignment,
    Cluster,
    Commit,
    Mark,
    Message,
    Topic,
    partitions_of,
)
from streamxml.transport.kafka.settings import KafkaSettings


class _Transaction(msgspec.Struct):
    committed: bool | None = None
    """None while it is open."""
    offsets: dict[str, Commit] = {}


_NO_TRANSACTION = _Transaction(committed=True)
PATIENT_POLLS = 5
"""A group's member that finds nothing this often has outwaited others' transactions."""


class Membership:
    """A consumer group's members. A rebalance ends as soon as one of them asks for its share."""

    def __init__(self) -> None:
        self.members: list[object] = []
        self.generation = 0
        self.before_poll = lambda: None
        self._dealt_to: list[object] = []
        self._shares: list[Assignment] = []

    def share(self, member: object, partitions: int) -> Assignment:
        self.before_poll()
        if member not in self.members:
            self.members.append(member)
        if self.members != self._dealt_to:
            self.generation, self._dealt_to = self.generation + 1, list(self.members)
            numbers, count = list(range(partitions)), len(self.members)
            self._shares = [Assignment(numbers[n::count], self.generation) for n in range(count)]
        return self._shares[self.members.index(member)]

    def expel_all(self) -> None:
        self.members, self._dealt_to = [], []
        self.generation += 1

    def validate(self, generation: int | None) -> None:
        """As brokers do, let a commit pass if it names no generation."""
        if generation not in (None, self.generation):
            raise Interrupted("the generation is not the group's")


class MemoryLog:
    """The cluster. Its clients read at most `poll_records` records at a time."""

    def __init__(self, poll_records: int = 1000) -> None:
        self.poll_records = poll_records
        self.topics: dict[str, Topic] = {}
        self.entries: dict[str, list[tuple[Message, _Transaction]]] = defaultdict(list)
        self.times: dict[tuple[str, int], float | None] = {}
        self.groups: dict[str, dict[str, Commit]] = defaultdict(dict)
        self.producers: dict[str, MemoryClient] = {}
        self.memberships: dict[str, Membership] = defaultdict(Membership)
        self.commits_in_flight = False
        """Whether an abandoned transaction that has its offsets still commits, or times out."""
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

    def end_abandoned(self, survivor: "MemoryClient | None" = None) -> None:
        """Let time pass, until the transactions of all other producers have ended."""
        for producer in self.producers.values():
            if producer is not survivor:
                producer.end_transaction(self.commits_in_flight)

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
        self._membership = Membership()
        self._generation: int | None = None
        self._idle_polls = 0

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

    def decided_commits(
        self, group: str, partitions: Collection[str], timeout: float
    ) -> dict[str, Commit] | None:
        transactions = (producer._transaction for producer in self._log.producers.values())
        if any(x.committed is None and x.offsets.keys() & partitions for x in transactions):
            self._log.end_abandoned(self)
            return None
        return self.commits(group, partitions)

    def join(self, group: str, topic: str) -> None:
        self._group, self._membership = self._log.groups[group], self._log.memberships[group]
        self._topic = topic

    def assignment(self, timeout: float) -> Assignment:
        share = self._membership.share(self, self._log.topics[self._topic].partitions)
        self._generation = share.membership
        return share

    def unassign(self) -> None:
        self._positions, self._paused = {}, set()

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
        self._idle_polls = 0 if waiting else self._idle_polls + 1
        if self._generation and self._idle_polls == PATIENT_POLLS:
            self._log.end_abandoned(self)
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

    def send_offsets(self, commits: Mapping[str, Commit]) -> None:
        self._require_epoch()
        self._membership.validate(self._generation)
        self._transaction.offsets = dict(commits)

    def commit_transaction(self) -> None:
        self.flush()
        if self._transaction.committed is None:
            self._transaction.committed = True
            self._group |= self._transaction.offsets

    def end_transaction(self, commit: bool) -> None:
        """End an open transaction from the broker's side."""
        if self._transaction.committed is not None:
            return
        self._transaction.committed = commit and bool(self._transaction.offsets)
        if self._transaction.committed:
            self._group |= self._transaction.offsets
        else:
            self._fenced = True

    def commit_offsets(self, commits: Mapping[str, Commit]) -> None:
        self._membership.validate(self._generation)
        self._group |= commits

    def close(self) -> None:
        if self in self._membership.members:
            self._membership.members.remove(self)
        self._unflushed = []

    def _require_epoch(self) -> None:
        if self._fenced:
            raise Interrupted("a newer producer has this transactional id")
