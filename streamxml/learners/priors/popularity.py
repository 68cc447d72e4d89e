"""The most frequent labels of late, whatever the event says: the baseline to beat."""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp, log
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Record, f32, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import Minibatch
from streamxml.learners.shared import counts

_LEADERS = 256
_TALLY = record(count=np.float32, recent=np.float32, seen=np.int64, rank=np.int32)


class Popularity(base.Learner):
    """Signals: the log of the label's recent share of events, and of its lifetime count."""

    class Settings(base.Settings, frozen=True):
        horizon: Annotated[int, msgspec.Meta(ge=1)] = 5000
        """Events after which an example counts 1/e as much."""
        proposals: base.Count = 4

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        self._state = make_state(
            # [label], as in `counts`, with a lifetime `count` too.
            tallies=space.array("tallies", _TALLY, per=space.labels),
            # [tenant]: labels by falling decayed count, and how many.
            leaders=space.by_tenant("leaders", np.uint32, space.tenancy.listed(_LEADERS)),
            sizes=space.by_tenant("size", np.int64),
            decay=f32(1 / settings.horizon),
            proposals=settings.proposals,
        )
        space.labels.on_clear(self._forget)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget(self, gone: Flags) -> None:
        counts.unlist(self._state.leaders, self._state.sizes, self._state.tallies, gone)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: propose the leaders, write two signals, and count the true labels.

    state.tallies: [labels]. state.leaders: [tenants, _LEADERS or fewer].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        # Propose the leaders, and go on down the list until the row has `depth` candidates.
        for rank in range(state.sizes[row.tenant]):
            if rank >= state.proposals and row.size >= batch.depth:
                break
            minibatch.propose(batch, i, state.leaders[row.tenant, rank])
        events = log((f32(1) - exp(-f32(row.events) * state.decay)) / state.decay + f32(1))
        for position in range(row.size):
            label = batch.candidates[i, position]
            signals = batch.signals[i, position]
            signals[column] = log(_recent(state, label, row.events) + f32(0.1)) - events
            signals[column + 1] = log(state.tallies[label].count + f32(1))
        for annotation in minibatch.recounted(batch, row):
            if minibatch.change(annotation.kind) > 0:
                _count(state, annotation.label, row)
            elif minibatch.change(annotation.kind) < 0:
                _withdraw(state, annotation.label, row)
        minibatch.close_row(batch, i)


@routine
def _recent(state: State, label: int, clock: int) -> float:
    return counts.decayed(state.tallies[label], clock, state.decay)


@routine
def _count(state: State, label: int, row: Record) -> None:
    """Count an example, and move its label up the leaders. Decay keeps the others' order."""
    tally, leaders, clock = state.tallies[label], state.leaders[row.tenant], row.events
    counts.add(tally, f32(1), clock, state.decay)
    tally.count += f32(1)
    if tally.rank == 0:
        if state.sizes[row.tenant] < len(leaders):
            state.sizes[row.tenant] += 1
        elif _recent(state, leaders[-1], clock) < tally.recent:
            state.tallies[leaders[-1]].rank = 0
        else:
            return
        tally.rank = state.sizes[row.tenant]
    while tally.rank > 1 and _recent(state, leaders[tally.rank - 2], clock) < tally.recent:
        passed = leaders[tally.rank - 2]
        leaders[tally.rank - 1] = passed
        state.tallies[passed].rank = tally.rank
        tally.rank -= 1
    leaders[tally.rank - 1] = label


@routine
def _withdraw(state: State, label: int, row: Record) -> None:
    """Take an example back, and move its label down the leaders."""
    tally, leaders, clock = state.tallies[label], state.leaders[row.tenant], row.events
    counts.add(tally, f32(-1), clock, state.decay)
    tally.count = max(tally.count - f32(1), f32(0))
    while 0 < tally.rank < state.sizes[row.tenant]:
        below = leaders[tally.rank]
        if _recent(state, below, clock) <= tally.recent:
            break
        leaders[tally.rank - 1], leaders[tally.rank] = below, label
        state.tallies[below].rank = tally.rank
        tally.rank += 1
