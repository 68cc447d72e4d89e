"""A short, growing row of label entries for each feature, packed in one pool.

A row takes 1, 2, 4... cache lines from the end of the pool, and is padded with zeros. Outgrown
lines are reclaimed by sliding the rest down. When the pool is full, the same pass drops the rows
that have been least useful, of the tenants that hold the most.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.maths import log
from streamxml.kernels.simd import prefetch
from streamxml.kernels.tenancy import fair_share
from streamxml.kernels.types import Flags, Ids, Longs, Record, Records, f32, i64, record, u32, u64
from streamxml.learners.base import GRACE, Space

ENTRY = record(label=np.uint32, weight=np.float32, mass=np.float32, squares=np.float32)
_HEADER = record(line=np.uint32, size=np.uint16, lines=np.uint16, mass=np.float32, seen=np.uint32)

LINE = 4
"""Entries in a cache line."""
VOTE_PRIOR = f32(0.3)
"""An entry's vote is its mass over that of its row plus this."""
_GRADES = 256
_EVICTED_SHARE = 8
_LEAST_SLACK = 1 << 14


class Postings(NamedTuple):
    headers: Records
    """By feature. `mass` sums its learned values, and `seen` is when it was last learned."""
    features: Longs
    """How many headers are in use."""
    entries: Records
    """[lines * LINE]"""
    owners: Ids
    """By line: the feature whose row starts there, or once did."""
    used: Longs
    outgrown: Longs
    """Lines that rows have left behind."""
    evicted: Longs
    histogram: Longs
    """By grade: working space for counting lines."""
    tenants: Ids
    """By feature. Empty without tenants, as is the next."""
    held: Longs
    """By tenant: working space for counting lines."""
    longest: int
    """The most entries in a row."""


def make_postings(space: Space, longest: int, share: float) -> Postings:
    lines = space.extent("lines", share)
    postings = Postings(
        space.array("heads", _HEADER, per=space.features),
        space.features.used,
        space.array("entries", ENTRY, LINE, per=lines).reshape(-1),
        space.array("owners", np.uint32, per=lines),
        lines.used,
        space.array("outgrown", np.int64, 1),
        space.evicted,
        space.scratch(np.int64, _GRADES),
        space.feature_owners,
        space.tenancy.scratch(np.int64),
        longest,
    )
    space.labels.on_clear(lambda gone: _forget(postings, gone))
    return postings


@routine
def start_of(header: Record) -> int:
    return u64(header.line) * u64(LINE)


@view
def entries_of(postings: Postings, header: Record) -> Records:
    return postings.entries[start_of(header) : start_of(header) + u64(header.size)]


@routine
def prefetch_headers(postings: Postings, features: Ids) -> None:
    for feature in features:
        prefetch(postings.headers, feature)


@routine
def prefetch_row(postings: Postings, header: Record) -> None:
    for j in range(0, header.size, LINE):
        prefetch(postings.entries, start_of(header) + u64(j))


@routine
def append(postings: Postings, feature: int) -> bool:
    """Lengthen a feature's row by one entry of zeros, if there is room."""
    header = postings.headers[feature]
    if header.size >= postings.longest:
        return False
    if header.size == header.lines * LINE:
        line, lines = postings.used[0], min(max(2 * header.lines, 1), -(-postings.longest // LINE))
        if line + lines > len(postings.owners):
            return False
        postings.used[0] += lines
        postings.outgrown[0] += header.lines
        _move(postings, feature, line)
        header.lines = lines
    header.size += 1
    return True


@routine
def needs_compacting(postings: Postings) -> bool:
    return _nearly_full(postings) or postings.outgrown[0] > max(postings.used[0] // 4, _LEAST_SLACK)


@routine
def _nearly_full(postings: Postings) -> bool:
    capacity = len(postings.owners)
    return postings.used[0] > capacity - capacity // (4 * _EVICTED_SHARE) - 1


@routine
def compact(postings: Postings, clock: int) -> None:
    """Slide the rows together, without the least useful ones if the pool is nearly full."""
    share = lowest_grade = 0
    if _nearly_full(postings):
        share = _fair_share(postings)
        lowest_grade = _lowest_grade_kept(postings, clock, share)
    _slide(postings, clock, lowest_grade, share)


@routine
def _slide(postings: Postings, clock: int, lowest_grade: int, share: int) -> None:
    end = 0
    for line in range(postings.used[0]):
        header = postings.headers[postings.owners[line]]
        if header.line != line or header.lines == 0:
            continue
        if _grade(header, clock) >= lowest_grade or _is_within(postings, line, share):
            _move(postings, postings.owners[line], end)
            end += header.lines
        else:
            postings.evicted[0] += header.size
            header.line, header.size, header.lines, header.mass = 0, 0, 0, f32(0)
    for at in range(end * LINE, postings.used[0] * LINE):
        _clear(postings.entries[u64(at)])
    for line in range(end, postings.used[0]):
        postings.owners[line] = 0
    postings.used[0], postings.outgrown[0] = end, 0


@routine
def _clear(entry: Record) -> None:
    entry.label, entry.weight, entry.mass, entry.squares = u32(0), f32(0), f32(0), f32(0)


@routine
def _move(postings: Postings, feature: int, line: int) -> None:
    header = postings.headers[feature]
    for j in range(header.lines * LINE):
        postings.entries[u64(line * LINE + j)] = postings.entries[start_of(header) + u64(j)]
    header.line, postings.owners[line] = line, feature


@routine
def _grade(header: Record, clock: int) -> int:
    """Return how useful a row has been, on a log scale: much used and lately is high."""
    age = f32(u32(u32(clock) - header.seen)) + f32(GRACE)
    return min(max(i64(f32(8) * log((header.mass + f32(0.1)) / age)) + 192, 0), _GRADES - 1)


@routine
def _lines_kept(postings: Postings) -> int:
    return len(postings.owners) - len(postings.owners) // _EVICTED_SHARE


@routine
def _fair_share(postings: Postings) -> int:
    """Count each tenant's lines in `held`. Return how many it may have and still lose none."""
    for tenant in range(len(postings.held)):
        postings.held[tenant] = 0
    surplus = -_lines_kept(postings)
    for line in range(postings.used[0] if len(postings.held) else 0):
        header = postings.headers[postings.owners[line]]
        if header.line == line:
            postings.held[postings.tenants[postings.owners[line]]] += header.lines
            surplus += header.lines
    return fair_share(postings.held, surplus)


@routine
def _is_within(postings: Postings, line: int, share: int) -> bool:
    """Return whether the row that starts at a line is of a tenant within its fair share."""
    if len(postings.held) == 0:
        return False
    return postings.held[postings.tenants[postings.owners[line]]] <= share


@routine
def _lowest_grade_kept(postings: Postings, clock: int, share: int) -> int:
    """Return the grade below which rows must go to free one part in `_EVICTED_SHARE`."""
    for grade in range(_GRADES):
        postings.histogram[grade] = 0
    surplus = -_lines_kept(postings)
    for line in range(postings.used[0]):
        header = postings.headers[postings.owners[line]]
        if header.line == line:
            surplus += header.lines
            if not _is_within(postings, line, share):
                postings.histogram[_grade(header, clock)] += header.lines
    grade = 0
    while surplus > 0:
        surplus -= postings.histogram[grade]
        grade += 1
    return grade


@kernel
def _forget(postings: Postings, gone: Flags) -> None:
    """Remove from every row the labels flagged in `gone`, of shape [labels]."""
    for header in postings.headers[: postings.features[0]]:
        for j in range(header.size - 1, -1, -1):
            if gone[entries_of(postings, header)[j].label]:
                _remove(postings, header, j)


@kernel
def prune(postings: Postings, threshold: float) -> None:
    """Drop the `entries` whose |weight| + vote is under `threshold`, and free their lines."""
    for header in postings.headers[: postings.features[0]]:
        for j in range(header.size - 1, -1, -1):
            entry = entries_of(postings, header)[j]
            if abs(entry.weight) + entry.mass / (header.mass + VOTE_PRIOR) < threshold:
                _remove(postings, header, j)
        header.lines = (header.size + LINE - 1) // LINE
    _slide(postings, 0, 0, 0)


@routine
def _remove(postings: Postings, header: Record, j: int) -> None:
    entries = entries_of(postings, header)
    entries[j] = entries[-1]
    _clear(entries[-1])
    header.size -= 1
