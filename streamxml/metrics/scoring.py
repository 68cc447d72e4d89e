"""The ranking measures of one event, added to a row of sums."""

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Records, i64
from streamxml.labels.sets import NOT_FOUND, find_label
from streamxml.metrics import quality as q
from streamxml.metrics.batch import UNRANKED, Truth
from streamxml.metrics.propensities import Weights

_DISCOUNTS = 1 / np.log2(np.arange(q.DEPTH) + 2)
_KS = np.array(q.KS)


@kernel
def add_scores(
    sums: Array,
    room: int,
    start: int,
    truth: Truth,
    weights: Weights,
    rankings: Records,
    model: int,
    heaviest: Array,
) -> int:
    """Score a model's events from `start` until `sums` has `room` in all. Return where it stopped.

    sums: [COLUMNS]. rankings: [events, models, k]. heaviest: [DEPTH], scratch space.
    """
    event = start
    while event < len(rankings) and sums[q.EVENTS] < room:
        ranking = rankings[event, model]
        if ranking[0].score != UNRANKED:
            sums[q.EVENTS] += 1
            _add_decisions(sums, truth, weights, event, ranking, model)
            if truth.labels.starts[event] < truth.labels.starts[event + 1]:
                _find_heaviest(truth, weights, event, heaviest)
                _add_ranking(sums, truth, weights, event, ranking, heaviest)
        event += 1
    return event


@routine
def _add_decisions(
    sums: Array, truth: Truth, weights: Weights, event: int, ranking: Records, model: int
) -> None:
    """Add what does not depend on the order: coverage, precision, bands and calibration."""
    for at in range(truth.labels.starts[event], truth.labels.starts[event + 1]):
        sums[q.BAND_TRUE + i64(weights.true_tail[at])] += 1
    sums[q.ANSWERED] += ranking[0].key != 0
    for rank in range(len(ranking)):
        if ranking[rank].key == 0:
            break
        hit = find_label(truth.labels, event, ranking[rank].key) != NOT_FOUND
        sums[q.PUBLISHED] += 1
        sums[q.CORRECT] += hit
        if rank >= q.DEPTH:
            continue
        band = i64(weights.ranked_tail[event, model, rank])
        sums[q.BAND_PREDICTED + band] += 1
        sums[q.BAND_HITS + band] += hit
        # Under `partial` a label that is not confirmed may still be right.
        if not truth.partial[event]:
            score = ranking[rank].score
            where = max(min(i64(score * q.BINS), q.BINS - 1), 0)
            sums[q.BIN_COUNT + where] += 1
            sums[q.BIN_SCORE + where] += score
            sums[q.BIN_HITS + where] += hit


@routine
def _find_heaviest(truth: Truth, weights: Weights, event: int, heaviest: Array) -> None:
    """Fill `heaviest` with the largest true weights, falling, and then zeros."""
    for rank in range(q.DEPTH):
        heaviest[rank] = 0
    for at in range(truth.labels.starts[event], truth.labels.starts[event + 1]):
        weight = weights.true[at]
        for rank in range(q.DEPTH):
            heaviest[rank], weight = max(heaviest[rank], weight), min(heaviest[rank], weight)


@routine
def _add_ranking(
    sums: Array, truth: Truth, weights: Weights, event: int, ranking: Records, heaviest: Array
) -> None:
    size = truth.labels.starts[event + 1] - truth.labels.starts[event]
    hits = gain = best_gain = ps_hits = ps_gain = ps_best_hits = ps_best_gain = 0.0
    column = 0
    for rank in range(q.DEPTH):
        discount = _DISCOUNTS[rank]
        at = (
            find_label(truth.labels, event, ranking[rank].key) if rank < len(ranking) else NOT_FOUND
        )
        if at != NOT_FOUND:
            hits += 1
            gain += discount
            ps_hits += weights.true[at]
            ps_gain += discount * weights.true[at]
        if rank < size:
            best_gain += discount
            ps_best_hits += heaviest[rank]
            ps_best_gain += discount * heaviest[rank]
        if rank + 1 == _KS[column]:
            sums[q.HITS + column] += hits
            sums[q.GAIN + column] += gain / best_gain
            sums[q.RECALL + column] += hits / size
            sums[q.PS_HITS + column] += ps_hits
            sums[q.PS_BEST_HITS + column] += ps_best_hits
            sums[q.PS_GAIN + column] += ps_gain / best_gain
            sums[q.PS_BEST_GAIN + column] += ps_best_gain / best_gain
            column += 1
