"""Items and feedback that wait for each other, bounded in bytes and in event time."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any

import msgspec
import numpy as np

from streamxml.engine.clock import LEAP_SECONDS, EventClock
from streamxml.kernels.types import Array

# What CPython spends beyond the payload, allocator rounding included. An entry has its struct,
# two floats, a tuple, and a place in an ordered dict whose table is mostly empty under churn.
_ENTRY_OVERHEAD = 480
_BYTES_OVERHEAD = 56
_MAX_REDATED = 1024
"""Bounds the work of a leap, in a stream so sparse that it moves by leaps alone."""


class Held(msgspec.Struct, gc=False, array_like=True):
    """What is known about one id."""

    ts: float | None = None
    """The item's event time."""
    content: bytes = b""
    """The item, encoded; empty until it comes."""
    rankings: bytes = b""
    """What each model predicted for it."""
    served: bytes = b""
    """What a replica published for it."""
    feedback: tuple[bytes, ...] = ()
    """Before the item comes, all that waits for it. Afterwards, the latest that was learned."""
    truth: bytes = b""
    """The labels to score, while they wait for `served`."""
    scored: bool = False
    touched: float = 0.0
    """The clock's `elapsed` at its last use."""


class HeldItems:
    """Entries in the order of their last use. The oldest leave first."""

    def __init__(
        self, budget: int, seconds: float, ranking_bytes: int, joins: Counter[str]
    ) -> None:
        self.entries: OrderedDict[str, Held] = OrderedDict()
        self.nbytes = 0
        self.clock = EventClock()
        self._budget = budget
        self._seconds = seconds
        self._ranking_bytes = ranking_bytes
        self._joins = joins

    def advance(self, times: Iterable[float | None]) -> None:
        """Take items' event times in order, and drop what has waited too long by then."""
        clock = self.clock
        for ts in times:
            if ts is not None:
                before = clock.elapsed
                clock.see(ts)
                if clock.elapsed - before >= LEAP_SECONDS:
                    self._redate(before)
        self._expire()

    def _redate(self, before: float) -> None:
        """Give their own times to the entries that came while a leap in time was unconfirmed."""
        recent = takewhile(lambda entry: entry.touched == before, reversed(self.entries.values()))
        touched = before
        for entry in reversed(list(islice(recent, _MAX_REDATED))):
            if entry.ts is not None:
                touched = min(max(entry.ts - self.clock.origin, touched), self.clock.elapsed)
            entry.touched = touched

    def _expire(self) -> None:
        entries, limit = self.entries, self.clock.elapsed - self._seconds
        while entries and next(iter(entries.values())).touched < limit:
            self._drop_oldest("expired")

    def take(self, key: str) -> Held | None:
        """Remove an entry. To change one, take it and put it back."""
        entry = self.entries.pop(key, None)
        if entry is not None:
            self.nbytes -= self._size(key, entry)
        return entry

    def put(self, key: str, entry: Held) -> None:
        entry.touched = self.clock.elapsed
        self._insert(key, entry)

    def _insert(self, key: str, entry: Held) -> None:
        size = self._size(key, entry)
        if size > self._budget:
            self._count_loss(entry, "evicted")
            return
        self.nbytes += size
        while self.nbytes > self._budget:
            self._drop_oldest("evicted")
        self.entries[key] = entry

    def _drop_oldest(self, cause: str) -> None:
        key, entry = self.entries.popitem(last=False)
        self.nbytes -= self._size(key, entry)
        self._count_loss(entry, cause)

    def _count_loss(self, entry: Held, cause: str) -> None:
        if entry.content and not entry.feedback:
            self._joins[cause] += 1
        elif entry.feedback and not entry.content:
            self._joins["unmatched"] += 1

    def _size(self, key: str, entry: Held) -> int:
        size = _ENTRY_OVERHEAD + _string_bytes(key)
        # An item's rankings are filled in at the end of its batch, but their size is known.
        if entry.content:
            size += self._ranking_bytes + _BYTES_OVERHEAD
        for part in (entry.content, entry.served, entry.truth, *entry.feedback):
            if part:
                size += len(part) + _BYTES_OVERHEAD
        return size

    def state(self) -> tuple[dict[str, Any], Array]:
        return self.clock.state(), np.frombuffer(msgspec.msgpack.encode(self.entries), np.uint8)

    def restore(self, clock: dict[str, Any], entries: Array) -> None:
        for key, entry in msgspec.msgpack.decode(entries.data, type=dict[str, Held]).items():
            self._insert(key, entry)
        self.clock.restore(clock)
        self._expire()


def _string_bytes(text: str) -> int:
    # Other strings take up to four bytes a character, and as many again once they were encoded.
    return len(text) + 64 if text.isascii() else 8 * len(text) + 96
