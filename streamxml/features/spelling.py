"""The known words that a rare one may stand for.

Each known word is filed under its own key, and under variants: itself with one letter left out,
its skeleton, and its tails. Two words that share a variant are at most one typo apart, so a
search takes a look-up for each letter whatever the alphabet. This is SymSpell's symmetric delete.
"""

from typing import NamedTuple

import numpy as np

from streamxml.features.counts import Counts, count_of
from streamxml.features.text import is_digit, lower
from streamxml.kernels import table
from streamxml.kernels.arena import Arena, Extent
from streamxml.kernels.hashing import EMPTY_HASH, absorb, combine, mix
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.tenancy import Tenancy, owner_of
from streamxml.kernels.types import Bytes, Flags, Keys, Record, Records, f32, i64, record, u64

NONE = table.MISSING
MAX_KEYS = 128
"""The most keys that filing a word or searching for one takes."""

_ENTRY = record(key=np.uint64, stem=np.uint64, prefix=np.uint64)
_MEMORY_SHARE = 0.2
_LONGEST = 48
"""Lengths here are in bytes."""
_LEAST_WITH_TYPO = 4
_LEAST_WITH_FIRST_WRONG = 7
"""Short words that differ in their first letter, as `kale` and `sale` do, are seldom one."""
_LEAST_WITH_VARIANTS = 3
_LEAST_PART = 4
"""Of two known words that are run together, unless they have been learned as a pair."""
_LEAST_LONE_PART = 6
"""Of a known word at either end of an unknown one."""
_UMLAUTS = (ord("a"), ord("o"), ord("u"))
_E = ord("e")


class Spellings(NamedTuple):
    table: table.Table
    entries: Records
    """The known word that each key leads to."""


def make_spellings(arena: Arena, tenancy: Tenancy, features: Extent, counts: Counts) -> Spellings:
    extent = arena.extent("features.spellings", _MEMORY_SHARE)
    owners = tenancy.extra("features.spellings.owners", np.uint32, per=extent)
    spellings = Spellings(
        table.make_table(arena, "features.spellings", extent, owners),
        arena.array("features.spellings.entries", _ENTRY, per=extent),
    )

    def forget(gone: Flags) -> None:
        stale = np.zeros(extent.used[0], np.bool_)
        _flag_stale(spellings, counts.table, gone, stale)
        extent.clear(stale)
        table.reindex(spellings.table)

    features.on_clear(forget)
    return spellings


def no_spellings() -> Spellings:
    """Return an index that is always empty, and takes nothing of a budget."""
    arena = Arena({}, None, False)
    extent = arena.extent("unused", _MEMORY_SHARE)
    return Spellings(table.make_table(arena, "unused", extent), np.zeros(0, _ENTRY))


@kernel
def _flag_stale(spellings: Spellings, features: table.Table, gone: Flags, stale: Flags) -> None:
    """Flag the entries whose words are among the features that are `gone`."""
    for number in range(len(stale)):
        table.enter(features, owner_of(spellings.table.owners, number))
        feature = table.find(features, spellings.entries[number].key)
        stale[number] = feature == table.MISSING or gone[feature]


@routine
def _hash(text: Bytes, start: int, stop: int, state: int) -> int:
    for at in range(start, stop):
        state = absorb(state, lower(text, at))
    return state


@routine
def _key(text: Bytes, start: int, stop: int) -> int:
    return mix(_hash(text, start, stop, EMPTY_HASH))


@routine
def _variant(key: int) -> int:
    return ~key


@routine
def _bounds(word: Record) -> tuple[int, int]:
    return i64(word["start"]), i64(word["start"]) + i64(word["size"])


@routine
def _next_letter(text: Bytes, at: int) -> int:
    at += 1
    while text[u64(at)] & 0xC0 == 0x80:  # UTF-8's continuation bytes.
        at += 1
    return at


@routine
def _skeleton(text: Bytes, start: int, stop: int) -> int:
    """Return the key with no letter doubled, and with `ae`, `oe` and `ue` as their first letter."""
    state, last = EMPTY_HASH, 0
    for at in range(start, stop):
        byte = i64(lower(text, at))
        if byte != last and not (byte == _E and last in _UMLAUTS):
            state = absorb(state, byte)
        last = byte
    return mix(state)


@routine
def list_variants(text: Bytes, word: Record, keys: Keys) -> int:
    """Write the keys of a word's skeleton and of the word less each letter. Return how many.

    A word with digits has none: XR200 is not XR300.
    """
    start, stop = _bounds(word)
    if word["digits"] or not _LEAST_WITH_VARIANTS <= stop - start <= _LONGEST:
        return 0
    keys[0] = _skeleton(text, start, stop)
    count, before, at = 1, EMPTY_HASH, start
    while at < stop and stop - start >= _LEAST_WITH_TYPO:
        after = _next_letter(text, at)
        keys[count] = mix(_hash(text, after, stop, before))
        count += at > start or stop - start >= _LEAST_WITH_FIRST_WRONG
        before, at = _hash(text, at, after, before), after
    return count


@routine
def file_word(spellings: Spellings, counts: Counts, text: Bytes, word: Record, keys: Keys) -> None:
    """File a word under its key and variants. Of two words with one variant, the commoner wins."""
    start, stop = _bounds(word)
    size = list_variants(text, word, keys)
    for at in range(start + _LEAST_WITH_VARIANTS, stop - _LEAST_LONE_PART + 1 if size else 0):
        keys[size] = _key(text, at, stop)
        size += 1
    for i in range(size):
        keys[i] = _variant(keys[i])
        table.prefetch_slot(spellings.table, keys[i])
    keys[size] = word["key"]
    count = count_of(counts, word["key"])
    for key in keys[: size + 1]:
        number = table.find(spellings.table, key)
        if number == NONE:
            number = table.add(spellings.table, key)
        elif count_of(counts, spellings.entries[number].key) > count:
            continue
        if number != NONE:
            entry = spellings.entries[number]
            entry.key, entry.stem, entry.prefix = word["key"], word["stem"], word["prefix"]


@routine
def nearest(spellings: Spellings, counts: Counts, text: Bytes, word: Record, keys: Keys) -> int:
    """Return the entry of the commonest known word within one typo, or `NONE`."""
    if word["size"] < _LEAST_WITH_TYPO:
        return NONE
    size = list_variants(text, word, keys) + 1
    keys[size - 1] = word["key"]
    for i in range(size):
        keys[size + i] = _variant(keys[i])
    for key in keys[: 2 * size]:
        table.prefetch_slot(spellings.table, key)
    best, most = NONE, f32(0)
    for key in keys[: 2 * size]:
        number = table.find(spellings.table, key)
        if number != NONE and spellings.entries[number].key != word["key"]:
            count = count_of(counts, spellings.entries[number].key)
            if count > most:
                best, most = number, count
    return best


@routine
def parts(
    spellings: Spellings, counts: Counts, text: Bytes, word: Record, keys: Keys
) -> tuple[int, int]:
    """Return the entries of the known words that this one begins and ends with, or `NONE`.

    Two that make up the whole word are best, and otherwise the longest one.
    """
    start, stop = _bounds(word)
    cuts, before = range(start + 1, stop if stop - start <= _LONGEST else 0), EMPTY_HASH
    heads, tails = keys[:_LONGEST], keys[_LONGEST:]
    for at in cuts:
        before = absorb(before, lower(text, at - 1))
        heads[at - start], tails[at - start] = mix(before), _key(text, at, stop)
        table.prefetch_slot(spellings.table, heads[at - start])
        table.prefetch_slot(spellings.table, tails[at - start])
    best, longest = (NONE, NONE), _LEAST_LONE_PART - 1
    for at in cuts:
        if word["digits"] and is_digit(text, at - 1) == is_digit(text, at):
            continue
        head = table.find(spellings.table, heads[at - start])
        tail = table.find(spellings.table, tails[at - start])
        if head != NONE and tail != NONE:
            pair = combine(spellings.entries[head].stem, spellings.entries[tail].stem)
            if (
                word["digits"]
                or min(at - start, stop - at) >= _LEAST_PART
                or count_of(counts, pair)
            ):
                return head, tail
            continue
        size = at - start if head != NONE else stop - at if tail != NONE else 0
        if size > longest:
            best, longest = (head, tail), size
    return best


@routine
def joined(spellings: Spellings, text: Bytes, first: Record, second: Record) -> int:
    """Return the entry of the known word that two words make together, or `NONE`."""
    if first["size"] + second["size"] > _LONGEST or first["unspaced"]:
        return NONE
    start, stop = _bounds(first)
    state = _hash(text, start, stop, EMPTY_HASH)
    start, stop = _bounds(second)
    return table.find(spellings.table, mix(_hash(text, start, stop, state)))
