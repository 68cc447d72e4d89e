"""A tree that narrows L labels to O(log L) candidates (Daumé et al. 2016), for sets of labels.

Linear routers send an event down until going further would lower a bound on the recall of the
node's most frequent labels. Those are the candidates, and one scorer per label ranks them.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.maths import log, sigmoid
from streamxml.compiled.types import Array, Flags, Longs, Record, Records, f32, i64, record
from streamxml.learners import base, scorers, summaries, weights
from streamxml.learners.batch import (
    LEARN,
    NOWHERE,
    PREDICT,
    Batch,
    close_row,
    is_true,
    open_row,
    propose,
    truths,
)

_NODE = record(children=np.uint32, bias=np.float32, squares=np.float32)
"""`children` is the number of the first of two, or 0."""
_USAGE = record(events=np.int64, depth=np.int64, work=np.int64, truths=np.int64, recalled=np.int64)
_ROOT = 0


class Statistics(NamedTuple):
    """Means over the learned events, each as it was predicted."""

    recall: float
    """The share of true labels that were among the tree's candidates."""
    depth: float
    """Of the node that gave the candidates."""
    work: float
    """Routers and scorers evaluated."""


class _State(NamedTuple):
    nodes: Records
    used: Longs
    summaries: summaries.Summaries
    routers: weights.Weights
    scorers: scorers.Scorers
    taught: Flags
    """By label."""
    label_count: Longs
    usage: Records
    breadth: int
    proposals: int
    scoring: bool
    rate: float
    balance: float
    penalty: float
    patience: int
    extra: int


class RecallTree(base.Learner):
    """Signals: the logit, the log odds of the label in the node reached, and in its parent."""

    class Settings(base.Settings):
        breadth: Annotated[int, msgspec.Meta(ge=1, le=64)] = 8
        """Candidates for each doubling of the number of labels."""
        proposals: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 160
        """The most candidates, however many labels there are."""
        scorers: bool = True
        """Without scorers, labels rank by their share of the node's events."""
        rate: base.Rate = 1.0
        router_rate: base.Rate = 1.0
        trust: float = 0.25
        bias_rate: float = 0.3
        balance: float = 0.0
        penalty: float = 3.5
        patience: int = 8
        extra: int = 0

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        nodes = space.extent("nodes", share=0.5)
        if space.arena.fresh:
            nodes.used[0] = 1
        self._state = _State(
            space.array("nodes", _NODE, per=nodes),
            nodes.used,
            summaries.make_summaries(space, max(2 * settings.proposals, 64), nodes),
            weights.make_weights(space, "routers", share=1),
            scorers.make_scorers(
                space,
                settings.rate,
                2 if settings.scorers else 0.01,
                settings.trust,
                settings.bias_rate,
            ),
            space.array("taught", np.bool_, per=space.labels),
            space.array("label_count", np.int64, 1),
            space.array("usage", _USAGE, 1),
            settings.breadth,
            settings.proposals,
            settings.scorers,
            f32(settings.router_rate),
            f32(settings.balance),
            f32(settings.penalty),
            settings.patience,
            settings.extra,
        )

    def step(self, batch: Batch, column: int) -> None:
        _step(self._state, batch, column)

    def forget_labels(self, gone: Flags) -> None:
        state = self._state
        summaries.forget_labels(state.summaries, gone)
        weights.forget_owners(state.scorers.weights, gone)
        state.label_count[0] -= np.count_nonzero(state.taught[: len(gone)] & gone)

    def forget_features(self, gone: Flags) -> None:
        weights.forget_features(self._state.routers, gone)
        weights.forget_features(self._state.scorers.weights, gone)


def statistics(arrays: Mapping[str, Array]) -> Statistics:
    """Return how the recall tree of a model has done, given the model's `arrays()`."""
    usage = arrays["recall-tree.usage"].view(_USAGE)[0, 0]
    events = max(int(usage["events"]), 1)
    return Statistics(
        int(usage["recalled"]) / max(int(usage["truths"]), 1),
        int(usage["depth"]) / events,
        int(usage["work"]) / events,
    )


@kernel
def _step(state: _State, batch: Batch, column: int) -> None:
    for i in range(batch.size):
        row = open_row(batch, i)
        levels = 1
        while 1 << levels < state.label_count[0]:
            levels += 1
        breadth = min(state.breadth * levels, state.proposals)
        node, depth = _route(state, batch, row, breadth)
        recalled = _propose(state, batch, i, node, max(breadth, batch.depth))

        events = state.summaries.totals[node].events
        for position in range(row.size):
            count = summaries.count_of(state.summaries, node, batch.candidates[i, position])
            signals = batch.signals[i, position]
            signals[column] = signals[column + 1] = summaries.log_odds(count, events)
        if state.scoring:
            logits = batch.signals[i, :, column]
            scorers.rescore(state.scorers, batch, i, logits, summaries.log_odds(0, events))

        if row.mode != PREDICT and row.truths > row.first:
            routers = _learn_path(state, batch, row, levels + state.extra)
            if row.mode == LEARN:
                usage = state.usage[0]
                usage.events += 1
                usage.depth += depth
                usage.work += depth + routers + row.size * state.scoring
                usage.truths += row.truths - row.first
                usage.recalled += recalled
                for mark in truths(batch, row):
                    state.label_count[0] += not state.taught[mark.label]
                    state.taught[mark.label] = True
        close_row(batch, i)


@routine
def _margin(state: _State, batch: Batch, row: Record, node: int) -> float:
    features, values = batch.features[row.start : row.plain], batch.values[row.start : row.plain]
    return state.nodes[node].bias + weights.margin(state.routers, node, features, values)


@routine
def _recall_bound(state: _State, node: int, breadth: int) -> float:
    """Return an empirical Bernstein lower bound on the recall of a node's candidates."""
    mass = f32(state.summaries.totals[node].mass)
    if mass == 0:
        return f32(-np.inf)
    recall = min(f32(summaries.covered(state.summaries, node, breadth)) / mass, f32(1))
    return recall - np.sqrt(recall * (f32(1) - recall) / mass) - state.penalty / mass


@routine
def _route(state: _State, batch: Batch, row: Record, breadth: int) -> tuple[int, int]:
    """Return the node whose labels are the candidates, and its depth."""
    node, depth = i64(_ROOT), 0
    bound = _recall_bound(state, node, breadth)
    while state.nodes[node].children:
        child = i64(state.nodes[node].children) + (_margin(state, batch, row, node) > 0)
        child_bound = _recall_bound(state, child, breadth)
        if child_bound < bound:
            break
        node, depth, bound = child, depth + 1, child_bound
    return node, depth


@routine
def _propose(state: _State, batch: Batch, i: int, node: int, wanted: int) -> int:
    """Propose a node's most frequent labels, or else the root's. Count the true ones."""
    recalled = 0
    for owner in (node, i64(_ROOT)):
        for label in state.summaries.labels[owner, : state.summaries.totals[owner].size]:
            if wanted <= 0 or (owner != node and batch.rows[i].size >= batch.depth):
                break
            if propose(batch, i, label) != NOWHERE and owner == node:
                wanted -= 1
                recalled += is_true(batch, label)
        if node == _ROOT:
            break
    return recalled


@routine
def _learn_path(state: _State, batch: Batch, row: Record, deepest: int) -> int:
    """Teach each router and follow it, past any stop, so that children can earn a bound.

    Return the number of routers passed.
    """
    features, values = batch.features[row.start : row.plain], batch.values[row.start : row.plain]
    marks, number, depth = truths(batch, row), i64(_ROOT), 0
    while True:
        node, totals = state.nodes[number], state.summaries.totals[number]
        if row.mode == LEARN:
            summaries.observe(state.summaries, number, marks)
        if node.children == 0:
            mixed = totals.size > len(marks) and totals.events >= state.patience
            if not mixed or depth >= deepest or state.used[0] + 2 > len(state.nodes):
                return depth
            node.children = state.used[0]
            state.used[0] += 2
        left = i64(node.children)
        saving = _entropy_cost(state, left, marks) - _entropy_cost(state, left + 1, marks)
        margin = _margin(state, batch, row, number)
        error = f32(saving > 0) - sigmoid(margin)
        if abs(error) > f32(0.01):
            node.squares += error * error
            step = f32(0.1) * state.rate * error / np.sqrt(node.squares + f32(1))
            node.bias += step
            margin += step + weights.update(
                state.routers, number, features, values, error, state.rate, True
            )
        number, depth = left + (margin > 0), depth + 1


@routine
def _entropy_cost(state: _State, node: int, marks: Records) -> float:
    """Return how much a node's label mass times its entropy grows, for each of these labels."""
    mass, cost = f32(state.summaries.totals[node].mass), f32(0)
    for mark in marks:
        cost -= _growth(f32(summaries.count_of(state.summaries, node, mark.label)))
    return _growth(mass) + cost / f32(len(marks)) + state.balance * log(mass + f32(5))


@routine
def _growth(t: float) -> float:
    """Return (t + 1) ln(t + 1) - t ln t, to within 0.02 and without cancellation."""
    return f32(1) + log(t + f32(0.5)) if t else f32(0)
