"""The entries that memory has no room for: by id, and in pages that keep the order of their age.

Reads and writes reach the database a batch at a time, in `prefetch` and `commit`.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from streamxml.errors import StateError
from streamxml.items.database import ItemDatabase
from streamxml.items.entry import STAGES, Entry, decode_entry


class _Page(msgspec.Struct, gc=False, array_like=True):
    """Entries of one stage that left memory together. The database has the list of their ids."""

    newest: float
    """When the last of them was touched."""
    live: int
    """How many have not been taken since."""


class DiskEntries:
    def __init__(self, database: ItemDatabase) -> None:
        self.nbytes = 0
        self.counts = [0 for _ in STAGES]
        self._database = database
        self._pages: list[OrderedDict[int, _Page]] = [OrderedDict() for _ in STAGES]
        self._last_page = 0
        self._restored_page = 0
        self._stored = False
        """Whether the database has any entry."""
        self._fetched: dict[str, Entry] = {}
        """Entries that are read or yet to be written."""
        self._changed: dict[str, Entry | None] = {}
        self._changed_pages: dict[int, list[str] | None] = {}

    def prefetch(self, ids: Iterable[str]) -> None:
        """Read these ids' entries. Only then can `take` and `has` find them."""
        if self._stored:
            self._fetched |= self.read(self._unfetched(ids))

    def read(self, ids: list[str]) -> dict[str, Entry]:
        """Return the entries that the database has for these ids."""
        if not self._stored:
            return {}
        self._verify()
        pairs = zip(ids, self._database.get(list(map(_key, ids))), strict=True)
        return {id: decode_entry(value) for id, value in pairs if value is not None}

    def has(self, ids: set[str]) -> set[str]:
        return self._fetched.keys() & ids

    def take(self, id: str) -> Entry | None:
        entry = self._fetched.pop(id, None)
        if entry is not None:
            self._changed[id] = None
            self.nbytes -= entry.size
            self.counts[entry.stage] -= 1
            page = self._pages[entry.stage][entry.page]
            page.live -= 1
            if not page.live:
                del self._pages[entry.stage][entry.page]
                self._changed_pages[entry.page] = None
            entry.page = 0
        return entry

    def add_page(self, stage: int, entries: Sequence[tuple[str, Entry]]) -> None:
        """Add entries that are in order of age, and newer than the stage's others."""
        self._last_page += 1
        for id, entry in entries:
            entry.page = self._last_page
            self._fetched[id] = self._changed[id] = entry
            self.nbytes += entry.size
        self.counts[stage] += len(entries)
        self._pages[stage][self._last_page] = _Page(entries[-1][1].touched, len(entries))
        self._changed_pages[self._last_page] = [id for id, _ in entries]

    def oldest_page_time(self, stage: int) -> float:
        return next(iter(self._pages[stage].values())).newest

    def take_oldest_page(self, stage: int) -> list[tuple[str, Entry]]:
        number = next(iter(self._pages[stage]))
        ids = self._changed_pages.get(number) or self._read_page(number)
        # Most of its ids may have moved on to other pages, and those are not kept in memory.
        stored = self.read(self._unfetched(ids))
        self._fetched |= {id: entry for id, entry in stored.items() if entry.page == number}
        entries = [(id, self._fetched.get(id)) for id in ids]
        live = [(id, entry) for id, entry in entries if entry and entry.page == number]
        for id, _ in live:
            self.take(id)
        return live

    def commit(self) -> None:
        """Write what has changed. The entries must have their results by now."""
        changes: dict[bytes, Any] = {_key(id): entry for id, entry in self._changed.items()}
        changes |= {_page_key(number): ids for number, ids in self._changed_pages.items()}
        if changes:
            encode = msgspec.msgpack.encode
            self._database.write({key: value and encode(value) for key, value in changes.items()})
        self._stored = any(self.counts)
        self._fetched, self._changed, self._changed_pages = {}, {}, {}

    def entries(self) -> Iterable[tuple[str, Entry]]:
        """Yield every entry, a stage at a time and oldest first."""
        for number in (number for pages in self._pages for number in pages):
            entries = self.read(self._read_page(number))
            yield from ((id, entry) for id, entry in entries.items() if entry.page == number)

    def _unfetched(self, ids: Iterable[str]) -> list[str]:
        return [id for id in ids if id not in self._changed and id not in self._fetched]

    def _verify(self) -> None:
        """Make sure, once, that a restored table of pages has come with its database."""
        if self._restored_page:
            self._read_page(self._restored_page)
            self._restored_page = 0

    def _read_page(self, number: int) -> list[str]:
        [value] = self._database.get([_page_key(number)])
        if value is None:
            raise StateError("the held items on disk are missing, or are not this snapshot's")
        return msgspec.msgpack.decode(value)

    def state(self) -> dict[str, Any]:
        pages = [msgspec.to_builtins(list(pages.items())) for pages in self._pages]
        return {"pages": pages, "last_page": self._last_page, "bytes": self.nbytes}

    def restore(self, state: dict[str, Any]) -> None:
        stages = msgspec.convert(state["pages"], list[list[tuple[int, _Page]]])
        self._pages = [OrderedDict(pages) for pages in stages]
        self.counts = [sum(page.live for _, page in pages) for pages in stages]
        self._last_page, self.nbytes = state["last_page"], state["bytes"]
        self._restored_page = max((number for pages in self._pages for number in pages), default=0)
        self._stored = any(self.counts)


def _key(id: str) -> bytes:
    return b"i" + id.encode()


def _page_key(number: int) -> bytes:
    return b"p" + number.to_bytes(8)
