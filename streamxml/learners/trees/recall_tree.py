"""A tree that narrows L labels to O(log L) candidates (Daumé et al. 2016), for sets of labels.

Linear routers send an event down for as long as a lower bound on the recall says that it pays. The
most frequent labels of the node reached are the candidates, and one scorer per label ranks them.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, dot, log, sigmoid
from streamxml.kernels.selection import item_of
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Ids, Record, Records, f32, i64, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import LEARN, PREDICT, Minibatch
from streamxml.learners.shared import scorers, summaries, votes, weights

_NODE = record(
    parent=np.uint32,  # a root is its own
    children=np.uint32,  # the first of two, or 0
    bias=np.float32,
    squares=np.float32,
    parent_recall=np.float32,  # of the parent's candidates, on this node's events
)
_VISIT = record(node=np.int32, margin=np.float32)
USAGE = record(events=np.int64, depth=np.int64, work=np.int64, truths=np.int64, recalled=np.int64)
"""Sums over the learned events, which show whether the tree is worth its levels."""

_SHARED_ROOT = 0
"""That of a model without tenants, and of the tenants for which no node was left."""
_ROOT_SHARE = 4
"""With tenants, one node in this many is kept for their roots."""
_DEEPEST = 32
_LEAST_PLACES = 64
_PATIENCE = 8
"""Events that a node sees before it gets children."""
_PENALTY = f32(3.5)
"""The recall bound takes off this much divided by the node's label mass, for a small sample."""
_RECENCY = f32(3)
"""Above 1, the running mean `parent_recall` leans to later events, when the parent knew more."""
_BALANCE = f32(0.3)
"""How much a router favours the smaller child."""
_BIAS_RATE = f32(0.1)
_DENSE_PRIOR = f32(0.05)
_NEGLIGIBLE, _ADMITTED = f32(0.1), f32(0.3)
"""Errors above which a router moves its weights, and takes on new ones."""
_HINDSIGHT = f32(0.3)
"""How much of a router's step counts for the event that caused it. With all of it, nodes would
never see the labels that are routed to them by mistake."""
_OWN_SHARE, _OWN_PRIOR = f32(0.6), f32(10)
"""A node's weight against its ancestors', and the events with which it has half of that."""
_LEAST_WEIGHT = f32(0.05)


class RecallTree(base.Learner):
    """Signals: the logit, and the log odds of the label's share of the node's events."""

    class Settings(base.Settings, frozen=True):
        breadth: Annotated[int, msgspec.Meta(ge=1, le=64)] = 8
        """Candidates for each doubling of the number of labels."""
        proposals: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 160
        """The most candidates, however many labels there are."""
        depth: Annotated[int, msgspec.Meta(ge=0, le=_DEEPEST)] = _DEEPEST
        """The most levels. There are never more than log₂ L."""
        scorers: bool = True
        """Without scorers, labels rank by their share of the node's events."""
        finalists: base.Count = 20
        """Candidates that are scored on the whole of a long event. With 0, all are."""
        rate: base.Rate = 1.0
        router_rate: base.Rate = 0.7

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        nodes = space.extent("nodes", share=0.7)
        if space.arena.fresh:
            nodes.used[0] = 1
        reserved = nodes.capacity // _ROOT_SHARE if space.tenancy.extent else 0
        # A model saved by 0.1.0 lacks this, and goes on scoring every candidate in full.
        narrows = space.arena.optional(f"{space.name}.narrows", np.bool_, 1)
        narrows[0] |= space.arena.fresh
        dense_routers = np.zeros((0, 0), np.float32)
        if space.width:
            dense_routers = space.array("dense_routers", np.float32, space.width, per=nodes)
        self._state = make_state(
            nodes=space.array("nodes", _NODE, per=nodes),
            used=nodes.used,
            roots=space.tenancy.extra(f"{space.name}.roots", np.int64),
            growth_limit=nodes.capacity - reserved,
            summaries=summaries.make_summaries(
                space, max(settings.proposals * 3 // 2, _LEAST_PLACES), nodes
            ),
            mixture=votes.make_votes(space),
            routers=weights.make_weights(space, "routers", share=1, owners=nodes),
            # [node, width]: the routers' weights on an event's dense vector.
            dense_routers=dense_routers,
            scorers=scorers.make_scorers(
                space,
                settings.rate,
                2 if settings.scorers else 0.02,
                settings.finalists * int(narrows[0]),
            ),
            # By label.
            taught=space.array("taught", np.bool_, per=space.labels),
            label_count=space.by_tenant("label_count", np.int64),
            usage=space.array("usage", USAGE, 1),
            # By depth: the routers that the open row passed.
            path=space.scratch(_VISIT, _DEEPEST),
            settings=settings.as_record(),
        )
        space.labels.on_clear(lambda gone: self._forget(gone, space.label_owners))

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget(self, gone: Flags, owners: Ids) -> None:
        taught = np.flatnonzero(self._state.taught[: len(gone)] & gone)
        tenants = owners[taught] if len(owners) else np.zeros_like(taught)
        np.subtract.at(self._state.label_count, tenants, 1)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: route it, propose its node's labels, rescore them, and teach the path.

    It writes two signals. state.nodes: [nodes]. state.summaries.labels: [nodes, places].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        levels = i64(1)
        while 1 << levels < state.label_count[row.tenant]:
            levels += 1
        breadth = min(state.settings.breadth * levels, state.settings.proposals)
        node, depth, passed = _route(state, batch, row, breadth)
        size = _mix_path(state, node, max(breadth, batch.depth))
        proposed = summaries.propose(state.mixture, size, batch, i, breadth, column + 1)
        if state.settings.scorers:
            scorers.rescore(state.scorers, batch, i, column)
        else:
            for position in range(row.size):
                batch.signals[i, position, column] = batch.signals[i, position, column + 1]
        if row.mode != PREDICT and row.truths > row.first:
            _plant(state, row)
            deepest = min(levels, state.settings.depth)
            routed = _learn_path(state, batch, row, passed, deepest, breadth)
            if row.mode == LEARN:
                work = routed + row.size * state.settings.scorers
                _record_usage(state, batch, row, proposed, depth, work)
        for annotation in minibatch.truths(batch, row):
            if minibatch.is_counted(row) and not state.taught[annotation.label]:
                state.taught[annotation.label] = True
                state.label_count[row.tenant] += 1
        minibatch.close_row(batch, i)


@routine
def _root(state: State, row: Record) -> int:
    return state.roots[row.tenant] if len(state.roots) else i64(_SHARED_ROOT)


@routine
def _plant(state: State, row: Record) -> None:
    """Give the row's tenant a tree of its own, if it has none and a node is free."""
    if row.tenant and _root(state, row) == _SHARED_ROOT and state.used[0] < len(state.nodes):
        state.roots[row.tenant] = state.nodes[state.used[0]].parent = state.used[0]
        state.used[0] += 1


@routine
def _margin(state: State, batch: Minibatch, row: Record, node: int) -> float:
    vector = minibatch.plain_vector_of(batch, row)
    margin = state.nodes[node].bias + weights.margin(state.routers, node, vector)
    if row.has_vector:
        margin += dot(state.dense_routers[node], batch.vectors[row.vector])
    return margin


@routine
def _recall_bound(state: State, node: int, breadth: int) -> float:
    """Return an empirical Bernstein lower bound on the recall of a node's candidates."""
    mass = f32(max(state.summaries.totals[node].mass, 1))
    recall = min(f32(summaries.covered(state.summaries, node, breadth)) / mass, f32(1))
    return recall - np.sqrt(recall * (f32(1) - recall) / mass) - _PENALTY / mass


@routine
def _route(state: State, batch: Minibatch, row: Record, breadth: int) -> tuple[int, int, int]:
    """Return the node that gives the candidates, its depth, and the length of `path`.

    A child competes with its parent on the child's own events. Against the parent's overall recall,
    the child that gets the harder events would never be entered.
    """
    node, depth = _root(state, row), i64(0)
    while state.nodes[node].children:
        visit = state.path[depth]
        visit.node, visit.margin = node, _margin(state, batch, row, node)
        child = i64(state.nodes[node].children) + (visit.margin > 0)
        if _recall_bound(state, child, breadth) < state.nodes[child].parent_recall:
            return node, depth, depth + 1
        node, depth = child, depth + 1
    return node, depth, depth


@routine
def _mix_path(state: State, node: int, wanted: int) -> int:
    """Mix a node's labels with those of its ancestors, the nearer the more. Count the labels."""
    size, rest = i64(0), f32(1)
    while rest > _LEAST_WEIGHT or size < wanted:
        events = f32(state.summaries.totals[node].events)
        is_root = state.nodes[node].parent == node
        own = f32(1) if is_root else _OWN_SHARE * events / (events + _OWN_PRIOR)
        size = summaries.vote(state.summaries, node, rest * own, state.mixture, size)
        if is_root:
            break
        node, rest = i64(state.nodes[node].parent), rest * (f32(1) - own)
    return size


@routine
def _learn_path(
    state: State, batch: Minibatch, row: Record, passed: int, deepest: int, breadth: int
) -> int:
    """Teach each router and follow it to a leaf, so that nodes not yet trusted get events too.

    Return how many routers were evaluated for the row in all.
    """
    annotations = minibatch.truths(batch, row)
    number, depth, evaluated, above = _root(state, row), 0, passed, i64(0)
    while True:
        node, totals = state.nodes[number], state.summaries.totals[number]
        here = summaries.observe(state.summaries, number, batch, row, breadth)
        if row.mode == LEARN:
            pace = min(_RECENCY * f32(len(annotations)) / f32(totals.mass), f32(1))
            node.parent_recall += pace * (f32(above) / f32(len(annotations)) - node.parent_recall)
            above = here
        if node.children == 0:
            mixed = totals.size > len(annotations) and totals.events >= _PATIENCE
            if not mixed or depth >= deepest or state.used[0] + 2 > state.growth_limit:
                return evaluated
            node.children = state.used[0]
            state.nodes[node.children].parent = state.nodes[node.children + 1].parent = number
            state.used[0] += 2
        margin = state.path[depth].margin
        if depth >= passed or state.path[depth].node != number:
            margin = _margin(state, batch, row, number)
            evaluated += 1
        margin += _HINDSIGHT * _teach_router(state, batch, row, number, margin)
        number, depth = i64(node.children) + (margin > 0), depth + 1


@routine
def _teach_router(state: State, batch: Minibatch, row: Record, number: int, margin: float) -> float:
    """Step towards the child whose entropy grows less. Return the change of the margin."""
    node, annotations = state.nodes[number], minibatch.truths(batch, row)
    left = i64(node.children)
    saving = _entropy_cost(state, left, annotations) - _entropy_cost(state, left + 1, annotations)
    # Where little is at stake, as for a new label, the event goes with those that look like it.
    error = (f32(saving > 0) - sigmoid(margin)) * min(abs(saving), f32(1))
    if abs(error) < _NEGLIGIBLE:
        return f32(0)
    node.bias += adagrad.step(node, _BIAS_RATE, error)
    vector, add = minibatch.plain_vector_of(batch, row), abs(error) > _ADMITTED
    rate = state.settings.router_rate
    change = weights.update(state.routers, number, vector, error, rate, add)
    if row.has_vector:
        dense = state.dense_routers[number]
        step = adagrad.scaled(rate, error, node.squares / f32(len(dense)), _DENSE_PRIOR)
        add_scaled(dense, step, batch.vectors[row.vector])
        change += step
    return change


@routine
def _entropy_cost(state: State, node: int, annotations: Records) -> float:
    """Return how much a node's label mass times its entropy grows, for each of these labels."""
    mass, saved = f32(state.summaries.totals[node].mass), f32(0)
    for annotation in annotations:
        saved += _growth(f32(summaries.count_of(state.summaries, node, annotation.label)))
    return _growth(mass) - saved / f32(len(annotations)) + _BALANCE * log(mass + f32(5))


@routine
def _growth(t: float) -> float:
    """Return (t + 1) ln(t + 1) - t ln t for a whole t, to within 0.02 and without cancellation."""
    return f32(1) + log(t + f32(0.5)) if t else f32(0)


@routine
def _record_usage(
    state: State, batch: Minibatch, row: Record, proposed: int, depth: int, work: int
) -> None:
    usage = state.usage[0]
    usage.events += 1
    usage.depth += depth
    usage.work += work
    for entry in state.mixture.packed[:proposed]:
        usage.recalled += minibatch.is_true(batch, item_of(entry))
    usage.truths += i64(row.truths - row.first)
