"""Gradient-boosted trees whose leaves hold a few labels each, after GBDT-Sparse (Si et al. 2017).

A label's logit is the log odds of its share of all events, plus its value in each leaf reached.
Every so often the oldest tree is regrown on the residuals r = y - p that the other trees leave on
a sample of the remembered events. A leaf keeps the labels with the most to gain from it:

    gain = (Σ r)² / (Σ |r| + λ)        value = shrinkage · Σ r / (Σ |r| + λ)

That is about half a Newton step, and unlike one it is bounded. Between regrowths, each event takes
a gradient step on its leaves, so that a new label need not wait for a new tree.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import log, sigmoid
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.state import State, make_state
from streamxml.kernels.tenancy import owner_of
from streamxml.kernels.types import Flags, Longs, Record, Records, f32, i64, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import CORRECT, KNOWN, LEARN, PREDICT, UNSTATED, Minibatch
from streamxml.learners.shared import examples, votes
from streamxml.learners.shared.cells import CELL
from streamxml.learners.trees import splits

# The children of node n are 2n and 2n + 1.
_ROOT = 1
_NODE = record(plane=splits.PLANE, is_fork=np.bool_)
_STRETCH = record(start=np.int64, stop=np.int64)
_GROWTH = record(
    oldest=np.int64,
    credit=np.int64,  # examples that the next tree may be grown on
)
_NO_TREE = -1
_RIDGE = f32(2)
_LEAST_SPLIT = 16
"""Examples that a leaf needs to become a fork."""
_REFITS = 2
_RESIDUALS = 32
"""The most that a sampled example keeps."""
_NEGLIGIBLE = f32(0.02)


class Boosting(base.Learner):
    """Signals: the logit, and its gap to the best."""

    class Settings(base.Settings, frozen=True):
        trees: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 32
        depth: Annotated[int, msgspec.Meta(ge=1, le=12)] = 8
        leaf_labels: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
        """The most labels in a leaf."""
        shrinkage: base.Rate = 0.2
        rate: base.Share = 0.02
        """Of the step that each event takes on its leaves."""
        examples: Annotated[int, msgspec.Meta(ge=_LEAST_SPLIT)] = 20_000
        """The most events remembered."""
        sample: Annotated[int, msgspec.Meta(ge=_LEAST_SPLIT, le=1 << 16)] = 4096
        """The most of them that a tree is grown on."""
        regrowth: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16
        """Examples that trees are grown on, for each event."""
        proposals: base.Count = 24

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        nodes, trees = space.extent("nodes", share=2), settings.trees
        self._state = make_state(
            examples=examples.make_examples(space, settings.examples, share=0.7),
            # Examples whose labels' values are their residuals, their ids, and each node's ids.
            sample=examples.make_scratch(space, settings.sample, share=0.5),
            ids=space.scratch(np.int64, settings.sample),
            stretches=space.scratch(_STRETCH, per=nodes),
            splitter=splits.make_splitter(space),
            random=space.random("sampling"),
            # [node, tree]
            nodes=space.array("nodes", _NODE, trees, per=nodes),
            # [node, tree, place]. A place with the value 0 is free.
            leaves=space.array("leaves", CELL, trees, settings.leaf_labels, per=nodes),
            used=nodes.used,
            growth=space.array("growth", _GROWTH, 1),
            events=space.by_tenant("events", np.int64),
            # By label: its tenant, and its examples.
            owners=space.label_owners,
            counts=space.array("counts", np.float32, per=space.labels),
            # By label, and 0 between rows: a sum of values, whose sizes `listed` sums.
            sums=space.scratch(np.float32, per=space.labels),
            listed=votes.make_votes(space),
            taught=space.scratch(np.uint32, per=space.labels),
            errors=space.scratch(np.float32, per=space.labels),
            # By feature: the event that is being routed, and 0 between events.
            vector=space.scratch(np.float32, per=space.features),
            # By tree: the node that the event has reached.
            reached=space.scratch(np.int64, trees),
            settings=settings.as_record(),
        )
        if space.arena.fresh:
            nodes.used[0] = _ROOT + 1
        space.labels.on_clear(self._forget_labels)
        space.features.on_clear(self._forget_features)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget_labels(self, gone: Flags) -> None:
        leaves = self._state.leaves[: self._state.used[0]]
        leaves["value"][gone[leaves["number"]]] = 0

    def _forget_features(self, gone: Flags) -> None:
        planes = self._state.nodes[: self._state.used[0]]["plane"]
        planes["weights"][gone[planes["features"]]] = 0


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: sum its leaves, propose, write two signals, step the leaves, and store it.

    state.nodes: [nodes, trees]. state.leaves: [nodes, trees, leaf_labels].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        for j in range(row.start, row.plain):
            state.vector[batch.features[j]] = batch.values[j]
        size = _sum_leaves(state, _NO_TREE)
        _score(state, batch, i, size, column)
        if row.mode != PREDICT:
            _teach_leaves(state, batch, i)
        if row.mode == CORRECT:
            _withdraw(state, batch)
        _reset(state, size)
        for feature in batch.features[row.start : row.plain]:
            state.vector[feature] = 0
        if minibatch.is_counted(row):
            _remember(state, batch, row)
        if row.mode == LEARN:
            _regrow_if_due(state)
        minibatch.close_row(batch, i)


@routine
def _sum_leaves(state: State, left_out: int) -> int:
    """Route `vector`, and list the labels of its leaves in all trees but one. Count them."""
    reached = state.reached
    for tree in range(len(reached)):
        reached[tree] = _ROOT
    # The trees advance together, to overlap cache misses.
    for _ in range(state.settings.depth):
        for tree in range(len(reached)):
            node = state.nodes[reached[tree], tree]
            if node.is_fork:
                reached[tree] = 2 * reached[tree] + splits.is_above(node.plane, state.vector)
    size = i64(0)
    for tree in range(len(reached)):
        if tree != left_out:
            size = _add(state, size, state.leaves[reached[tree], tree])
    return size


@routine
def _add(state: State, size: int, cells: Records) -> int:
    """Add values to their labels' `sums`. Return how many labels are `listed` then."""
    for cell in cells:
        if cell.value:
            size = votes.cast(state.listed, size, cell.number, abs(cell.value))
            state.sums[cell.number] += cell.value
    return size


@routine
def _reset(state: State, size: int) -> None:
    for label in state.listed.voted[:size]:
        state.sums[label] = 0
    votes.reset(state.listed, size)


@routine
def _logit(state: State, label: int) -> float:
    count, events = state.counts[label], f32(state.events[owner_of(state.owners, label)])
    return state.sums[label] + log((count + f32(0.5)) / (max(events - count, f32(0)) + f32(1)))


@routine
def _score(state: State, batch: Minibatch, i: int, size: int, column: int) -> None:
    row, packed, count = batch.rows[i], state.listed.packed, 0
    for label in state.listed.voted[:size]:
        count = minibatch.consider(batch, row, packed, count, label, _logit(state, label))
    minibatch.propose_best(batch, i, packed, count, max(state.settings.proposals, batch.depth))
    for position in range(row.size):
        batch.signals[i, position, column] = _logit(state, batch.candidates[i, position])
    minibatch.write_gaps(batch, i, column, f32(-30))


@routine
def _teach_leaves(state: State, batch: Minibatch, i: int) -> None:
    """Step the values in the leaves reached, and offer the true labels a place in each."""
    row, rate = batch.rows[i], state.settings.rate
    taught = state.taught[: minibatch.training_labels(batch, i, state.taught)]
    for label in taught:
        state.errors[label] = minibatch.residual(batch, row, label, sigmoid(_logit(state, label)))
    for tree in range(len(state.reached)):
        leaf = state.leaves[state.reached[tree], tree]
        for cell in leaf:
            if cell.value:
                cell.value += rate * state.errors[cell.number]
        for annotation in minibatch.truths(batch, row):
            _offer(leaf, annotation.label, rate * state.errors[annotation.label])
    for label in taught:
        state.errors[label] = 0


@routine
def _offer(leaf: Records, label: int, value: float) -> None:
    """Give a label that a leaf lacks the place of its smallest value, if that is smaller."""
    weakest = 0
    for place in range(len(leaf)):
        if leaf[place].number == label and leaf[place].value:
            return
        if abs(leaf[place].value) < abs(leaf[weakest].value):
            weakest = place
    if abs(leaf[weakest].value) < value:
        leaf[weakest].number, leaf[weakest].value = label, value


@routine
def _withdraw(state: State, batch: Minibatch) -> None:
    """Silence the example that the open row corrects: the nearest with just its former labels."""
    store = state.examples
    found, closest, example = i64(-1), examples.SAME_EVENT, store.ring[0].oldest
    for _ in range(store.ring[0].count):
        if examples.has_former_labels(store, example, batch):
            closeness = examples.project(store, example, state.vector)
            if closeness > closest:
                found, closest = example, closeness
        example = examples.following(store, example)
    if found >= 0:
        examples.silence(store, found)


@routine
def _remember(state: State, batch: Minibatch, row: Record) -> None:
    state.events[row.tenant] += row.mode == LEARN
    for annotation in minibatch.recounted(batch, row):
        count = state.counts[annotation.label] + minibatch.change(annotation.kind)
        state.counts[annotation.label] = max(count, f32(0))
    annotations = batch.annotations[row.first : row.last]
    if examples.is_worth_keeping(annotations):
        vector, partial = minibatch.plain_vector_of(batch, row), row.partial
        example = examples.remember(state.examples, annotations, vector)
        for annotation in annotations:
            partial |= annotation.kind & (KNOWN | UNSTATED) != 0
        if partial:
            examples.mark_partial(state.examples, example)


@routine
def _regrow_if_due(state: State) -> None:
    """Replace the oldest tree, once the events since the last have paid for a sample."""
    growth = state.growth[0]
    wanted = min(state.examples.ring[0].count, len(state.ids))
    growth.credit = min(growth.credit + state.settings.regrowth, wanted)
    if growth.credit == wanted and wanted >= _LEAST_SPLIT:
        _grow(state, growth.oldest, _draw_sample(state, wanted, growth.oldest))
        growth.oldest, growth.credit = (growth.oldest + 1) % len(state.reached), 0


@routine
def _draw_sample(state: State, wanted: int, tree: int) -> int:
    """List in `ids` random examples, with the residuals that they have without a tree."""
    store, sample = state.examples, state.sample
    examples.clear(sample)
    example = store.ring[0].oldest
    for left in range(store.ring[0].count, 0, -1):
        if random_below(state.random, left) < wanted:
            _add_to_sample(state, example, tree)
            wanted -= 1
        example = examples.following(store, example)
    example = sample.ring[0].oldest
    for j in range(sample.ring[0].count):
        state.ids[j] = example
        example = examples.following(sample, example)
    return sample.ring[0].count


@routine
def _add_to_sample(state: State, example: int, tree: int) -> None:
    features = examples.features_of(state.examples, example)
    for cell in features:
        state.vector[cell.number] += cell.value
    size = _sum_leaves(state, tree)
    for cell in features:
        state.vector[cell.number] = 0
    packed = state.listed.packed
    count = _list_residuals(state, example, size)
    kept = select(packed, count, _RESIDUALS)
    if kept:
        copy = examples.allocate(state.sample, kept, len(features))
        for j, cell in enumerate(examples.labels_of(state.sample, copy)):
            cell.number, cell.value = item_of(packed[j]), state.errors[item_of(packed[j])]
        for j, cell in enumerate(examples.features_of(state.sample, copy)):
            cell.number, cell.value = features[j].number, features[j].value
    for entry in packed[:count]:
        state.errors[item_of(entry)] = 0
    _reset(state, size)


@routine
def _list_residuals(state: State, example: int, size: int) -> int:
    """Put a summed example's residuals in `errors`, and pack their sizes. Count them."""
    packed, count = state.listed.packed, 0
    for cell in examples.labels_of(state.examples, example):
        if cell.value and not state.errors[cell.number]:
            probability = sigmoid(_logit(state, cell.number))
            error = (f32(cell.value > 0) - probability) * abs(cell.value)
            # The least bit more, so that 0 can stand for a label that is not listed.
            state.errors[cell.number] = error + f32(1e-9)
            packed[count] = pack(abs(error), cell.number)
            count += 1
    if count == 0 or examples.is_partial(state.examples, example):
        return count
    for label in state.listed.voted[:size]:
        probability = sigmoid(_logit(state, label))
        if probability > _NEGLIGIBLE and not state.errors[label]:
            state.errors[label] = -probability
            packed[count] = pack(probability, label)
            count += 1
    return count


@routine
def _grow(state: State, tree: int, size: int) -> None:
    """Grow a tree on the first `size` of `ids`, a level at a time."""
    stretches = state.stretches[: 2 << state.settings.depth]
    for stretch in stretches:
        stretch.start = stretch.stop = 0
    stretches[_ROOT].stop = size
    for number in range(_ROOT, len(stretches)):
        start, stop = stretches[number].start, stretches[number].stop
        if start == stop:
            continue
        state.used[0] = max(state.used[0], number + 1)
        node, ids, below = state.nodes[number, tree], state.ids[start:stop], 0
        if len(ids) >= _LEAST_SPLIT and 2 * number + 1 < len(stretches):
            below = splits.split(state.splitter, state.sample, ids, node.plane, _REFITS)
        node.is_fork = 0 < below < len(ids)
        if node.is_fork:
            left, right = stretches[2 * number], stretches[2 * number + 1]
            left.start, left.stop = start, start + below
            right.start, right.stop = start + below, stop
        else:
            _fit_leaf(state, state.leaves[number, tree], ids)


@routine
def _fit_leaf(state: State, leaf: Records, ids: Longs) -> None:
    sums, sizes, packed, size = state.sums, state.listed.totals, state.listed.packed, i64(0)
    for example in ids:
        size = _add(state, size, examples.labels_of(state.sample, example))
    for j, label in enumerate(state.listed.voted[:size]):
        packed[j] = pack(sums[label] * sums[label] / (sizes[label] + _RIDGE), label)
    for cell in leaf:
        cell.number, cell.value = 0, f32(0)
    for j in range(select(packed, size, len(leaf))):
        label = item_of(packed[j])
        leaf[j].number = label
        leaf[j].value = state.settings.shrinkage * sums[label] / (sizes[label] + _RIDGE)
    _reset(state, size)
