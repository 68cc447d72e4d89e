"""Scored candidates to each event's best labels."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import table
from streamxml.kernels.arguments import typed_as_first
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import log, sigmoid
from streamxml.kernels.selection import item_of, pack, select, sort
from streamxml.kernels.types import Floats, Ids, Ints, Keys, Longs, f32
from streamxml.labels.propensity import propensity_weight
from streamxml.labels.registry import LabelTable, merge_target
from streamxml.learners import minibatch
from streamxml.learners.minibatch import Minibatch

RECENT = 256
"""A power of two."""
_FILLER_LOGIT = f32(-12)
_WITHDRAWN = f32(-np.inf)
"""The logit of a label whose examples have all been withdrawn. It is not ranked."""


class Ranker(NamedTuple):
    counts: Floats
    """By label: its examples up to the open row. The registry's count includes the whole batch."""
    recent: Ids
    """By tenant: a ring of the latest true labels, to fill a short ranking."""
    written: Longs
    packed: Longs
    tail: float


class Ranked(NamedTuple):
    """Each event's labels, best first."""

    counts: Ints
    """[events]"""
    numbers: Ints
    """[events, depth], as are the next two."""
    scores: Floats
    keys: Keys


def empty_rankings(events: int, depth: int) -> Ranked:
    shape = events, depth
    ranked = Ranked(
        np.zeros(events, np.int32),
        np.empty(shape, np.int32),
        np.zeros(shape, np.float32),
        np.zeros(shape, np.uint64),
    )
    return typed_as_first(ranked)


@kernel
def rank(ranker: Ranker, labels: LabelTable, batch: Minibatch, ranked: Ranked, out: int) -> None:
    """Write the ranking of each row that is no rehearsal to `ranked`, from its row `out` on."""
    counts, numbers, scores, keys = ranked
    for i in range(batch.size):
        if batch.rows[i].mode == minibatch.REHEARSE:
            continue
        row = minibatch.open_row(batch, i)
        for position in range(row.size):
            if not ranker.counts[batch.candidates[i, position]]:
                batch.signals[i, position, -1] = _WITHDRAWN
        if row.filtered:
            _follow_merges(labels, batch, i)
        size = 0
        if not row.blank:
            size = _fill(ranker, labels, batch, i, _list_candidates(ranker, labels, batch, i))
        counts[out] = select(ranker.packed, size, batch.depth)
        sort(ranker.packed, counts[out])
        for j in range(counts[out]):
            position = item_of(ranker.packed[j])
            label = batch.candidates[i, position]
            numbers[out, j] = label
            scores[out, j] = sigmoid(batch.signals[i, position, -1])
            keys[out, j] = labels.table.keys[label]
        for j in range(counts[out], batch.depth):
            numbers[out, j] = table.MISSING
        for annotation in batch.annotations[row.first : row.last]:
            ranker.counts[annotation.label] += minibatch.change(annotation.kind)
        recent = ranker.recent[row.tenant]
        for annotation in minibatch.truths(batch, row):
            recent[ranker.written[row.tenant] & (len(recent) - 1)] = annotation.label
            ranker.written[row.tenant] += 1
        minibatch.close_row(batch, i)
        out += 1


@routine
def _follow_merges(labels: LabelTable, batch: Minibatch, i: int) -> None:
    """Give each label the best score among itself and the labels merged into it."""
    for position in range(batch.rows[i].size):
        target = merge_target(labels.entries, batch.candidates[i, position])
        if target != batch.candidates[i, position]:
            logit, before = batch.signals[i, position, -1], batch.rows[i].size
            place = minibatch.propose(batch, i, target)
            if place != minibatch.NOWHERE and (
                place >= before or batch.signals[i, place, -1] < logit
            ):
                batch.signals[i, place, -1] = logit


@routine
def _list_candidates(ranker: Ranker, labels: LabelTable, batch: Minibatch, i: int) -> int:
    row, size = batch.rows[i], 0
    for position in range(row.size):
        label, merit = batch.candidates[i, position], batch.signals[i, position, -1]
        if merit == _WITHDRAWN:
            continue
        if ranker.tail:
            weight = propensity_weight(ranker.counts[label], row.events, ranker.tail)
            merit = log(sigmoid(merit) * weight)
        ranker.packed[size] = pack(merit, position)
        size += not (row.filtered and labels.entries[label].merged_into)
    return size


@routine
def _fill(ranker: Ranker, labels: LabelTable, batch: Minibatch, i: int, size: int) -> int:
    """Add recent labels, as the least likely, to a list that the learners left short."""
    row, logit = batch.rows[i], _FILLER_LOGIT
    for position in range(row.size if size < batch.depth else 0):
        logit = min(logit, batch.signals[i, position, -1])
    recent, written = ranker.recent[row.tenant], ranker.written[row.tenant]
    for age in range(min(written, len(recent))):
        if size >= batch.depth:
            break
        label, position = recent[(written - 1 - age) & (len(recent) - 1)], row.size
        # A label with no count was evicted or withdrawn since.
        usable = ranker.counts[label] and not labels.entries[label].merged_into
        if usable and minibatch.propose(batch, i, label) == position:
            batch.signals[i, position, -1] = logit
            ranker.packed[size] = pack(f32(-np.inf), position)
            size += 1
    return size
