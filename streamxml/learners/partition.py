"""Label partitioning (Weston et al. 2013): cluster events, and score only the clusters' labels.

Each cluster keeps a summary of its labels. An event's candidates are the labels with the largest
share of its nearest clusters, and one scorer per label ranks those.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.maths import exp
from streamxml.compiled.selection import item_of, score_of
from streamxml.compiled.types import Flags, Floats, Ids, Longs, f32, u64
from streamxml.learners import base, clusters, scorers, summaries, weights
from streamxml.learners.batch import (
    LEARN,
    PREDICT,
    Batch,
    close_row,
    consider,
    open_row,
    propose_best,
    truths,
)

from streamxml.learners.clusters import Limit, Width

_PLACES = 256
"""Labels attached to a cluster."""
_PRETENDED_EVENTS = f32(100)
"""A share is as sure as a count among so many events."""


class _State(NamedTuple):
    clusters: clusters.Clusters
    summaries: summaries.Summaries
    scorers: scorers.Scorers
    shares: Floats
    """By label, and 0 between rows."""
    touched: Ids
    packed: Longs
    probes: int
    proposals: int
    sharpness: float


class Partition(base.Learner):
    """Signals: the logit, and the log odds of the label in the nearest clusters."""

    class Settings(base.Settings):
        width: Width = 128
        clusters: Limit = 512
        probes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
        """Clusters whose labels compete."""
        proposals: base.Count = 32
        rate: base.Rate = 1.0
        """Of the scorers."""
        embedding_rate: base.Rate = 0.3
        mix: float = 0.5
        bud: int = 48
        sharpness: float = 10
        trust: float = 0.5
        bias_rate: float = 0.3

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        pool = space.extent("clusters", share=0.5)
        self._state = _State(
            clusters.make_clusters(
                space,
                pool,
                settings.clusters,
                settings.width,
                settings.embedding_rate,
                settings.mix,
                settings.bud,
            ),
            summaries.make_summaries(space, _PLACES, pool),
            scorers.make_scorers(space, settings.rate, 2, settings.trust, settings.bias_rate),
            space.scratch(np.float32, per=space.labels),
            space.scratch(np.uint32, 2, per=space.labels).reshape(-1),
            space.scratch(np.int64, per=space.labels),
            settings.probes,
            settings.proposals,
            f32(settings.sharpness),
        )

    def step(self, batch: Batch, column: int) -> None:
        _step(self._state, batch, column)

    def forget_labels(self, gone: Flags) -> None:
        summaries.forget_labels(self._state.summaries, gone)
        weights.forget_owners(self._state.scorers.weights, gone)

    def forget_features(self, gone: Flags) -> None:
        weights.forget_features(self._state.scorers.weights, gone)


@kernel
def _step(state: _State, batch: Batch, column: int) -> None:
    for i in range(batch.size):
        row = open_row(batch, i)
        probes = clusters.locate(state.clusters, batch, row, state.probes)
        touched, size = state.touched[: _share(state, state.clusters.nearest[:probes])], 0
        for label in touched:
            size = consider(batch, row, state.packed, size, label, state.shares[label])
        propose_best(batch, i, state.packed, size, max(state.proposals, batch.depth))
        for position in range(row.size):
            count = _PRETENDED_EVENTS * state.shares[batch.candidates[i, position]]
            signals = batch.signals[i, position]
            signals[column] = signals[column + 1] = summaries.log_odds(count, _PRETENDED_EVENTS)
        for label in touched:
            state.shares[label] = 0

        unlisted = summaries.log_odds(f32(0), _PRETENDED_EVENTS)
        scorers.rescore(state.scorers, batch, i, batch.signals[i, :, column], unlisted)
        if row.mode != PREDICT and row.truths > row.first:
            clusters.learn(state.clusters, batch, row)
            if row.mode == LEARN:
                cluster = clusters.join(state.clusters)
                summaries.observe(state.summaries, cluster, truths(batch, row))
        close_row(batch, i)


@routine
def _share(state: _State, nearest: Longs) -> int:
    """Average each label's share of these clusters, the closer the more. Count the labels."""
    total, count = f32(0), u64(0)
    for entry in nearest:
        total += exp(state.sharpness * score_of(entry))
    for entry in nearest:
        cluster = item_of(entry)
        totals = state.summaries.totals[cluster]
        weight = exp(state.sharpness * score_of(entry)) / (total * f32(totals.events + 1))
        for place in range(totals.size):
            label = state.summaries.labels[cluster, place]
            state.touched[count] = label
            count += u64(state.shares[label] == 0)
            # The tiny floor marks a label as touched, without a branch.
            state.shares[label] += weight * f32(state.summaries.sure[cluster, place]) + f32(1e-20)
    return count
