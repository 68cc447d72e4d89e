"""Takes events through a pipeline, a minibatch at a time, and on two cores where there are two.

The first source is about half of the work. A second thread runs it, while the caller's thread reads
the minibatches that follow and finishes those before. Each stage still meets every row in order,
and no stage reads what another learns, so the results are those of one core.
"""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from streamxml.events.predictions import Rankings
from streamxml.kernels.arena import lazy_zeros
from streamxml.learners.minibatch import NOTE, Minibatch
from streamxml.model import featurise
from streamxml.model.pipeline import Pipeline
from streamxml.model.ranking import Ranked, empty_rankings, rank
from streamxml.model.tokenised import Tokenised
from streamxml.model.workspace import EVENTS, Workspace

_UNDER_WAY = 3
"""Minibatches between reading and ranking. With fewer, the threads would wait for each other."""

_Started = tuple[Future[None] | None, Minibatch, int]
"""The first source's work on a minibatch, the minibatch, and the number of its first event."""


class Scheduler:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        notes = [lazy_zeros(pipeline.notes.shape, NOTE) for _ in range(_UNDER_WAY - 1)]
        self._workspaces = [Workspace(pipeline, own) for own in (pipeline.notes, *notes)]

    def run(self, events: Tokenised, k: int) -> Rankings:
        """Rank the best `k` labels of each event, and then learn it if it is to be learned."""
        if len(events.learn) <= EVENTS or _cores() == 1:
            return self._run(events, k, None)
        # A thread that outlived the call would be missing from a forked process.
        with ThreadPoolExecutor(1, "first-source") as helper:
            return self._run(events, k, helper)

    def _run(self, events: Tokenised, k: int, helper: ThreadPoolExecutor | None) -> Rankings:
        pipeline, size = self._pipeline, len(events.learn)
        first_source, most = pipeline.learners[0], _UNDER_WAY if helper else 1
        ranked, names = empty_rankings(size, k), []
        started: deque[_Started] = deque()
        read = named = turn = 0
        while read < size:
            batch, count, shortage = self._workspaces[turn % most].read(events, read, k)
            if count:
                work = helper.submit(first_source.step, batch, 0) if helper else None
                started.append((work, batch, read))
                read, turn = read + count, turn + 1
            if len(started) == most:
                self._finish(*started.popleft(), ranked)
            if shortage or read == size:
                while started:
                    self._finish(*started.popleft(), ranked)
                # Names are looked up before an eviction can give their numbers to other labels.
                names.append(pipeline.labels.names_of(ranked.numbers[named:read].ravel()))
                named = read
            if shortage == featurise.FEW_FEATURES:
                pipeline.evict_features()
            elif shortage == featurise.FEW_LABELS:
                pipeline.evict_labels()
        pipeline.count_evictions()
        places = np.arange(size * k).reshape(size, k)
        return Rankings(ranked.counts, ranked.scores, ranked.keys, places, b"".join(names))

    def _finish(
        self, work: Future[None] | None, batch: Minibatch, first: int, ranked: Ranked
    ) -> None:
        pipeline = self._pipeline
        if work:
            work.result()
        else:
            pipeline.learners[0].step(batch, 0)
        for stage in pipeline.stages:
            stage.score(batch)
        rank(pipeline.ranker, pipeline.labels.arrays, batch, ranked, first)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
