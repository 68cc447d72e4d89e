"""A forest of trees that part events by their labels, after FastXML and CRAFTML.

Leaves hold remembered examples, which vote for their labels. A new example joins a leaf of each
tree, and a full leaf splits. Such splits rest on few examples, so one spare tree is always being
grown from the whole memory, a little after each event, and then takes the oldest tree's place.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.selection import select
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Longs, Record, f32, i64, record, u32
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import CORRECT, Minibatch
from streamxml.learners.shared import examples, neighbour_vote
from streamxml.learners.trees import splits

_LEAF_SIZE = 16
_DEEPEST = 48
_NEAR = f32(0.1)
"""Added to a neighbour's cosine with the event, since it did reach the same leaf."""
_EXAMPLES_PER_NODE = _LEAF_SIZE // 3
"""The memory holds no more examples than the trees have leaves for."""

# A split adds one fork and one leaf to a tree, under the same number. A link is twice a leaf's
# number, or twice a fork's plus one. Fork 0 only links to the root.
_FORK = record(links=(np.uint32, 2), plane=splits.PLANE)
_LEAF = record(
    fork=np.uint32, side=np.uint8, depth=np.uint8, size=np.uint16, ids=(np.int64, _LEAF_SIZE)
)
_JOB = record(leaf=np.int64, start=np.int64, stop=np.int64)
"""A leaf of the spare tree that is yet to be split, and its stretch of `order`."""
_GROWTH = record(
    spare=np.int64,
    jobs=np.int64,
    next=np.int64,  # the id of the first example that is not in the spare tree
    credit=np.int64,  # work that may still be spent on it
)


class Forest(base.Learner):
    """Signals: those of `neighbour_vote`."""

    class Settings(base.Settings, frozen=True):
        trees: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
        examples: Annotated[int, msgspec.Meta(ge=_LEAF_SIZE)] = 100_000
        """The most events remembered."""
        regrowth: base.Count = 8
        """Examples taken one level down the spare tree, for each event and tree."""
        proposals: base.Count = 10

    signals = neighbour_vote.SIGNALS

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        trees = settings.trees + 1
        nodes, order = space.extent("nodes", share=2), space.extent("order", share=0.02)
        limit = min(settings.examples, _EXAMPLES_PER_NODE * nodes.capacity, order.capacity)
        self._state = make_state(
            examples=examples.make_examples(space, limit, share=0.7),
            vote=neighbour_vote.make_neighbour_vote(space, settings.proposals),
            splitter=splits.make_splitter(space),
            # [number, tree]
            forks=space.array("forks", _FORK, trees, per=nodes),
            leaves=space.array("leaves", _LEAF, trees, per=nodes),
            used=nodes.used,
            # By tree: its last number.
            sizes=space.array("sizes", np.int64, trees),
            growth=space.array("growth", _GROWTH, 1),
            jobs=space.array("jobs", _JOB, _DEEPEST + 2),
            order=space.array("order", np.int64, per=order),
            ordered=order.used,
            # By feature: the event that is being routed, and 0 between events.
            vector=space.scratch(np.float32, per=space.features),
            # By tree: the link that the event has reached.
            links=space.scratch(np.uint32, trees),
            neighbours=space.scratch(neighbour_vote.NEIGHBOUR, trees * _LEAF_SIZE),
            effort=settings.regrowth * settings.trees,
        )
        if space.arena.fresh:
            nodes.used[0] = 1
        space.features.on_clear(self._forget_features)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget_features(self, gone: Flags) -> None:
        planes = self._state.forks[: self._state.used[0]]["plane"]
        planes["weights"][gone[planes["features"]]] = 0


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: route it down every tree, let the leaves' examples vote, and store it.

    It writes three signals. state.forks and leaves: [nodes, trees + 1]. state.vector: [features].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        for j in range(row.start, row.plain):
            state.vector[batch.features[j]] = batch.values[j]
        _descend(state, 0, len(state.links))
        neighbours = state.neighbours[: _find_neighbours(state)]
        neighbour_vote.score(state.vote, state.examples, neighbours, batch, i, column)
        for feature in batch.features[row.start : row.plain]:
            state.vector[feature] = 0
        if row.mode == CORRECT:
            neighbour_vote.withdraw(state.examples, neighbours, batch)
        annotations = batch.annotations[row.first : row.last]
        if minibatch.is_counted(row) and examples.is_worth_keeping(annotations):
            vector = minibatch.plain_vector_of(batch, row)
            _learn(state, examples.remember(state.examples, annotations, vector))
        minibatch.close_row(batch, i)


@routine
def _descend(state: State, first: int, last: int) -> None:
    """Route `vector` to a leaf of these trees. They advance together, to overlap cache misses."""
    for tree in range(first, last):
        state.links[tree] = state.forks[0, tree].links[0]
    moving = True
    while moving:
        moving = False
        for tree in range(first, last):
            if state.links[tree] & 1:
                fork = state.forks[state.links[tree] >> 1, tree]
                state.links[tree] = fork.links[u32(splits.is_above(fork.plane, state.vector))]
                moving = True


@routine
def _find_neighbours(state: State) -> int:
    """List the examples in the leaves reached. Leaves weigh the same, and close examples more."""
    count = 0
    for tree in range(len(state.links)):
        leaf = state.leaves[state.links[tree] >> 1, tree]
        for j in range(leaf.size if tree != state.growth[0].spare else 0):
            neighbour = state.neighbours[count]
            neighbour.example, neighbour.weight = leaf.ids[j], f32(1) / f32(leaf.size)
            examples.prefetch_example(state.examples, neighbour.example)
            count += examples.is_kept(state.examples, neighbour.example)
    for neighbour in state.neighbours[:count]:
        neighbour.closeness = examples.project(state.examples, neighbour.example, state.vector)
        neighbour.weight *= (neighbour.closeness + _NEAR) ** 2
    return count


@routine
def _learn(state: State, example: int) -> None:
    growth = state.growth[0]
    for tree in range(len(state.links)):
        if tree != growth.spare:
            _add_to_leaf(state, tree, example)
    growth.credit += state.effort
    while growth.credit > 0:
        growth.next = max(growth.next, state.examples.ring[0].oldest)
        if growth.jobs:
            growth.credit -= _do_job(state)
        elif growth.next <= example and state.ordered[0]:
            growth.credit -= _catch_up(state)
        else:
            growth.credit -= _start_tree(state)


@routine
def _add_to_leaf(state: State, tree: int, example: int) -> None:
    """Add an example to the leaf that it was routed to."""
    number = i64(state.links[tree] >> 1)
    leaf = state.leaves[number, tree]
    leaf.ids[leaf.size] = example
    leaf.size += 1
    if leaf.size == _LEAF_SIZE:
        _split(state, tree, number, leaf.ids[:])


@routine
def _start_tree(state: State) -> int:
    """Let the finished spare tree vote, and start to regrow the oldest. Return the work done."""
    growth, ring = state.growth[0], state.examples.ring[0]
    if state.ordered[0]:
        growth.spare = (growth.spare + 1) % len(state.links)
    state.sizes[growth.spare] = state.forks[0, growth.spare].links[0] = 0
    root = state.leaves[0, growth.spare]
    root.fork = root.side = root.depth = root.size = 0
    growth.next = ring.oldest
    for j in range(ring.count):
        state.order[j] = growth.next
        growth.next = examples.following(state.examples, growth.next)
    state.ordered[0] = max(state.ordered[0], ring.count)
    _add_job(state, 0, 0, ring.count)
    return ring.count


@routine
def _add_job(state: State, leaf: int, start: int, stop: int) -> None:
    job = state.jobs[state.growth[0].jobs]
    job.leaf, job.start, job.stop = leaf, start, stop
    state.growth[0].jobs += 1


@routine
def _do_job(state: State) -> int:
    """Split one leaf of the spare tree. Return the work done."""
    growth = state.growth[0]
    growth.jobs -= 1
    job = state.jobs[growth.jobs]
    leaf, start, stop = job.leaf, job.start, job.stop
    below, size = _split(state, growth.spare, leaf, state.order[start:stop])
    if below >= _LEAF_SIZE:
        _add_job(state, leaf, start, start + below)
    if below and size - below >= _LEAF_SIZE:
        _add_job(state, state.sizes[growth.spare], start + below, start + size)
    return stop - start


@routine
def _catch_up(state: State) -> int:
    """Give the spare tree one of the examples that came while it grew. Return the work done."""
    growth = state.growth[0]
    cells = examples.features_of(state.examples, growth.next)
    for cell in cells:
        state.vector[cell.number] += cell.value
    _descend(state, growth.spare, growth.spare + 1)
    for cell in cells:
        state.vector[cell.number] = 0
    _add_to_leaf(state, growth.spare, growth.next)
    growth.next = examples.following(state.examples, growth.next)
    return 1


@routine
def _split(state: State, tree: int, number: int, ids: Longs) -> tuple[int, int]:
    """Share examples between a leaf and a new one, or leave it the latest if they do not part.

    Return how many stay, which is 0 if there was no split, and how many are still in the store.
    """
    size = i64(0)
    for example in ids:
        ids[size] = example
        size += examples.is_kept(state.examples, example)
    leaf, new, below = state.leaves[number, tree], state.sizes[tree] + 1, i64(0)
    if size >= _LEAF_SIZE and leaf.depth < _DEEPEST and new < len(state.forks):
        state.used[0] = max(state.used[0], new + 1)
        plane = state.forks[new, tree].plane
        below = splits.split(state.splitter, state.examples, ids[:size], plane, 0) % size
    if below == 0:
        _fill(leaf, ids[: select(ids, size, _LEAF_SIZE * 3 // 4)])
        return below, size

    state.sizes[tree] = new
    state.forks[leaf.fork, tree].links[leaf.side] = 2 * new + 1
    fork, sibling = state.forks[new, tree], state.leaves[new, tree]
    fork.links[0], fork.links[1] = 2 * number, 2 * new
    leaf.fork = sibling.fork = new
    leaf.depth = sibling.depth = leaf.depth + 1
    leaf.side, sibling.side = 0, 1
    _fill(sibling, ids[below:size])
    _fill(leaf, ids[:below])
    return below, size


@routine
def _fill(leaf: Record, ids: Longs) -> None:
    leaf.size = min(len(ids), _LEAF_SIZE - 1)
    for j in range(leaf.size):
        leaf.ids[j] = ids[j]
