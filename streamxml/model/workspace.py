"""The buffers that a batch passes through, sized for the events at hand."""

import numpy as np

from streamxml.compiled.arena import lazy_zeros
from streamxml.features.vocabulary import make_workbench
from streamxml.learners.batch import MARK, ROW, Batch
from streamxml.model import replay
from streamxml.model.packing import Packed
from streamxml.model.parts import Parts

_EVENTS = 64
"""Events in a batch: enough to hide the cost of calling kernels, few enough to stay in cache."""
_SMALLEST_BENCH = 4096


class Workspace:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._longest = self._k = 0

    def fit(self, packed: Packed, k: int) -> None:
        """Make room for these events and for `k` labels each."""
        if packed.longest > self._longest or k != self._k:
            self._longest = max(self._longest, 2 * packed.longest, _SMALLEST_BENCH)
            self._k = k
            self._allocate()

    def _allocate(self) -> None:
        parts = self._parts
        self.bench = make_workbench(self._longest)
        rows = _EVENTS * parts.replay.most_rows
        fresh = 4 * len(self.bench.terms)
        cells = fresh + rows * replay.LONGEST
        sheet = rows, parts.most_candidates(self._k)
        marks = lazy_zeros((cells,), MARK)
        self._batch = Batch(
            0,
            lazy_zeros((rows,), ROW),
            lazy_zeros((cells,), np.uint32),
            lazy_zeros((cells,), np.float32),
            lazy_zeros((_EVENTS * self._longest + cells,), np.uint32),
            marks,
            lazy_zeros(sheet, np.uint32),
            lazy_zeros((*sheet, parts.signals + 1), np.float32),
            parts.notes,
            parts.labels.arrays.retired,
            self._k,
            parts.anchor,
            parts.softness,
        )
        self.incoming = self._batch._replace(
            size=_EVENTS, rows=lazy_zeros((_EVENTS,), ROW), marks=marks[:fresh]
        )
        """The batch that intake fills. It leaves the end of each buffer to rehearsals."""

    def with_rehearsals(self, size: int) -> Batch:
        """Return the first `size` incoming rows with rehearsals between them, ready to score."""
        batch = self._batch
        size = self._parts.replay.interleave(
            Batch(size, self.incoming.rows, *batch[2:]), batch.rows
        )
        return Batch(size, *batch[1:])
