"""Judge rankings against true labels, and add the ranking measures to a row of sums."""

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Keys, Record, Records, i64
from streamxml.labels.sets import NOT_FOUND, find_label, has_label
from streamxml.metrics import quality as q
from streamxml.metrics.batch import RECEIPT, RIGHT, UNKNOWN, UNRANKED, WRONG, Truth
from streamxml.metrics.propensities import Weights

_DISCOUNTS = 1 / np.log2(np.arange(q.DEPTH) + 2)
_KS = np.array(q.KS)


def grade(truth: Truth, keys: Keys) -> Array:
    """Return the grade of each predicted label, given their hashes of shape [events, models, n]."""
    grades = np.empty(keys.shape, np.int8)
    _grade_all(truth, np.ascontiguousarray(keys), grades)
    return grades


@kernel
def _grade_all(truth: Truth, keys: Keys, grades: Array) -> None:
    """Fill `grades` from `keys`. Both are [events, models, n]."""
    for event in range(keys.shape[0]):
        for model in range(keys.shape[1]):
            for rank in range(keys.shape[2]):
                grades[event, model, rank] = _grade(truth, event, keys[event, model, rank])


@routine
def _grade(truth: Truth, event: int, key: int) -> int:
    if has_label(truth.labels, event, key) or has_label(truth.ancestors, event, key):
        return RIGHT
    return UNKNOWN if has_label(truth.unstated, event, key) else WRONG


def judge(truth: Truth, weights: Weights, rankings: Records) -> Records:
    """Return a receipt for each event and model, given rankings of shape [events, models, k]."""
    receipts = np.zeros(rankings.shape[:2], RECEIPT)
    _judge(truth, weights, rankings, receipts)
    return receipts


@kernel
def _judge(truth: Truth, weights: Weights, rankings: Records, receipts: Records) -> None:
    """Fill `receipts`, [events, models], from `rankings`, [events, models, k]."""
    for event in range(len(rankings)):
        for model in range(rankings.shape[1]):
            receipt, ranking = receipts[event, model], rankings[event, model]
            receipt.ranked, receipt.partial = ranking[0].score != UNRANKED, truth.partial[event]
            _note_true_labels(receipt, truth, weights, event)
            for rank in range(len(ranking)):
                if ranking[rank].key == 0:
                    break
                at = find_label(truth.labels, event, ranking[rank].key)
                outcome = _grade(truth, event, ranking[rank].key)
                receipt.published += 1
                receipt.correct += outcome == RIGHT
                receipt.unknown += outcome == UNKNOWN
                if rank < q.DEPTH:
                    receipt.grades[rank] = outcome
                    receipt.scores[rank] = ranking[rank].score
                    receipt.hit_weights[rank] = 0 if at == NOT_FOUND else weights.true[at]
                    receipt.in_tail[rank] = weights.ranked_tail[event, model, rank]


@routine
def _note_true_labels(receipt: Record, truth: Truth, weights: Weights, event: int) -> None:
    heaviest = receipt.heaviest
    for at in range(truth.labels.starts[event], truth.labels.starts[event + 1]):
        receipt.true[i64(weights.true_tail[at])] += 1
        weight = np.float32(weights.true[at])
        for rank in range(q.DEPTH):
            heaviest[rank], weight = max(heaviest[rank], weight), min(heaviest[rank], weight)


@routine
def add_receipt(sums: Array, receipt: Record) -> None:
    """Add one event's part of every measure to a row of `COLUMNS` sums."""
    sums[q.EVENTS] += 1
    _add_decisions(sums, receipt)
    if receipt.heaviest[0]:
        _add_ranking(sums, receipt)


@routine
def _add_decisions(sums: Array, receipt: Record) -> None:
    """Add what does not depend on the order: coverage, precision, bands and calibration."""
    sums[q.ANSWERED] += receipt.published > 0
    sums[q.PUBLISHED] += receipt.published - receipt.unknown
    sums[q.CORRECT] += receipt.correct
    for band in range(len(receipt.true)):
        sums[q.BAND_TRUE + band] += receipt.true[band]
    for rank in range(min(receipt.published, q.DEPTH)):
        band, hit = i64(receipt.in_tail[rank]), receipt.hit_weights[rank] > 0
        right, wrong = receipt.grades[rank] == RIGHT, receipt.grades[rank] == WRONG
        sums[q.BAND_PREDICTED + band] += hit or wrong
        sums[q.BAND_HITS + band] += hit
        # Under `partial` a label that is not confirmed may still be right.
        if (right or wrong) and not receipt.partial:
            score = receipt.scores[rank]
            where = max(min(i64(score * q.BINS), q.BINS - 1), 0)
            sums[q.BIN_COUNT + where] += 1
            sums[q.BIN_SCORE + where] += score
            sums[q.BIN_HITS + where] += right


@routine
def _add_ranking(sums: Array, receipt: Record) -> None:
    size = i64(receipt.true[0]) + i64(receipt.true[1])
    hits = gain = best_gain = ps_hits = ps_gain = ps_best_hits = ps_best_gain = 0.0
    column = 0
    for rank in range(q.DEPTH):
        discount, weight = _DISCOUNTS[rank], receipt.hit_weights[rank]
        if weight:
            hits += 1
            gain += discount
            ps_hits += weight
            ps_gain += discount * weight
        if rank < size:
            best_gain += discount
            ps_best_hits += receipt.heaviest[rank]
            ps_best_gain += discount * receipt.heaviest[rank]
        if rank + 1 == _KS[column]:
            sums[q.HITS + column] += hits
            sums[q.GAIN + column] += gain / best_gain
            sums[q.RECALL + column] += hits / size
            sums[q.PS_HITS + column] += ps_hits
            sums[q.PS_BEST_HITS + column] += ps_best_hits
            sums[q.PS_GAIN + column] += ps_gain / best_gain
            sums[q.PS_BEST_GAIN + column] += ps_best_gain / best_gain
            column += 1
