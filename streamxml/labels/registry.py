"""The labels that a model knows: their numbers, names and standing."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import table
from streamxml.kernels.arena import Arena
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp, log
from streamxml.kernels.types import Array, Bytes, Ids, Longs, Records, f32, record, u64
from streamxml.learners.minibatch import NAME_WORDS

_ENTRY = record(
    count=np.float32,
    merged_into=np.uint32,  # a label's number plus one, or 0
    seen=np.int64,
    start=np.uint32,
    length=np.uint32,
)

# The propensity model of Jain, Prabhu and Varma (2016), with its usual constants.
_A, _B = f32(0.55), f32(1.5)


class LabelTable(NamedTuple):
    table: table.Table
    entries: Records
    words: Ids
    retired: Bytes
    text: Bytes
    """The names, as UTF-8. An entry has the start and length of its own."""
    text_used: Longs


class Labels:
    def __init__(self, arena: Arena) -> None:
        self.extent = arena.extent("labels", share=1)
        text = arena.extent("labels.text", share=0.15)
        self.arrays = LabelTable(
            table.make_table(arena, "labels", self.extent),
            arena.array("labels.entries", _ENTRY, per=self.extent),
            arena.array("labels.words", np.uint32, NAME_WORDS, per=self.extent),
            arena.array("labels.retired", np.uint8, per=self.extent),
            arena.array("labels.text", np.uint8, per=text),
            text.used,
        )

    def __len__(self) -> int:
        return int(table.population(self.arrays.table))

    @property
    def entries(self) -> Records:
        return self.arrays.entries[: self.extent.used[0]]

    def number(self, name: str) -> int | None:
        numbers = np.empty(1, np.int64)
        table.find_all(self.arrays.table, label_keys([name]), numbers)
        return None if numbers[0] == table.MISSING else int(numbers[0])

    def spell(self, numbers: Array) -> bytes:
        """Return these labels' names with a NUL between each two. `MISSING` has an empty one."""
        spelled = np.empty(_spelled_length(self.arrays.entries, numbers), np.uint8)
        _spell(self.arrays.entries, self.arrays.text, numbers, spelled)
        return spelled[:-1].tobytes()

    def rename(self, number: int, name: str) -> None:
        """Give a label a name that no other has. The caller has made room for it."""
        spelled = np.frombuffer(name.encode(), np.uint8)
        write_name(self.arrays, number, spelled)
        self.arrays.table.keys[number] = label_keys([name])[0]
        table.reindex(self.arrays.table)

    def pack_names(self) -> None:
        """Reclaim the space of names that are no longer used."""
        _pack_names(self.arrays, np.argsort(self.entries["start"], kind="stable"))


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


@routine
def propensity_weight(count: float, events: int, power: float) -> float:
    """Return a power of the inverse chance that a label with this count is reported when true."""
    rarity = exp(_A * (log(_B + f32(1)) - log(count + _B)))
    return exp(power * log(f32(1) + max(log(f32(events + 1)) - f32(1), f32(0)) * rarity))


@kernel
def _spelled_length(entries: Records, numbers: Array) -> int:
    length = len(numbers)
    for number in numbers:
        if number != table.MISSING:
            length += entries[number].length
    return length


@kernel
def _spell(entries: Records, text: Bytes, numbers: Array, spelled: Bytes) -> None:
    at = 0
    for number in numbers:
        if number != table.MISSING:
            entry = entries[number]
            for byte in text[entry.start : entry.start + entry.length]:
                spelled[u64(at)] = byte
                at += 1
        spelled[at] = 0
        at += 1


@kernel
def _pack_names(labels: LabelTable, order: Longs) -> None:
    used = labels.text_used[0]
    labels.text_used[0] = 0
    for number in order:
        entry = labels.entries[number]
        if entry.length:
            write_name(labels, number, labels.text[entry.start : entry.start + entry.length])
    for at in range(labels.text_used[0], used):
        labels.text[at] = 0
