"""Entries by id, bounded in memory, on disk and in event time.

Each stage is a queue in order of last use, whose old end overflows to disk. Everything that moves
or drops an entry happens at a `put` or an `advance`, so nothing depends on where a batch ends.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamxml.items.clock import EventClock
from streamxml.items.database import ItemDatabase
from streamxml.items.disk import DiskEntries
from streamxml.items.entry import JOINED, ORPHAN, STAGES, UNCONFIRMED, WAITING, Entry
from streamxml.items.shares import Shares
from streamxml.kernels.types import Array

PAGE_ENTRIES = 256
MAX_DATABASE_MEMORY = 32 << 20
MAX_SWEPT_BYTES = 8 << 20
"""The oldest entries stay in memory from when they are taken until a commit: at most this much."""

_MEMORY_OVERHEAD = 620
"""What CPython spends on an entry beyond its bytes, its place in an ordered dict included."""
_DISK_OVERHEAD = 64
_BYTES_PER_NAME = 80
_MAX_REDATED = 1024
"""Bounds the work of a leap, in a stream so sparse that it moves by leaps alone."""


class Limits(NamedTuple):
    memory: int
    disk: int
    seconds: float
    expiring: Sequence[int]
    """The stages that `seconds` applies to."""
    results: int
    """The bytes of an item's rankings and receipt, which are filled in after it is put."""
    top_k: int
    has_tenants: bool = False
    """Whether each id begins with a namespace. Only the tenants with the most waiting lose any."""


class ItemStore:
    """For each batch: `prefetch` its ids, `take` and `put` entries, and `commit`.

    `losses` counts what is dropped before it was joined.
    """

    def __init__(self, limits: Limits, database: ItemDatabase, losses: Counter[str]) -> None:
        database.memory = min(limits.memory // 2, MAX_DATABASE_MEMORY) if limits.disk else 0
        self.clock = EventClock()
        self.disk = DiskEntries(database)
        self._limits = limits
        self._database = database
        self._losses = losses
        self._recent: list[OrderedDict[str, Entry]] = [OrderedDict() for _ in STAGES]
        self._recent_bytes = 0
        self._swept_bytes = 0
        self._recent_budget = limits.memory - database.memory
        self._item_bytes = _DISK_OVERHEAD + limits.results
        self._names_bytes = _BYTES_PER_NAME * limits.top_k
        self._none_older = -math.inf
        """No entry that can expire was touched before this."""
        self._shares = {stage: Shares({}) for stage in (WAITING, UNCONFIRMED) if limits.has_tenants}

    def count(self, *stages: int) -> int:
        return sum(len(self._recent[stage]) + self.disk.counts[stage] for stage in stages)

    @property
    def memory(self) -> int:
        return self._recent_bytes + self._database.memory * any(self.disk.counts)

    @property
    def needs_commit(self) -> bool:
        """Whether a batch has taken so many old entries that it should commit before it goes on."""
        return self._swept_bytes > MAX_SWEPT_BYTES

    def prefetch(self, ids: set[str]) -> set[str]:
        """Make these ids' entries ready to take, and return the ids that have one."""
        held = set().union(*(recent.keys() & ids for recent in self._recent))
        self.disk.prefetch(ids - held)
        return held | self.disk.has(ids)

    def peek(self, ids: set[str]) -> dict[str, Entry]:
        """Return these ids' entries, between batches, and leave them where they are."""
        found = {id: recent[id] for recent in self._recent for id in recent.keys() & ids}
        return found | self.disk.read(sorted(ids - found.keys()))

    def take(self, id: str) -> Entry | None:
        """Remove an entry. To change one, take it and put it back."""
        for recent in self._recent:
            if id in recent:
                entry = recent.pop(id)
                self._recent_bytes -= entry.size + _MEMORY_OVERHEAD
                break
        else:
            if (on_disk := self.disk.take(id)) is None:
                return None
            entry = on_disk
        if entry.stage in self._shares:
            self._shares[entry.stage].add(id, -1)
        return entry

    def put(self, id: str, entry: Entry, touched: float | None = None) -> None:
        entry.touched = self.clock.elapsed if touched is None else touched
        self._insert(id, entry)
        if entry.stage in self._shares:
            self._shares[entry.stage].add(id, 1)
        if self._recent_bytes > self._recent_budget:
            if entry.size > max(self._recent_budget - _MEMORY_OVERHEAD, self._limits.disk):
                self.take(id)  # It would displace every other entry, and still not fit.
                self._count_loss(entry, "evicted")
            while self._recent_bytes > self._recent_budget:
                self._make_room()

    def commit(self) -> None:
        self.disk.commit()
        self._swept_bytes = 0

    def advance(self, times: Iterable[float]) -> None:
        """Move the clock by items' event times, in order."""
        for before in self.clock.follow(times):
            self._redate(before)

    def newest(self, stage: int, count: int) -> list[str]:
        """Return the ids of a stage's latest entries in memory."""
        return list(islice(reversed(self._recent[stage]), count))

    def expire(self) -> bool:
        """Drop what has waited too long. Return False if a commit must come before the rest."""
        limit, stages = self.clock.elapsed - self._limits.seconds, self._limits.expiring
        if limit <= self._none_older:
            return True
        for stage in stages:
            while self.oldest_time(stage) < limit:
                if self.needs_commit:
                    return False
                self._drop_oldest(stage, "expired")
        self._none_older = min(self.clock.elapsed, *map(self.oldest_time, STAGES))
        return True

    def oldest_time(self, stage: int) -> float:
        """Return when the entries that `take_oldest` would give were last touched."""
        if self.disk.counts[stage]:
            return self.disk.oldest_page_time(stage)
        recent = self._recent[stage]
        return next(iter(recent.values())).touched if recent else math.inf

    def take_oldest(self, stage: int) -> list[tuple[str, Entry]]:
        """Remove a stage's oldest page from disk, or if it has none its oldest entry."""
        if self.disk.counts[stage]:
            oldest = self.disk.take_oldest_page(stage)
        else:
            oldest = self._take_recent(stage, 1)
        for id, entry in oldest:
            self._swept_bytes += entry.size + _MEMORY_OVERHEAD
            if stage in self._shares:
                self._shares[stage].add(id, -1)
        return oldest

    def entries(self) -> Iterator[tuple[str, Entry]]:
        yield from self.disk.entries()
        for recent in self._recent:
            yield from recent.items()

    def _insert(self, id: str, entry: Entry) -> None:
        # Outside ASCII a string takes up to four bytes a character, and as many once encoded.
        size = len(id) * (2 if id.isascii() else 8) + len(entry.content)
        if entry.verdict:
            stage, size = JOINED, size + self._item_bytes + 2 * len(entry.verdict)
        elif entry.confirmable:
            stage, size = UNCONFIRMED, size + self._item_bytes + self._names_bytes
        elif entry.content:
            stage, size = WAITING, size + self._item_bytes
        else:
            early = sum(len(verdict) + _BYTES_PER_NAME for verdict in entry.early)
            stage, size = ORPHAN, size + _DISK_OVERHEAD + len(entry.served) + early
        entry.stage, entry.size = stage, size
        self._recent[stage][id] = entry
        self._recent_bytes += size + _MEMORY_OVERHEAD

    def _take_recent(self, stage: int, count: int) -> list[tuple[str, Entry]]:
        entries = [self._recent[stage].popitem(last=False) for _ in range(count)]
        self._recent_bytes -= sum(entry.size + _MEMORY_OVERHEAD for _, entry in entries)
        return entries

    def _make_room(self) -> None:
        if self.disk.nbytes < self._limits.disk:
            # The longest queue gives the fullest pages.
            stage = max(STAGES, key=lambda stage: len(self._recent[stage]))
            count = min(math.ceil(len(self._recent[stage]) / 8), PAGE_ENTRIES)
            self.disk.add_page(stage, self._take_recent(stage, count))
        elif self.count(JOINED, ORPHAN):
            self._drop_oldest(JOINED if self.count(JOINED) else ORPHAN, "evicted")
        else:
            self._evict_waiting(min(WAITING, UNCONFIRMED, key=self.oldest_time))

    def _evict_waiting(self, stage: int) -> None:
        """Drop a stage's oldest items. Those of small tenants go to the back of the queue."""
        for id, entry in self.take_oldest(stage):
            if stage in self._shares and self._shares[stage].is_small(id):
                entry.touched = self.clock.elapsed
                self._insert(id, entry)
                self._shares[stage].add(id, 1)
            else:
                self._count_loss(entry, "evicted")

    def _drop_oldest(self, stage: int, cause: str) -> None:
        for _, entry in self.take_oldest(stage):
            self._count_loss(entry, cause)

    def _count_loss(self, entry: Entry, cause: str) -> None:
        if entry.early:
            self._losses["unmatched"] += 1
        elif entry.stage in (WAITING, UNCONFIRMED):
            self._losses[cause] += 1

    def _redate(self, before: float) -> None:
        """Give their own times to the entries that came while a leap in time was unconfirmed."""
        now = self.clock.elapsed
        for recent in filter(None, self._recent):
            doubted = takewhile(lambda entry: entry.touched == before, reversed(recent.values()))
            touched = before
            for entry in reversed(list(islice(doubted, _MAX_REDATED))):
                # One with no time is dated just short of now, which the next leap leaves alone.
                own = math.nextafter(now, 0) if entry.ts is None else entry.ts - self.clock.origin
                entry.touched = touched = min(max(own, touched), now)

    def state(self) -> tuple[dict[str, Any], Array]:
        """Return all but the database's contents: plain data, and the entries in memory."""
        entries = [pair for recent in self._recent for pair in recent.items()]
        meta: dict[str, Any] = {"clock": self.clock.state(), "disk": self.disk.state()}
        if self._shares:
            meta["shares"] = [shares.state() for shares in self._shares.values()]
        return meta, np.frombuffer(msgspec.msgpack.encode(entries), np.uint8)

    def restore(self, meta: dict[str, Any], entries: Array) -> None:
        """Entries that the limits have no room for leave at the next `put`."""
        self.clock.restore(meta["clock"])
        self.disk.restore(meta["disk"])
        self._shares = dict(zip(self._shares, map(Shares, meta.get("shares", ())), strict=True))
        for id, entry in msgspec.msgpack.decode(entries.data, type=list[tuple[str, Entry]]):
            self._insert(id, entry)
