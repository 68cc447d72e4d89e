"""One-vs-rest weights stored by feature, so that an event touches only the labels it could have.

The index is a label filter (Niculescu-Mizil and Abbasnejad 2017) over a sparse primal with active
negatives (PD-Sparse, Yen et al. 2016). Beside each weight it keeps the feature's mass in the
label's examples, which gives the centroid classifier of PfastreXML (Jain et al. 2016) for free.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.compiled.hashing import random_below
from streamxml.compiled.jit import kernel, routine
from streamxml.compiled.machine import prefetch
from streamxml.compiled.maths import log, sigmoid
from streamxml.compiled.types import Flags, Ids, Keys, Longs, Record, Records, f32, record, u32, u64
from streamxml.learners import base, postings
from streamxml.learners.batch import (
    LEARN,
    PREDICT,
    Batch,
    close_row,
    consider,
    is_true,
    lessons,
    open_row,
    propose_best,
    residual,
)

_LABEL = record(
    # Sums over the open row, 0 between rows.
    margin=np.float32,
    overlap=np.float32,
    votes=np.float32,
    best_vote=np.float32,
    # What has been learned.
    bias=np.float32,
    inverse_norm=np.float32,
    # While the open row is learned: its residual, and the last feature that had an entry for it.
    error=np.float32,
    present=np.uint32,
)
_LABEL_EXTRA = record(bias_squares=np.float32, squared_norm=np.float32)

_FIRST_BIAS = f32(-4)
_VOTE_PRIOR = f32(0.3)
_SAMPLED = 8
"""Entries of a full row that compete for being dropped."""


class _State(NamedTuple):
    postings: postings.Postings
    labels: Records
    extras: Records
    random: Keys
    touched: Ids
    by_margin: Longs
    by_cosine: Longs
    taught: Ids
    hits: Ids
    margins: int
    cosines: int
    rate: float
    epsilon: float
    admit: float
    least: float
    bias_rate: float
    l1: float
    cap: float


class SparseIndex(base.Learner):
    """Signals: the margin, the centroid's cosine, the features' votes, and gaps to the best."""

    class Settings(base.Settings):
        row_size: Annotated[int, msgspec.Meta(ge=1, le=4095)] = 63
        """The most labels kept for one feature."""
        margins: base.Count = 24
        """Candidates by margin."""
        cosines: base.Count = 12
        """Candidates by cosine to the label's centroid."""
        rate: base.Rate = 1.0
        epsilon: base.Rate = 0.05
        admit: base.Share = 0.1
        """A wrong label gets new entries when its probability is above this."""
        least: base.Share = 0.01
        bias_rate: float = 1.0
        l1: base.Share = 0.0
        cap: float = 1e9

    signals = 7

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.margins + settings.cosines
        self._features = space.features
        self._state = _State(
            postings.make_postings(space, settings.row_size, share=2),
            space.array("labels", _LABEL, per=space.labels),
            space.array("extras", _LABEL_EXTRA, per=space.labels),
            space.random(),
            space.scratch(np.uint32, 2, per=space.labels).reshape(-1),
            space.scratch(np.int64, per=space.labels),
            space.scratch(np.int64, per=space.labels),
            space.scratch(np.uint32, per=space.labels),
            space.scratch(np.uint32, settings.row_size + 1),
            settings.margins,
            settings.cosines,
            f32(settings.rate),
            f32(settings.epsilon),
            f32(settings.admit),
            f32(settings.least),
            f32(settings.bias_rate),
            f32(settings.l1),
            f32(settings.cap),
        )

    def step(self, batch: Batch, column: int) -> None:
        _step(self._state, batch, column)

    def forget_labels(self, gone: Flags) -> None:
        postings.forget_labels(self._state.postings, gone, self._features.used[0])


@kernel
def _step(state: _State, batch: Batch, column: int) -> None:
    for i in range(batch.size):
        row = open_row(batch, i)
        ahead = batch.rows[min(i + 1, batch.size - 1)]
        postings.expect_heads(state.postings, batch.features[ahead.start : ahead.stop])
        touched = state.touched[: _accumulate(state, batch, row)]
        postings.expect_rows(state.postings, batch.features[ahead.start : ahead.stop])
        _propose(state, batch, i, touched)
        _write_signals(state, batch, i, column)
        if row.mode != PREDICT:
            _learn(state, batch, i)
        for label in touched:
            sums = state.labels[label]
            sums.margin = sums.overlap = sums.votes = sums.best_vote = f32(0)
        close_row(batch, i)


@routine
def _accumulate(state: _State, batch: Batch, row: Record) -> int:
    """Sum the rows of the event's features by label. Return how many labels that touched."""
    count = u64(0)
    for j in range(row.start, row.stop):
        head, x = state.postings.heads[batch.features[j]], batch.values[j]
        share = x / (head.mass + _VOTE_PRIOR)
        for entry in postings.entries_of(state.postings, head):
            label, weight, mass = entry.label, entry.weight, entry.mass
            sums = state.labels[label]
            # The tiny floor marks a label as touched, without a branch.
            state.touched[count] = label
            count += u64(sums.best_vote == 0)
            vote = max(mass * share, f32(1e-20))
            sums.margin += x * weight
            sums.overlap += x * mass
            sums.votes += x * vote
            sums.best_vote = max(sums.best_vote, vote)
    return count


@routine
def _margin(sums: Record) -> float:
    return sums.margin + sums.bias + _FIRST_BIAS


@routine
def _propose(state: _State, batch: Batch, i: int, touched: Ids) -> None:
    row, size = batch.rows[i], 0
    for label in touched:
        sums = state.labels[label]
        consider(batch, row, state.by_cosine, size, label, sums.overlap * sums.inverse_norm)
        size = consider(batch, row, state.by_margin, size, label, _margin(sums))
    propose_best(batch, i, state.by_margin, size, max(state.margins, batch.depth))
    propose_best(batch, i, state.by_cosine, size, state.cosines)


@routine
def _write_signals(state: _State, batch: Batch, i: int, column: int) -> None:
    size = batch.rows[i].size
    best_margin, best_cosine, best_votes = f32(-30), f32(0), f32(1e-3)
    for label in batch.candidates[i, :size]:
        sums = state.labels[label]
        prefetch(state.extras, label)
        best_margin = max(best_margin, _margin(sums))
        best_cosine = max(best_cosine, sums.overlap * sums.inverse_norm)
        best_votes = max(best_votes, sums.votes)
    for position in range(size):
        sums = state.labels[batch.candidates[i, position]]
        signals = batch.signals[i, position, column:]
        cosine = sums.overlap * sums.inverse_norm
        signals[0] = _margin(sums)
        signals[1] = cosine
        signals[2] = log(sums.votes + f32(0.01))
        signals[3] = sums.best_vote
        signals[4] = _margin(sums) - best_margin
        signals[5] = cosine - best_cosine
        signals[6] = sums.votes / best_votes


@routine
def _learn(state: _State, batch: Batch, i: int) -> None:
    """Take a logistic AdaGrad step on the candidates and the true labels."""
    row = batch.rows[i]
    taught = state.taught[: lessons(batch, i, state.taught)]
    squared_length = f32(0)
    for x in batch.values[row.start : row.stop]:
        squared_length += x * x

    # Labels that deserve an entry for every feature go to the front.
    wanted = 0
    for j in range(len(taught)):
        label = taught[j]
        sums, extra, true = state.labels[label], state.extras[label], is_true(batch, label)
        error = residual(batch, row, label, sigmoid(_margin(sums)))
        extra.bias_squares = min(extra.bias_squares + error * error, state.cap)
        sums.bias += state.bias_rate * error / np.sqrt(extra.bias_squares + f32(1))
        if true:
            sums.error = max(error, f32(1e-6))
        elif error < -state.least:
            sums.error = error
        if true and row.mode == LEARN:
            extra.squared_norm += f32(2) * sums.overlap + squared_length
            sums.inverse_norm = f32(1) / np.sqrt(extra.squared_norm + f32(1e-6))
        if true or error < -state.admit:
            taught[j], taught[wanted] = taught[wanted], label
            wanted += 1

    postings.tidy(state.postings, row.clock)
    for j in range(row.start, row.stop):
        _learn_feature(state, row, batch.features[j], batch.values[j], taught[:wanted])
    for label in taught:
        state.labels[label].error = 0
        state.labels[label].present = 0


@routine
def _learn_feature(state: _State, row: Record, feature: int, x: float, wanted: Ids) -> None:
    head = state.postings.heads[feature]
    entries = postings.entries_of(state.postings, head)
    mass, stamp = x if row.mode == LEARN else f32(0), u32(feature + 1)
    head.mass += mass
    head.seen = u32(row.clock)

    count = u64(0)
    for j in range(len(entries)):
        state.hits[count] = j
        count += u64(state.labels[entries[j].label].error != 0)
    for j in state.hits[:count]:
        sums = state.labels[entries[j].label]
        sums.present = stamp
        _update(state, entries[j], sums.error * x, mass)

    for label in wanted:
        sums = state.labels[label]
        if sums.present != stamp:
            _insert(state, feature, label, sums.error * x, mass)


@routine
def _update(state: _State, entry: Record, gradient: float, mass: float) -> None:
    entry.squares = min(entry.squares + gradient * gradient, state.cap)
    step = state.rate / np.sqrt(entry.squares + state.epsilon)
    weight = entry.weight + step * gradient
    entry.weight = weight - min(max(weight, -step * state.l1), step * state.l1)
    entry.mass += mass * f32(gradient > 0)


@routine
def _insert(state: _State, feature: int, label: int, gradient: float, mass: float) -> None:
    """Add an entry. In a full row it replaces the weakest of a few, unless that is much stronger."""
    grown = postings.append(state.postings, feature)
    entries = postings.entries_of(state.postings, state.postings.heads[feature])
    place = len(entries) - 1
    if not grown:
        weight = state.rate * abs(gradient) / np.sqrt(gradient * gradient + state.epsilon)
        weakest, place = f32(2) * weight + mass, -1
        first = random_below(state.random, max(len(entries) - _SAMPLED + 1, 1))
        for j in range(first, min(first + _SAMPLED, len(entries))):
            strength = abs(entries[u64(j)].weight) + entries[u64(j)].mass
            place = j if strength < weakest else place
            weakest = min(weakest, strength)
    if place >= 0:
        entry = entries[place]
        entry.label, entry.weight, entry.mass, entry.squares = label, f32(0), f32(0), f32(0)
        _update(state, entry, gradient, mass)
