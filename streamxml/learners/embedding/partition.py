"""Label partitioning (Weston et al. 2013): cluster events, and score only the clusters' labels.

Each cluster keeps a summary of its labels. An event's candidates are the labels with the largest
share of its nearest clusters, and one scorer per label ranks those.
"""

from typing import Annotated

import msgspec

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp
from streamxml.kernels.selection import item_of, score_of
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Longs, f32, i64
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import PREDICT, Minibatch
from streamxml.learners.shared import clusters, scorers, summaries, votes
from streamxml.learners.shared.clusters import Limit, Width

_PLACES = 256
"""Labels attached to a cluster."""


class Partition(base.Learner):
    """Signals: the logit, and the log odds of the label in the nearest clusters."""

    class Settings(base.Settings, frozen=True):
        width: Width = 128
        clusters: Limit = 512
        probes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
        """Clusters whose labels compete."""
        proposals: base.Count = 32
        rate: base.Rate = 0.7
        """Of the scorers."""
        embedding_rate: base.Rate = 0.3

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        pool = space.extent("clusters", share=0.5)
        self._state = make_state(
            clusters=clusters.make_clusters(
                space, pool, settings.clusters, settings.width, settings.embedding_rate
            ),
            summaries=summaries.make_summaries(space, _PLACES, pool),
            scorers=scorers.make_scorers(space, settings.rate, share=2),
            mixture=votes.make_votes(space),
            probes=settings.probes,
            proposals=settings.proposals,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: propose the nearest clusters' labels, rescore them, and join a cluster.

    It writes two signals. state.clusters.centres: [clusters, width].
    state.summaries.labels: [clusters, _PLACES].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        probes = clusters.locate(state.clusters, batch, row, state.probes)
        size = _mix(state, state.clusters.nearest[:probes])
        summaries.propose(state.mixture, size, batch, i, state.proposals, column + 1)
        scorers.rescore(state.scorers, batch, i, column)
        if row.mode != PREDICT and row.truths > row.first:
            clusters.learn(state.clusters, batch, row)
            if minibatch.is_counted(row):
                cluster = clusters.join(state.clusters)
                summaries.observe(state.summaries, cluster, batch, row, 0)
        minibatch.close_row(batch, i)


@routine
def _mix(state: State, nearest: Longs) -> int:
    """Mix the labels of these clusters, the closer the more. Count the labels."""
    total, size = f32(0), i64(0)
    for entry in nearest:
        total += exp(clusters.SHARPNESS * score_of(entry))
    for entry in nearest:
        weight = exp(clusters.SHARPNESS * score_of(entry)) / total
        size = summaries.vote(state.summaries, item_of(entry), weight, state.mixture, size)
    return size
