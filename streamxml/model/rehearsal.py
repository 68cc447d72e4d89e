"""A bounded memory of past events, some of which are learned again between new ones.

An import sorted by label teaches each label in one run and never returns to it, so later runs
wear it away. Such runs are noticed, and old events are rehearsed for as long as they last.

The runs would also teach the blender that the latest label is always right. So a few of their
events are deferred: they are first learned when they come up for rehearsal, out of order. The
blender learns from those alone. Among tenants none is deferred, as others teach the blender.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.hashing import random_below, random_bits, random_unit
from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.maths import log, normalise
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Array, Flags, Floats, Record, f32, i64, record, u64
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import Minibatch
from streamxml.learners.shared.cells import CELL, write_example

_MEMORY = record(start=np.uint32, ends=(np.uint16, 4), unseen=np.bool_, has_vector=np.bool_)
_LABELS, _PLAIN, _FEATURES, _STEMS = range(4)
"""The parts of a memory's cells, in order. `ends` has where each stops. A dense vector, at one byte
for each number, takes the last cells of the stems' part."""
_RUN = record(last=np.int64, length=np.float32, count=np.float32)

_CONTEXT = minibatch.KNOWN | minibatch.ALLOWED | minibatch.DENIED | minibatch.UNSTATED

LONGEST = 2048
"""Cells in the largest event that is remembered."""
_MAX_CELLS = 1 << 22
_CELL_BYTES = CELL.itemsize
_SURPRISE = f32(6)
"""A run of one label is a sign of sorting when its chance is under e to minus this."""
_SMOOTHING = f32(0.02)
_SORTED = f32(0.4)
"""The stream counts as sorted while this share of recent events are in such runs."""
_EARLY = 5000
"""Every event before this one is stored, since an import's first run cannot be told as a run."""
_SAMPLED = 8
"""One event in this many is stored while nothing is being rehearsed."""
_MAX_DRAWS = 32
_NONE = -1
_DEFERRED_SHARE = f32(0.15)
_LEAST_EXAMPLES = 4
"""An event is deferred only if each of its labels has had more examples than this."""

Repeats = Annotated[float, msgspec.Meta(ge=0, le=16)]


class Rehearsal:
    """Its options and its saved arrays go by the name `replay`."""

    class Settings(base.Settings, frozen=True):
        rate: Repeats = 0.0
        """Old events rehearsed for each new one."""
        sorted_rate: Repeats = 3.0
        """The same, while events arrive sorted by label."""

    def __init__(self, settings: Settings, space: base.Space) -> None:
        memories = space.extent("memories", share=0.01)
        pool = space.extent("cells", share=0.25)
        cells = space.array("cells", CELL, per=pool)
        self.most_rows = 2 + int(max(settings.rate, settings.sorted_rate))
        """Rows that one event can become."""
        self._state = make_state(
            # [stored event]: where its cells are. It is `unseen` while it is deferred.
            memories=space.array("memories", _MEMORY, per=memories),
            remembered=memories.used,
            cells=cells,
            bytes=cells.view(np.int8),
            filled=pool.used,
            # [label]: its last event, the length of its current run, and its count.
            runs=space.array("runs", _RUN, per=space.labels),
            # [tenant]: the share of recent events that were in surprising runs.
            in_runs=space.by_tenant("in_runs", np.float32),
            # No memory before this one is unseen.
            first_unseen=space.array("first_unseen", np.int64, 1),
            random=space.random(),
            rate=f32(settings.rate),
            sorted_rate=f32(max(settings.rate, settings.sorted_rate)),
        )
        space.labels.on_clear(lambda gone: _forget(self._state, gone, _LABELS, _LABELS))
        space.features.on_clear(lambda gone: _forget(self._state, gone, _PLAIN, _FEATURES))
        if space.tenancy.extent:  # A tenant's labels go before it does.
            space.tenancy.extent.on_clear(lambda _: _drop_unlabelled(self._state))

    def interleave(self, incoming: Minibatch, count: int, batch: Minibatch) -> int:
        """Copy `count` incoming rows to `batch`, with rehearsals between them. Count its rows."""
        return _interleave(self._state, incoming, count, batch)

    def clear(self) -> None:
        self._state.remembered[0] = self._state.filled[0] = self._state.first_unseen[0] = 0


@kernel
def _interleave(state: State, incoming: Minibatch, count: int, batch: Minibatch) -> int:
    """Copy `count` incoming rows to `batch.rows`, each followed by its rehearsals. Count them all.

    batch.rows: [count * most_rows]. The two share their flat arrays, and a rehearsal's features,
    stems and labels are written after those of the last incoming row.
    """
    rows, size, tail = batch.rows, 0, incoming.rows[count - 1]
    for i in range(count):
        rows[size] = incoming.rows[i]
        row = rows[size]
        size += 1
        if row.mode == minibatch.CORRECT and _drop_former(state, incoming, i):
            _remember(state, batch, row)
        if row.mode != minibatch.LEARN:
            continue
        is_sorted = _is_sorted(state, batch, row)
        row.trains_blender = not is_sorted
        rate = state.sorted_rate if is_sorted else state.rate
        owed = _skip_seen(state) and not is_sorted
        repeats = max(i64(rate + random_unit(state.random)), i64(owed))
        for repeat in range(repeats if state.remembered[0] else 0):
            drawn = _draw(state, batch, row)
            if drawn == _NONE:
                break
            rehearsal = rows[size]
            rehearsal.start, rehearsal.first_stem = tail.stop, tail.last_stem
            rehearsal.first, rehearsal.clock = tail.last, row.clock + 1
            rehearsal.tenant, rehearsal.events = row.tenant, row.events + 1
            rehearsal.filtered, rehearsal.vector = row.filtered, len(batch.vectors) - size
            memory = state.memories[state.first_unseen[0] if owed and repeat == 0 else drawn]
            _recall(state, memory, batch, rehearsal)
            tail = rehearsal
            size += 1
        if _is_wanted(state, row) and _remember(state, batch, row) and is_sorted and not row.tenant:
            _maybe_defer(state, batch, row)
    return size


@routine
def _draw(state: State, batch: Minibatch, row: Record) -> int:
    """Return a random memory of the row's tenant, or `_NONE` if it has too few to find one."""
    for _ in range(_MAX_DRAWS):
        drawn = random_below(state.random, state.remembered[0])
        memory = state.memories[drawn]
        if not row.tenant:
            return drawn
        if memory.ends[_LABELS] and minibatch.is_own(batch, row, state.cells[memory.start].number):
            return drawn
    return _NONE


@routine
def _is_wanted(state: State, row: Record) -> bool:
    """Return whether to remember an event. A sample will do while nothing is being rehearsed."""
    likely_needed = state.rate > 0 or state.in_runs[row.tenant] > _SORTED / 4 or row.events < _EARLY
    return state.sorted_rate > 0 and (likely_needed or row.events % _SAMPLED == 0)


@routine
def _skip_seen(state: State) -> bool:
    """Advance `first_unseen`, and return whether a deferred event is still waiting."""
    while state.first_unseen[0] < state.remembered[0]:
        if state.memories[state.first_unseen[0]].unseen:
            return True
        state.first_unseen[0] += 1
    return False


@routine
def _maybe_defer(state: State, batch: Minibatch, row: Record) -> None:
    familiar = True
    for annotation in minibatch.truths(batch, row):
        familiar &= state.runs[annotation.label].count > _LEAST_EXAMPLES
    if familiar and random_unit(state.random) < _DEFERRED_SHARE:
        state.memories[state.remembered[0] - 1].unseen = True
        row.mode = minibatch.PREDICT


@routine
def _is_sorted(state: State, batch: Minibatch, row: Record) -> bool:
    """Return whether labels have lately repeated far more than their frequency explains."""
    surprise = f32(0)
    for annotation in minibatch.truths(batch, row):
        run = state.runs[annotation.label]
        run.length = run.length + f32(1) if run.count and run.last == row.events - 1 else f32(0)
        share = (run.count - run.length + f32(1)) / (f32(row.events) - run.length + f32(2))
        surprise = max(surprise, -run.length * log(share))
        run.last = row.events
        run.count += f32(1)
    in_runs = state.in_runs[row.tenant]
    state.in_runs[row.tenant] = in_runs + _SMOOTHING * (f32(surprise > _SURPRISE) - in_runs)
    return state.in_runs[row.tenant] > _SORTED


@routine
def _drop_former(state: State, batch: Minibatch, i: int) -> bool:
    """Drop the stored event that a correction replaces. Return whether there was one."""
    row, found = minibatch.open_row(batch, i), state.remembered[0] - 1
    former = 0
    for annotation in batch.annotations[row.first : row.last]:
        former += annotation.kind & minibatch.FORMER != 0
    while found >= 0 and not _is_former(state, state.memories[found], batch, row, former):
        found -= 1
    minibatch.close_row(batch, i)
    if found < 0:
        return False
    state.remembered[0] -= 1
    state.first_unseen[0] = min(state.first_unseen[0], found)
    for later in range(found, state.remembered[0]):
        state.memories[later] = state.memories[later + 1]
    return True


@routine
def _is_former(state: State, memory: Record, batch: Minibatch, row: Record, labels: int) -> bool:
    """Return whether a stored event has the open row's features, vector and former labels."""
    if memory.ends[_LABELS] != labels or memory.ends[_PLAIN] != labels + i64(row.plain - row.start):
        return False
    cells = state.cells[memory.start :]
    for cell in cells[:labels]:
        if not batch.notes[cell.number].kinds & minibatch.FORMER:
            return False
    for j, feature in enumerate(batch.features[row.start : row.plain]):
        if cells[labels + j].number != feature:
            return False
    if not (memory.has_vector and row.has_vector):
        return True
    along = squares = f32(0)
    for j, value in enumerate(_vector_bytes(state, memory, batch)):
        along += value * batch.vectors[row.vector, j]
        squares += f32(value) * value
    return along > f32(0.99) * np.sqrt(squares)


@routine
def _remember(state: State, batch: Minibatch, row: Record) -> bool:
    """Store a row, unless it is too large or its labels are not a plain list. Return whether."""
    labels, features = i64(row.truths - row.first), i64(row.stop - row.start)
    size = labels + features + i64(row.last_stem - row.first_stem)
    size += row.has_vector * _vector_cells(batch)
    capacity = min(len(state.cells), _MAX_CELLS)
    for annotation in batch.annotations[row.truths : row.last]:
        if row.mode == minibatch.LEARN or annotation.kind & _CONTEXT:
            return False
    if row.partial or not 0 < size <= min(LONGEST, capacity // 4):
        return False
    spare_unseen = True
    while state.remembered[0] == len(state.memories) or state.filled[0] + size > capacity:
        _thin(state, spare_unseen)
        spare_unseen = False
    memory = state.memories[state.remembered[0]]
    memory.start, memory.unseen = state.filled[0], False
    memory.ends[_LABELS], memory.ends[_PLAIN] = labels, labels + i64(row.plain - row.start)
    memory.ends[_FEATURES], memory.ends[_STEMS] = labels + features, size
    cells = state.cells[memory.start :]
    at = write_example(cells, minibatch.truths(batch, row), minibatch.vector_of(batch, row))
    for j, stem in enumerate(batch.stems[row.first_stem : row.last_stem]):
        cells[at + j].number, cells[at + j].value = stem, f32(0)
    state.filled[0] += size
    memory.has_vector = row.has_vector
    if row.has_vector:
        _quantise(batch.vectors[row.vector], _vector_bytes(state, memory, batch))
    state.remembered[0] += 1
    return True


@routine
def _vector_cells(batch: Minibatch) -> int:
    return batch.vectors.shape[1] // _CELL_BYTES


@view
def _vector_bytes(state: State, memory: Record, batch: Minibatch) -> Array:
    stop = (i64(memory.start) + memory.ends[_STEMS]) * _CELL_BYTES
    return state.bytes[stop - batch.vectors.shape[1] : stop]


@routine
def _quantise(vector: Floats, out: Array) -> None:
    largest = f32(1e-6)
    for value in vector:
        largest = max(largest, abs(value))
    for j in range(len(vector)):
        out[j] = np.rint(f32(127) * vector[j] / largest)


@routine
def _recall(state: State, memory: Record, batch: Minibatch, row: Record) -> None:
    """Fill a row from a stored event, from the starts that the row already has."""
    cells, ends = state.cells[memory.start :], memory.ends
    row.mode, row.size, row.trains_blender = minibatch.REHEARSE, 0, memory.unseen
    memory.unseen = False
    row.partial = row.restricted = row.blank = False
    row.truths = row.last = row.first + u64(ends[_LABELS])
    row.plain = row.start + u64(ends[_PLAIN] - ends[_LABELS])
    row.stop = row.start + u64(ends[_FEATURES] - ends[_LABELS])
    row.uniform_value = f32(1) / np.sqrt(f32(row.plain - row.start) + f32(1))
    stems = i64(ends[_STEMS]) - ends[_FEATURES] - memory.has_vector * _vector_cells(batch)
    row.last_stem, row.has_vector = row.first_stem + u64(stems), memory.has_vector
    if memory.has_vector:
        for j, value in enumerate(_vector_bytes(state, memory, batch)):
            batch.vectors[row.vector, j] = value
        normalise(batch.vectors[row.vector])
    at = u64(0)
    for annotation in minibatch.truths(batch, row):
        annotation.label, annotation.weight = cells[at].number, cells[at].value
        annotation.kind = minibatch.TRUE
        at += u64(1)
    for j in range(row.start, row.stop):
        batch.features[j], batch.values[j] = cells[at].number, cells[at].value
        at += u64(1)
    for j in range(row.first_stem, row.last_stem):
        batch.stems[j] = cells[at].number
        at += u64(1)


@routine
def _thin(state: State, spare_unseen: bool) -> None:
    """Drop a random quarter of the memories, so that older ones are ever rarer."""
    kept, end = 0, u64(0)
    for m in range(state.remembered[0]):
        if random_bits(state.random) & u64(3) or (spare_unseen and state.memories[m].unseen):
            kept, end = kept + 1, _slide(state, m, kept, end)
    state.remembered[0], state.filled[0], state.first_unseen[0] = kept, end, 0


@kernel
def _drop_unlabelled(state: State) -> None:
    """Drop those of `state.memories` that have no label left, and with it no tenant."""
    kept, end = 0, u64(0)
    for m in range(state.remembered[0]):
        if state.memories[m].ends[_LABELS]:
            kept, end = kept + 1, _slide(state, m, kept, end)
    state.remembered[0], state.filled[0], state.first_unseen[0] = kept, end, 0


@routine
def _slide(state: State, m: int, place: int, start: int) -> int:
    """Move memory `m` to an earlier place, and its cells to `start`. Return where they end."""
    state.memories[place] = state.memories[m]
    memory, end = state.memories[place], start
    for cell in state.cells[memory.start : memory.start + memory.ends[_STEMS]]:
        state.cells[end] = cell
        end += u64(1)
    memory.start = start
    return end


@kernel
def _forget(state: State, gone: Flags, first_part: int, last_part: int) -> None:
    """Drop the cells of these parts whose numbers `gone` flags. gone: [labels] or [features]."""
    for memory in state.memories[: state.remembered[0]]:
        cells, start, end = state.cells[memory.start :], 0, 0
        for part in range(_STEMS + 1):
            for j in range(start, memory.ends[part]):
                if not (first_part <= part <= last_part and gone[cells[j].number]):
                    cells[end] = cells[j]
                    end += 1
            start, memory.ends[part] = i64(memory.ends[part]), end
