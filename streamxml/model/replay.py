"""A bounded memory of past events, some of which are learned again between new ones.

An import sorted by label teaches each label in one run and never returns to it, so later runs
wear it away. Such runs are noticed, and old events are rehearsed for as long as they last.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.compiled.hashing import random_below, random_bits, random_unit
from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.maths import log
from streamxml.compiled.types import Flags, Floats, Keys, Longs, Record, Records, f32, record, u64
from streamxml.learners import base
from streamxml.learners import batch as sheet
from streamxml.learners.batch import Batch

_CELL = record(number=np.uint32, value=np.float32)
_MEMORY = record(start=np.uint32, labels=np.uint32, plain=np.uint32, size=np.uint32)
"""An event's cells: its true labels with their weights, and then its features."""
_RUN = record(last=np.int64, length=np.float32, count=np.float32)

LONGEST = 1024
"""Cells in the largest event that is remembered."""
_SURPRISE = f32(3)
_SMOOTHING = f32(0.02)

Repeats = Annotated[float, msgspec.Meta(ge=0, le=16)]


class _State(NamedTuple):
    memories: Records
    remembered: Longs
    cells: Records
    filled: Longs
    runs: Records
    surprise: Floats
    random: Keys
    nothing: Flags
    rate: float
    sorted_rate: float


class Replay:
    class Settings(base.Settings):
        rate: Repeats = 0.0
        """Old events rehearsed for each new one."""
        sorted_rate: Repeats = 3.0
        """The same, while events arrive sorted by label."""

    def __init__(self, settings: Settings, space: base.Space) -> None:
        memories, cells = space.extent("memories", share=0.01), space.extent("cells", share=0.2)
        self.most_rows = 1 + int(np.ceil(max(settings.rate, settings.sorted_rate)))
        """Rows that one event can become."""
        self._state = _State(
            space.array("memories", _MEMORY, per=memories),
            memories.used,
            space.array("cells", _CELL, per=cells),
            cells.used,
            space.array("runs", _RUN, per=space.labels),
            space.array("surprise", np.float32, 1),
            space.random(),
            np.zeros(0, np.bool_),
            f32(settings.rate),
            f32(settings.sorted_rate),
        )

    def interleave(self, batch: Batch, rows: Records) -> int:
        """Copy the batch's rows to `rows` with rehearsals between them. Return the new size."""
        return _interleave(self._state, batch, rows)

    def forget_labels(self, gone: Flags) -> None:
        _thin(self._state, 0, gone, True)

    def forget_features(self, gone: Flags) -> None:
        _thin(self._state, 0, gone, False)


@kernel
def _interleave(state: _State, batch: Batch, rows: Records) -> int:
    size, features, marks = 0, batch.rows[batch.size - 1].stop, batch.rows[batch.size - 1].last
    for i in range(batch.size):
        rows[size] = batch.rows[i]
        row = rows[size]
        size += 1
        if row.mode != sheet.LEARN:
            continue
        row.clustered = _is_clustered(state, batch, row)
        rate = max(state.rate, state.sorted_rate) if row.clustered else state.rate
        for _ in range(int(rate + random_unit(state.random)) if state.remembered[0] else 0):
            rehearsal = rows[size]
            rehearsal.start, rehearsal.first, rehearsal.clock = features, marks, row.clock + 1
            rehearsal.filtered = row.filtered
            memory = state.memories[random_below(state.random, state.remembered[0])]
            _recall(state, memory, batch, rehearsal)
            features, marks = rehearsal.stop, rehearsal.last
            size += 1
        _remember(state, batch, row)
    return size


@routine
def _is_clustered(state: _State, batch: Batch, row: Record) -> bool:
    """Return whether labels have lately repeated far more than their frequency explains."""
    surprise = f32(0)
    for mark in sheet.truths(batch, row):
        run = state.runs[mark.label]
        run.length = run.length + f32(1) if run.count and run.last == row.clock - 1 else f32(0)
        share = (run.count - run.length + f32(1)) / (f32(row.clock) - run.length + f32(2))
        surprise = max(surprise, -run.length * log(share))
        run.last = row.clock
        run.count += f32(1)
    state.surprise[0] += _SMOOTHING * (f32(surprise > 2 * _SURPRISE) - state.surprise[0])
    return state.surprise[0] > f32(0.4)


@routine
def _remember(state: _State, batch: Batch, row: Record) -> None:
    labels, size = row.truths - row.first, row.truths - row.first + row.stop - row.start
    if row.partial or row.last > row.truths or size > min(LONGEST, len(state.cells) // 4):
        return
    while state.remembered[0] == len(state.memories) or (
        state.filled[0] + np.int64(size) > len(state.cells)
    ):
        _keep(state, 1, state.nothing, False)
    memory = state.memories[state.remembered[0]]
    memory.start, memory.labels, memory.size = state.filled[0], labels, size
    memory.plain = labels + row.plain - row.start
    at = u64(memory.start)
    for mark in sheet.truths(batch, row):
        state.cells[at].number, state.cells[at].value = mark.label, mark.weight
        at += u64(1)
    for j in range(row.start, row.stop):
        state.cells[at].number, state.cells[at].value = batch.features[j], batch.values[j]
        at += u64(1)
    state.filled[0] = at
    state.remembered[0] += 1


@routine
def _recall(state: _State, memory: Record, batch: Batch, row: Record) -> None:
    row.mode, row.size, row.first_stem, row.last_stem = sheet.REHEARSE, 0, 0, 0
    row.partial = row.restricted = row.blank = row.clustered = False
    row.truths = row.last = row.first + u64(memory.labels)
    row.plain = row.start + u64(memory.plain) - u64(memory.labels)
    row.stop = row.start + u64(memory.size) - u64(memory.labels)
    at = u64(memory.start)
    for mark in sheet.truths(batch, row):
        mark.label, mark.weight, mark.kind = (
            state.cells[at].number,
            state.cells[at].value,
            sheet.TRUE,
        )
        at += u64(1)
    for j in range(row.start, row.stop):
        batch.features[j], batch.values[j] = state.cells[at].number, state.cells[at].value
        at += u64(1)


@kernel
def _thin(state: _State, odds: int, gone: Flags, of_labels: bool) -> None:
    _keep(state, odds, gone, of_labels)


@routine
def _keep(state: _State, odds: int, gone: Flags, of_labels: bool) -> None:
    """Slide the memories down, without the labels or features in `gone`, and with `odds` 1
    without a random quarter of the events."""
    kept = end = 0
    for m in range(state.remembered[0]):
        memory = state.memories[m]
        if odds and random_bits(state.random) & u64(3) == 0:
            continue
        start, labels, plain = end, 0, 0
        for j in range(memory.size):
            cell = state.cells[memory.start + j]
            if len(gone) and (j < memory.labels) == of_labels and gone[cell.number]:
                continue
            state.cells[end] = cell
            end += 1
            labels += j < memory.labels
            plain += j < memory.plain
        target = state.memories[kept]
        target.start, target.labels, target.plain, target.size = start, labels, plain, end - start
        kept += 1
    state.remembered[0], state.filled[0] = kept, end
