"""The labels that a model knows: their numbers and names, and which are retired or merged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamxml.errors import SettingsError
from streamxml.kernels import table
from streamxml.kernels.arena import Arena
from streamxml.kernels.arguments import typed
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.tenancy import Tenancy
from streamxml.kernels.types import Array, Bytes, Flags, Ids, Longs, Records, i64, record, u64

NAME_WORDS = 8
"""How many words of a label's name are kept, for the learners that match names to text."""

_ENTRY = record(
    count=np.float32,
    merged_into=np.uint32,  # a label's number plus one, or 0
    seen=np.int64,
    start=np.uint32,
    length=np.uint32,
)


class LabelTable(NamedTuple):
    table: table.Table
    entries: Records
    words: Ids
    retired: Bytes
    owners: Ids
    text: Bytes
    """The names, as UTF-8. An entry has the start and length of its own."""
    text_used: Longs


class LabelRegistry:
    """`evict` is called when a new name needs room, and must `drop` some labels."""

    def __init__(self, arena: Arena, tenancy: Tenancy, evict: Callable[[], None]) -> None:
        self._evict = evict
        self.extent = arena.extent("labels", share=1.5 if tenancy.extent else 1)
        text = arena.extent("labels.text", share=0.15)
        arrays = LabelTable(
            table.make_table(arena, "labels", self.extent),
            arena.array("labels.entries", _ENTRY, per=self.extent),
            arena.array("labels.words", np.uint32, NAME_WORDS, per=self.extent),
            arena.array("labels.retired", np.uint8, per=self.extent),
            tenancy.extra("labels.owners", np.uint32, per=self.extent),
            arena.array("labels.text", np.uint8, per=text),
            text.used,
        )
        self.arrays = typed(arrays)
        self._retired = int(np.count_nonzero(self.arrays.retired[: len(self.entries)]))
        self._merged = bool(self.entries["merged_into"].any())

    def __len__(self) -> int:
        return int(table.population(self.arrays.table))

    def __contains__(self, name: str) -> bool:
        return self._number(name) is not None

    @property
    def entries(self) -> Records:
        return self.arrays.entries[: self.extent.used[0]]

    @property
    def hides_any(self) -> bool:
        """Whether some label must be kept out of rankings."""
        return self._retired > 0 or self._merged

    def names_of(self, numbers: Array) -> bytes:
        """Return these labels' names, each followed by a NUL. `MISSING` has an empty one."""
        names = np.empty(_names_length(self.arrays.entries, numbers), np.uint8)
        _copy_names(self.arrays.entries, self.arrays.text, numbers, names)
        return names.tobytes()

    def names(self) -> list[str]:
        """Return the names of all the labels that the model knows."""
        numbers = np.flatnonzero(self.arrays.table.keys[: len(self.entries)]).astype(np.int32)
        return self.names_of(numbers).decode().split("\0")[:-1]

    def retire(self, name: str) -> None:
        """Hide a label from every ranking. What was learned of it stays."""
        self._set_retired(name, True)

    def restore(self, name: str) -> None:
        self._set_retired(name, False)

    def move(self, old: str, new: str) -> None:
        """Carry what was learned of a label over to a new name, or merge it into a known label."""
        if new not in self:
            self._make_room(len(new.encode()))
        source, target = self._number(old), self._number(new)
        if source is None or source == target:
            return
        if target is None:
            write_name(self.arrays, source, np.frombuffer(new.encode(), np.uint8))
            table.rekey(self.arrays.table, source, label_keys([new])[0])
        else:
            merged_into = self.arrays.entries["merged_into"]
            merged_into[source], merged_into[target] = target + 1, 0
            self._merged = True

    def with_merged(self, gone: Flags) -> Flags:
        """Also flag the labels that were merged into flagged ones, and mean nothing without."""
        _flag_merged(self.entries, gone)
        return gone

    def drop(self, gone: Flags) -> None:
        """Free the numbers and the names of the flagged labels."""
        self._retired -= int(np.count_nonzero(self.arrays.retired[: len(gone)][gone]))
        self.extent.clear(gone)
        table.reindex(self.arrays.table)
        _pack_names(self.arrays, np.argsort(self.entries["start"], kind="stable"))

    def _number(self, name: str) -> int | None:
        numbers = np.empty(1, np.int64)
        table.find_all(self.arrays.table, label_keys([name]), numbers)
        return None if numbers[0] == table.MISSING else int(numbers[0])

    def _set_retired(self, name: str, retired: bool) -> None:
        if (number := self._number(name)) is not None:
            self._retired += retired - int(self.arrays.retired[number])
            self.arrays.retired[number] = retired

    def _make_room(self, length: int) -> None:
        if length > len(self.arrays.text):
            raise SettingsError(f"memory is too small for a label of {length:,} bytes")
        while text_room(self.arrays) < length:
            self._evict()


@routine
def merge_target(entries: Records, label: int) -> int:
    """Return the label that stands for this one after any merges: itself if there were none."""
    number = i64(label)
    while entries[number].merged_into:
        number = i64(entries[number].merged_into) - 1
    return number


@routine
def text_room(labels: LabelTable) -> int:
    return len(labels.text) - labels.text_used[0]


@routine
def write_name(labels: LabelTable, number: int, name: Bytes) -> None:
    start = labels.text_used[0]
    for j in range(len(name)):
        labels.text[start + j] = name[j]
    labels.entries[number]["start"], labels.entries[number]["length"] = start, len(name)
    labels.text_used[0] += len(name)


@kernel
def _flag_merged(entries: Records, gone: Flags) -> None:
    """Set `gone`, of shape [labels], for each label whose chain of merges meets a flagged one."""
    for label in range(len(entries)):
        number = label
        while entries[number].merged_into and not gone[label]:
            number = i64(entries[number].merged_into) - 1
            gone[label] = gone[number]


@kernel
def _names_length(entries: Records, numbers: Array) -> int:
    """Return the bytes that `_copy_names` needs for these label numbers, of shape [n]."""
    length = len(numbers)
    for number in numbers:
        if number != table.MISSING:
            length += entries[number].length
    return length


@kernel
def _copy_names(entries: Records, text: Bytes, numbers: Array, names: Bytes) -> None:
    """Copy the name of each of `numbers`, of shape [n], to `names`, with a NUL after it."""
    at = 0
    for number in numbers:
        if number != table.MISSING:
            entry = entries[number]
            for byte in text[entry.start : entry.start + entry.length]:
                names[u64(at)] = byte
                at += 1
        names[at] = 0
        at += 1


@kernel
def _pack_names(labels: LabelTable, order: Longs) -> None:
    """Move the names in use to the front. `order` is the labels, sorted by their names' start."""
    used = labels.text_used[0]
    labels.text_used[0] = 0
    for number in order:
        entry = labels.entries[number]
        if entry.length:
            write_name(labels, number, labels.text[entry.start : entry.start + entry.length])
    for at in range(labels.text_used[0], used):
        labels.text[at] = 0
