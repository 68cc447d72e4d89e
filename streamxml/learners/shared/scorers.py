"""A logistic scorer for each label, which corrects the odds that another method gave it.

Each weight is a read from a random place in memory, so the cost is candidates times features. Where
that is large, the heaviest few features first narrow the candidates to some finalists. Only those
are scored in full and taught, along with the labels that the event names.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import sigmoid
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.types import Floats, Ids, Longs, Records, f32, i64, record
from streamxml.learners import minibatch
from streamxml.learners.base import Space
from streamxml.learners.minibatch import NOWHERE, PREDICT, REJECTED, TRUE, Minibatch, SparseVector
from streamxml.learners.shared import weights

_BIAS = record(value=np.float32, squares=np.float32)
_FIRST_BIAS = f32(-2)
_TRUST = f32(0.5)
"""The weight of the given log odds."""
_UNLISTED = f32(-7)
"""The log odds of a label that is no candidate."""
_BIAS_RATE = f32(0.3)
_NEGLIGIBLE, _ADMITTED = f32(0.01), f32(0.1)
"""Errors above which weights move, and a wrong label takes on new ones."""
_MISSED = f32(0.3)
"""The weight that all of a row's labels outside the candidates share. Such labels are taught only
when true, so at full weight the rare ones would come to outscore the candidates."""
_MOST_READS = 3000
"""Candidates times features, beyond which there are finalists."""
_HEAVIEST = 12
"""Features that choose them."""


class Scorers(NamedTuple):
    weights: weights.Weights
    biases: Records
    taught: Ids
    logits: Floats
    heaviest: SparseVector
    packed: Longs
    rate: float
    finalists: int
    """With 0, every candidate is one."""


def make_scorers(space: Space, rate: float, share: float, finalists: int = 0) -> Scorers:
    return Scorers(
        weights.make_weights(space, "scorers", share, owners=space.labels),
        space.array("biases", _BIAS, per=space.labels),
        space.scratch(np.uint32, per=space.labels),
        space.scratch(np.float32, per=space.labels),
        # These are outside the budget, which 0.1.0 divided without them.
        SparseVector(np.zeros(_HEAVIEST, np.uint32), np.zeros(_HEAVIEST, np.float32)),
        np.zeros(2 * max(finalists, _HEAVIEST), np.int64),
        f32(rate),
        finalists,
    )


@routine
def rescore(scorers: Scorers, batch: Minibatch, i: int, column: int) -> None:
    """Write each candidate's logit to `column`, given its log odds in the next. Then learn."""
    row = batch.rows[i]
    vector = minibatch.vector_of(batch, row)
    finalists = _list_finalists(scorers, batch, i, column)
    size = finalists if row.mode == PREDICT else _list_named(scorers, batch, i, finalists)
    taught = scorers.taught[:size]
    # All are scored before any learns, since a new weight can displace another label's.
    for j, label in enumerate(taught):
        scorers.logits[j] = _logit(scorers, batch, i, column, label, vector)
    if finalists < row.size:
        least = scorers.logits[0]
        for logit in scorers.logits[:finalists]:
            least = min(least, logit)
        for position in range(row.size):
            batch.signals[i, position, column] = min(batch.signals[i, position, column], least)
    for j in range(finalists):
        batch.signals[i, minibatch.position_of(batch, taught[j]), column] = scorers.logits[j]
    if row.mode != PREDICT:
        _learn(scorers, batch, i, taught)


@routine
def _logit(
    scorers: Scorers, batch: Minibatch, i: int, column: int, label: int, vector: SparseVector
) -> float:
    position = minibatch.position_of(batch, label)
    odds = _UNLISTED if position == NOWHERE else batch.signals[i, position, column + 1]
    offset = _FIRST_BIAS + _TRUST * odds + scorers.biases[label].value
    return offset + weights.margin(scorers.weights, label, vector)


@routine
def _list_finalists(scorers: Scorers, batch: Minibatch, i: int, column: int) -> int:
    """List the finalists in `taught`, and count them. The others' logits go to `column`."""
    row, packed = batch.rows[i], scorers.packed
    features, values = minibatch.vector_of(batch, row)
    is_cheap = row.size * len(features) <= _MOST_READS or len(features) <= _HEAVIEST
    if is_cheap or not 0 < scorers.finalists < row.size:
        for position in range(row.size):
            scorers.taught[position] = batch.candidates[i, position]
        return i64(row.size)

    size = i64(0)
    for j in range(len(values)):
        size = _offer(packed, size, pack(values[j], j), _HEAVIEST)
    for j in range(select(packed, size, _HEAVIEST)):
        scorers.heaviest.features[j] = features[item_of(packed[j])]
        scorers.heaviest.values[j] = values[item_of(packed[j])]
    size = i64(0)
    for position in range(row.size):
        label = batch.candidates[i, position]
        logit = _logit(scorers, batch, i, column, label, scorers.heaviest)
        batch.signals[i, position, column] = logit
        size = _offer(packed, size, pack(logit, label), scorers.finalists)
    for j in range(select(packed, size, scorers.finalists)):
        scorers.taught[j] = item_of(packed[j])
    return scorers.finalists


@routine
def _offer(packed: Longs, size: int, entry: int, wanted: int) -> int:
    """Append to a list, which drops all but its `wanted` best when full. Return its new size."""
    if size == len(packed):
        size = select(packed, size, wanted)
    packed[size] = entry
    return size + 1


@routine
def _list_named(scorers: Scorers, batch: Minibatch, i: int, finalists: int) -> int:
    """Add to `taught` the true and rejected labels that are no finalists. Return its size."""
    row, size = batch.rows[i], finalists
    for annotation in batch.annotations[row.first : row.last]:
        is_finalist = False
        for label in scorers.taught[:finalists]:
            is_finalist |= label == annotation.label
        if annotation.kind & (TRUE | REJECTED) and not is_finalist:
            scorers.taught[size] = annotation.label
            size += 1
    return size


@routine
def _learn(scorers: Scorers, batch: Minibatch, i: int, taught: Ids) -> None:
    row, missed = batch.rows[i], 0
    vector = minibatch.vector_of(batch, row)
    for label in taught:
        missed += minibatch.position_of(batch, label) == NOWHERE
    for j, label in enumerate(taught):
        bias = scorers.biases[label]
        error = minibatch.residual(batch, row, label, sigmoid(scorers.logits[j]))
        if minibatch.position_of(batch, label) == NOWHERE:
            error *= _MISSED / f32(missed)
        else:
            bias.value += adagrad.step(bias, _BIAS_RATE, error)
        if abs(error) > _NEGLIGIBLE:
            add = minibatch.is_true(batch, label) or error < -_ADMITTED
            weights.update(scorers.weights, label, vector, error, scorers.rate, add)
