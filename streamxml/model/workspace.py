"""The buffers that a minibatch passes through, sized for the events at hand."""

import numpy as np

from streamxml.features.vocabulary import make_workbench
from streamxml.kernels.arena import lazy_zeros
from streamxml.kernels.arguments import typed
from streamxml.kernels.types import Records
from streamxml.labels.registry import NAME_WORDS
from streamxml.learners.minibatch import ANNOTATION, ROW, Minibatch
from streamxml.model import featurise, rehearsal
from streamxml.model.pipeline import Pipeline
from streamxml.model.tokenised import Tokenised
from streamxml.model.vectors import NO_VECTORS

EVENTS = 256
"""Events in a minibatch: enough to hide the cost of a call, few enough to stay in the cache."""
_SMALLEST_BENCH = 4096
_MAX_SLACK = 16


class Workspace:
    _batch: Minibatch
    _incoming: Minibatch

    def __init__(self, pipeline: Pipeline, notes: Records) -> None:
        self._pipeline, self._notes = pipeline, notes
        self._longest = self._k = 0

    def read(self, events: Tokenised, first: int, k: int) -> tuple[Minibatch, int, int]:
        """Make a minibatch of some events from `first` on, with rehearsals between them.

        Return it, how many events it has, and which table needs an eviction before the next.
        """
        pipeline = self._pipeline
        self._fit(events.longest, k)
        hiding = pipeline.labels.hides_any or pipeline.settings.tenants
        count, shortage = featurise.read_rows(
            pipeline.featuriser, self._bench, events, first, self._incoming, hiding
        )
        batch = self._batch
        size = pipeline.rehearsal.interleave(self._incoming, count, batch) if count else 0
        name_vectors = events.vectors.matrix
        if size != batch.size or k != batch.depth or name_vectors is not batch.name_vectors:
            batch = self._batch = batch._replace(size=size, depth=k, name_vectors=name_vectors)
        if events.any_restricted:
            featurise.propose_allowed(batch)
        return batch, count, shortage

    def empty(self) -> Minibatch:
        self._fit(1, 1)
        return self._batch._replace(size=0)

    def _fit(self, longest: int, k: int) -> None:
        """Make room for events of up to `longest` words, features and labels, and `k` results."""
        wanted = max(2 * longest, _SMALLEST_BENCH)
        # Buffers that one huge event made large are given back.
        if k > self._k or not longest <= self._longest <= _MAX_SLACK * wanted:
            self._longest, self._k = wanted, max(k, self._k)
            self._allocate()

    def _allocate(self) -> None:
        pipeline = self._pipeline
        self._bench = typed(make_workbench(self._longest, NAME_WORDS))
        rows = EVENTS * pipeline.rehearsal.most_rows
        fresh = 4 * len(self._bench.terms)
        cells = fresh + rows * rehearsal.LONGEST
        candidates = rows, pipeline.most_candidates(self._k)
        annotations = lazy_zeros((cells,), ANNOTATION)
        batch = Minibatch(
            0,
            lazy_zeros((rows,), ROW),
            lazy_zeros((cells,), np.uint32),
            lazy_zeros((cells,), np.float32),
            lazy_zeros((EVENTS * self._longest + cells,), np.uint32),
            annotations,
            lazy_zeros((EVENTS + rows, pipeline.width), np.float32),
            NO_VECTORS,
            lazy_zeros(candidates, np.uint32, patchy=True),
            lazy_zeros((*candidates, pipeline.stages[-1].output + 1), np.float32, patchy=True),
            self._notes,
            pipeline.labels.arrays.retired,
            pipeline.labels.arrays.owners,
            self._k,
            pipeline.stages[0].anchor,
            pipeline.softness,
        )
        self._batch = typed(batch)
        self._incoming = self._batch._replace(
            size=EVENTS, rows=lazy_zeros((EVENTS,), ROW), annotations=annotations[:fresh]
        )
        """The batch that the featuriser fills. It leaves the end of each buffer to rehearsals."""
