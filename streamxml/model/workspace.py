"""The buffers that a batch passes through, sized for the events at hand."""

import numpy as np

from streamxml.features.vocabulary import make_workbench
from streamxml.kernels.arena import lazy_zeros
from streamxml.kernels.types import Floats
from streamxml.labels.registry import NAME_WORDS
from streamxml.learners.minibatch import ANNOTATION, ROW, Minibatch
from streamxml.model import rehearsal
from streamxml.model.pipeline import Pipeline

_EVENTS = 128
"""Events in a batch: enough to hide the cost of calling kernels, few enough to stay in cache."""
_SMALLEST_BENCH = 4096
_MAX_SLACK = 16


class Workspace:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._longest = self._k = self._depth = 0

    def fit(self, longest: int, k: int) -> None:
        """Make room for events of up to `longest` words, features and labels, and `k` results."""
        wanted = max(2 * longest, _SMALLEST_BENCH)
        # Buffers that one huge event made large are given back.
        if k > self._k or not longest <= self._longest <= _MAX_SLACK * wanted:
            self._longest, self._k = wanted, max(k, self._k)
            self._allocate()
        self._depth = k

    def _allocate(self) -> None:
        pipeline = self._pipeline
        self.bench = make_workbench(self._longest, NAME_WORDS)
        rows = _EVENTS * pipeline.rehearsal.most_rows
        fresh = 4 * len(self.bench.terms)
        cells = fresh + rows * rehearsal.LONGEST
        candidates = rows, pipeline.most_candidates(self._k)
        annotations = lazy_zeros((cells,), ANNOTATION)
        self._batch = Minibatch(
            0,
            lazy_zeros((rows,), ROW),
            lazy_zeros((cells,), np.uint32),
            lazy_zeros((cells,), np.float32),
            lazy_zeros((_EVENTS * self._longest + cells,), np.uint32),
            annotations,
            lazy_zeros((_EVENTS + rows, pipeline.width), np.float32),
            np.zeros((0, 0), np.float32),
            lazy_zeros(candidates, np.uint32),
            lazy_zeros((*candidates, pipeline.stages[-1].output + 1), np.float32),
            pipeline.notes,
            pipeline.labels.arrays.retired,
            pipeline.labels.arrays.owners,
            self._k,
            pipeline.stages[0].anchor,
            pipeline.softness,
        )
        self.incoming = self._batch._replace(
            size=_EVENTS, rows=lazy_zeros((_EVENTS,), ROW), annotations=annotations[:fresh]
        )
        """The batch that the featuriser fills. It leaves the end of each buffer to rehearsals."""

    def with_rehearsals(self, size: int, name_vectors: Floats) -> Minibatch:
        """Return the first `size` incoming rows with rehearsals between them, ready to score."""
        batch = self._batch
        size = self._pipeline.rehearsal.interleave(
            Minibatch(size, self.incoming.rows, *batch[2:]), batch.rows
        )
        return batch._replace(size=size, depth=self._depth, name_vectors=name_vectors)
