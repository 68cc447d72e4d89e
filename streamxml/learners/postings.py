"""A short, growing row of label entries for each feature, packed in one pool.

A row is a block of 4, 8, 16... entries, the first of which names its feature and length. Blocks
come from the end of the pool. Outgrown ones are reclaimed by sliding the rest down, and when the
pool is full the same pass drops the rows that have been least useful.
"""

from typing import NamedTuple

import numpy as np

from streamxml.compiled.jit import kernel, routine, view
from streamxml.compiled.machine import prefetch
from streamxml.compiled.maths import log
from streamxml.compiled.types import Flags, Ids, Longs, Record, Records, f32, i64, record, u32, u64
from streamxml.learners.base import Space

ENTRY = record(label=np.uint32, weight=np.float32, mass=np.float32, squares=np.float32)
_HEAD = record(start=np.uint32, size=np.uint16, room=np.uint16, mass=np.float32, seen=np.uint32)

_LINE = 4
"""Entries in a cache line, and in the smallest block."""
_GRADES = 256
_EVICTED_SHARE = 8
_LEAST_SLACK = 1 << 16


class Postings(NamedTuple):
    heads: Records
    """By feature. `mass` sums its learned values, and `seen` is when it was last learned."""
    entries: Records
    used: Longs
    outgrown: Longs
    evicted: Longs
    histogram: Longs
    longest: int


def make_postings(space: Space, longest: int, share: float) -> Postings:
    pool = space.extent("entries", share)
    return Postings(
        space.array("heads", _HEAD, per=space.features),
        space.array("entries", ENTRY, per=pool),
        pool.used,
        space.array("outgrown", np.int64, 1),
        space.evicted,
        space.scratch(np.int64, _GRADES),
        longest,
    )


@view
def entries_of(postings: Postings, head: Record) -> Records:
    return postings.entries[u64(head.start) : u64(head.start) + u64(head.size)]


@routine
def expect_heads(postings: Postings, features: Ids) -> None:
    for feature in features:
        prefetch(postings.heads, feature)


@routine
def expect_rows(postings: Postings, features: Ids) -> None:
    for feature in features:
        start = postings.heads[feature].start
        prefetch(postings.entries, start)
        prefetch(postings.entries, start + _LINE)


@routine
def append(postings: Postings, feature: int) -> bool:
    """Lengthen a feature's row by one entry, which the caller fills, if there is room."""
    head = postings.heads[feature]
    if head.size == head.room:
        block = max(2 * (i64(head.room) + 1), _LINE)
        start = postings.used[0] + 1
        if head.size >= postings.longest or start + block > len(postings.entries):
            return False
        postings.entries[start - 1].label = feature
        postings.entries[start - 1].mass = block
        _move(postings, head.start, start, head.size)
        postings.used[0] += block
        postings.outgrown[0] += block // 2 if head.room else 0
        head.start, head.room = start, block - 1
    elif head.size >= postings.longest:
        return False
    head.size += 1
    return True


@routine
def tidy(postings: Postings, clock: int) -> None:
    """Make room for the next event's entries. Rows may move or go."""
    used, capacity = postings.used[0], len(postings.entries)
    if used > capacity - capacity // (4 * _EVICTED_SHARE):
        _compact(postings, clock, _lowest_grade_kept(postings, clock))
    elif postings.outgrown[0] > max(used // 4, _LEAST_SLACK):
        _compact(postings, clock, 0)


@routine
def _move(postings: Postings, source: int, target: int, count: int) -> None:
    for j in range(count):
        postings.entries[u64(target + j)] = postings.entries[u64(source + j)]


@routine
def _grade(head: Record, clock: int) -> int:
    """Return how useful a row has been, on a log scale: much used and lately is high."""
    age = f32(u32(u32(clock) - head.seen)) + f32(1)
    return min(max(int(f32(8) * log((head.mass + f32(0.1)) / age)) + 176, 0), _GRADES - 1)


@routine
def _lowest_grade_kept(postings: Postings, clock: int) -> int:
    for grade in range(_GRADES):
        postings.histogram[grade] = 0
    at, surplus = 0, len(postings.entries) // _EVICTED_SHARE
    while at < postings.used[0]:
        head, block = postings.heads[postings.entries[at].label], int(postings.entries[at].mass)
        if head.start == at + 1:
            postings.histogram[_grade(head, clock)] += block
        else:
            surplus -= block
        at += block
    grade = 0
    while surplus > 0 and grade < _GRADES:
        surplus -= postings.histogram[grade]
        grade += 1
    return grade


@routine
def _compact(postings: Postings, clock: int, lowest_grade: int) -> None:
    at = end = 0
    while at < postings.used[0]:
        head, block = postings.heads[postings.entries[at].label], int(postings.entries[at].mass)
        if head.start == at + 1 and _grade(head, clock) >= lowest_grade:
            _move(postings, at, end, head.size + 1)
            head.start = end + 1
            end += block
        elif head.start == at + 1:
            postings.evicted[0] += head.size
            head.start, head.size, head.room, head.mass = 0, 0, 0, f32(0)
        at += block
    for entry in postings.entries[end : postings.used[0]]:
        entry.label, entry.weight, entry.mass, entry.squares = 0, f32(0), f32(0), f32(0)
    postings.used[0], postings.outgrown[0] = end, 0


@kernel
def forget_labels(postings: Postings, gone: Flags, features: int) -> None:
    for head in postings.heads[:features]:
        entries = entries_of(postings, head)
        head.size = 0
        for j in range(len(entries)):
            if not gone[entries[j].label]:
                entries[head.size] = entries[j]
                head.size += 1
