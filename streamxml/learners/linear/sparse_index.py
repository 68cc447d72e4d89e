"""One-vs-rest weights stored by feature, so that an event touches only the labels it could have.

The index is a label filter (Niculescu-Mizil and Abbasnejad 2017) over a sparse primal with active
negatives (PD-Sparse, Yen et al. 2016). Beside each weight it keeps the feature's mass in the
label's examples, which gives the centroid classifier of PfastreXML (Jain et al. 2016) for free.

An event is a sparse vector x of positive values. Each feature f has a row with entries for a few
labels, and an entry has a weight w_fl and a mass m_fl, the sum of x_f over the label's examples.
M_f is the sum of x_f over all events. Without an entry, w_fl and m_fl are 0. For a label l:

    margin = Σ_f x_f w_fl + b_l - 4
    cosine = Σ_f x_f m_fl / |m_l|            with the centroid of the label's examples
    votes  = Σ_f x_f m_fl / (M_f + 0.3)      each feature's estimate of P(l | f), weighted

The labels with the highest margin + 4 cosine become candidates. Then each candidate and each true
label takes an AdaGrad step on the log loss, where y is 1 for a true label and otherwise 0:

    e = y - sigmoid(margin)
    G_fl = min(G_fl + (e x_f)², 100)     w_fl += rate · e x_f / √(G_fl + 0.05)
    G_l  = min(G_l + e², 100)            b_l  += bias_rate · e / √(G_l + 1)

A true label, or a wrong one with -e above `admit`, gets an entry in the rows that lack one. In a
full row it replaces an entry with a small |w| + m. A new entry starts with G_fl = 0.02 M_f.

The inner loops gather their decisions in bit masks and act on them afterwards. A store whose
address waits for the load before it would stall every later load on processors that do not
speculate past stores, as is common in virtual machines.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import log, sigmoid
from streamxml.kernels.selection import pack
from streamxml.kernels.simd import add_four, lowest_bit
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Ids, Record, f32, i64, record, u32, u64
from streamxml.learners import base, minibatch
from streamxml.learners.linear import keywords, postings
from streamxml.learners.linear.postings import LINE
from streamxml.learners.minibatch import CORRECT, LEARN, PREDICT, Minibatch

_LABEL = record(
    # Sums over the open row, 0 between rows.
    margin=np.float32,
    overlap=np.float32,
    votes=np.float32,
    squared_votes=np.float32,
    # What has been learned.
    bias=np.float32,
    inverse_norm=np.float32,
    # While the open row is learned: its residual, and the last feature that had an entry for it.
    error=np.float32,
    present=np.uint32,
)
_LABEL_EXTRA = record(bias_squares=np.float32, squared_norm=np.float32, examples=np.float32)

_FIRST_BIAS = f32(-4)
_EPSILON = f32(0.05)
_MAX_SQUARES = f32(100)
"""AdaGrad's sums stop here, so that a weight can follow drift however old it is."""
_ADAGRAD_PRIOR = f32(0.02)
"""Times its feature's mass, a new entry's sum of squares. A common feature that has not needed the
label so far is weak evidence for it, so the entry's first steps are small."""
_LEAST_ERROR = f32(0.03)
"""A wrong label moves its weights when its probability is above this."""
_SETTLED_LEAST_ERROR, _SETTLED_ADMIT_FACTOR, _SETTLED_PROPOSED_SHARE = f32(0.075), f32(2), 2 / 3
"""A young index needs every candidate and every step. A settled one ranks as well with fewer."""
_COSINE_WEIGHT = f32(4)
"""What a cosine of 1 adds to the margin, in choosing candidates."""
_LEAST_MASS = f32(1e-6)
"""Every entry has some mass, so a label's overlap tells whether the open row has touched it."""
_MASS_ERROR = f32(0.3)
"""A mass under this share of a withdrawn value is what the value's drift left over, and goes."""
_MAX_FURTHER_PROPOSALS = 64
_LEAST_EVIDENCE = f32(0.1)
_MASK_BITS = 64
_NOT_CHOSEN = -1


class SparseIndex(base.Learner):
    """Signals: the margin, the centroid's cosine, the votes, and each against the best."""

    class Settings(base.Settings, frozen=True):
        row_size: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 64
        """The most labels kept for one feature."""
        proposals: base.Count = 14
        per_label: Annotated[float, msgspec.Meta(ge=0, le=64)] = 3.0
        """Further proposals for each label that events have on average."""
        rate: base.Rate = 1.0
        rare: Annotated[int, msgspec.Meta(ge=0)] = 5000
        """A label with more examples than this takes up a feature at its second event."""
        admit: base.Share = 0.2
        """A wrong label gets new entries when its probability is above this."""
        bias_rate: base.Share = 0.3
        keywords: Annotated[float, msgspec.Meta(ge=0, le=100)] = 8.0
        """The first weight of a rare label's own words. With 0 they get no extra credit."""
        l1: base.Share = 0.0
        """The pull of each step towards a weight of 0."""
        faint: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.3
        """A full row is skipped when its feature's value is under this share of the event's
        uniform value."""
        settled: Annotated[int, msgspec.Meta(ge=0)] = 0
        """After this many events it proposes fewer labels and minds fewer mistakes. 0 is never."""

    signals = 7
    anchors = True
    _residual = False

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals + _MAX_FURTHER_PROPOSALS
        self._state = make_state(
            postings=postings.make_postings(space, settings.row_size, share=2),
            # [label]: what the inner loops touch, in half a cache line.
            labels=space.array("labels", _LABEL, per=space.labels),
            # [label]: the rest.
            extras=space.array("extras", _LABEL_EXTRA, per=space.labels),
            # [tenant]: the running mean of true labels in an event.
            cardinality=space.by_tenant("cardinality", np.float32),
            keywords=keywords.make_keywords(space),
            random=space.random(),
            touched=space.scratch(np.uint32, per=space.labels),
            packed=space.scratch(np.int64, per=space.labels),
            taught=space.scratch(np.uint32, per=space.labels),
            settings=settings.as_record(),
            residual=self._residual,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def prune(self, threshold: float) -> None:
        postings.prune(self._state.postings, f32(threshold))


class ResidualIndex(SparseIndex):
    """An index that learns what the first source leaves over, as in REML (Xu et al. 2016)."""

    _residual = True


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: sum its features' entries by label, propose, write seven signals, and learn.

    batch.signals: [row, position, column + 7 or more]. `state.touched`, `packed` and `taught` are
    lists of labels, of shape [labels].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        later = batch.rows[min(i + 2, batch.size - 1)]
        postings.prefetch_headers(state.postings, batch.features[later.start : later.stop])
        touched = state.touched[: _accumulate(state, batch, i)]
        if state.residual:
            _add_first_scores(state, batch, i)
        _propose(state, batch, i, touched)
        _write_signals(state, batch, i, column)
        if state.keywords[row.tenant, keywords.WEIGHT]:
            _credit_keywords(state, batch, i, column)
        if row.mode == CORRECT:
            _recount(state, batch, row, f32(-1))
        if row.mode != PREDICT:
            _learn(state, batch, i)
        if row.mode == CORRECT:
            _recount(state, batch, row, f32(1))
        for label in touched:
            sums = state.labels[label]
            sums.margin = sums.overlap = sums.votes = sums.squared_votes = f32(0)
        for label in batch.candidates[i, : row.size if state.residual else 0]:
            state.labels[label].margin = 0
        minibatch.close_row(batch, i)


@routine
def _accumulate(state: State, batch: Minibatch, i: int) -> int:
    """Sum the rows of the event's features by label. Return how many labels that touched.

    The next event's rows are fetched one by one meanwhile, since a burst would be partly dropped.
    """
    entries, count = state.postings.entries, u64(0)
    row, following = batch.rows[i], batch.rows[min(i + 1, batch.size - 1)]
    ahead = following.start
    for j in range(row.start, row.stop):
        if ahead < following.stop:
            _prefetch(state, batch, following, ahead)
            ahead += u64(1)
        header, x = state.postings.headers[batch.features[j]], batch.values[j]
        if _is_faint(state, row, header, x):
            continue
        share = x / (header.mass + postings.VOTE_PRIOR)
        scales = x, x, x * share, share * share
        for first in range(0, header.size, _MASK_BITS):
            start = postings.start_of(header) + u64(first)
            size = min(_MASK_BITS, header.size - first)
            fresh = u64(0)
            for line in range(0, size, LINE):
                fresh |= _add_line(state, start + u64(line), scales) << u64(line)
            fresh &= ~u64(0) >> u64(_MASK_BITS - size)
            while fresh:
                state.touched[count] = entries[start + lowest_bit(fresh)].label
                count += u64(1)
                fresh &= fresh - u64(1)
    for j in range(ahead, following.stop):
        _prefetch(state, batch, following, j)
    return count


@routine
def _prefetch(state: State, batch: Minibatch, row: Record, j: int) -> None:
    header = state.postings.headers[batch.features[j]]
    if not _is_faint(state, row, header, batch.values[j]):
        postings.prefetch_row(state.postings, header)


@routine
def _is_settled(state: State, row: Record) -> bool:
    return 0 < state.settings.settled <= row.events


@routine
def _is_faint(state: State, row: Record, header: Record, x: float) -> bool:
    """Return whether a feature says too little about this event to pay for its long row."""
    least = state.settings.faint * row.uniform_value
    return x * f32(state.postings.longest) < least * f32(header.size)


@routine
def _add_line(state: State, at: int, scales: tuple[float, ...]) -> int:
    """Add four entries to their labels' sums. Return a mask of the labels that had none yet."""
    entries = state.postings.entries
    a, b, c, d = entries[at], entries[at + u64(1)], entries[at + u64(2)], entries[at + u64(3)]
    labels = a.label, b.label, c.label, d.label
    fresh = _add(state, labels[0], a, scales) | _add(state, labels[1], b, scales) << u64(1)
    fresh |= _add(state, labels[2], c, scales) << u64(2)
    return fresh | _add(state, labels[3], d, scales) << u64(3)


@routine
def _add(state: State, label: int, entry: Record, scales: tuple[float, ...]) -> int:
    fresh, mass = state.labels[label].overlap <= 0, entry.mass
    add_four(state.labels, label, (entry.weight, mass, mass, mass * mass), scales)
    return u64(fresh)


@routine
def _margin(sums: Record) -> float:
    return sums.margin + sums.bias + _FIRST_BIAS


@routine
def _add_first_scores(state: State, batch: Minibatch, i: int) -> None:
    """Start the candidates' margins from the first source's logits."""
    for position in range(batch.rows[i].size):
        lead = max(batch.signals[i, position, 0] - _FIRST_BIAS, f32(0))
        state.labels[batch.candidates[i, position]].margin += lead


@routine
def _propose(state: State, batch: Minibatch, i: int, touched: Ids) -> None:
    row, size = batch.rows[i], 0
    for label in touched:
        if minibatch.eligible(batch, row, label):
            sums = state.labels[label]
            priority = _margin(sums) + _COSINE_WEIGHT * sums.overlap * sums.inverse_norm
            state.packed[u64(size)] = pack(priority, label)
            size += 1
    further = i64(state.settings.per_label * state.cardinality[row.tenant])
    wanted = state.settings.proposals + min(further, _MAX_FURTHER_PROPOSALS)
    if _is_settled(state, row):
        wanted = i64(wanted * _SETTLED_PROPOSED_SHARE)
    minibatch.propose_best(batch, i, state.packed, size, max(wanted, batch.depth))


@routine
def _write_signals(state: State, batch: Minibatch, i: int, column: int) -> None:
    size = batch.rows[i].size
    best_margin, best_cosine, best_votes = f32(-30), f32(1e-3), f32(1e-3)
    for label in batch.candidates[i, :size]:
        sums = state.labels[label]
        best_margin = max(best_margin, _margin(sums))
        best_cosine = max(best_cosine, sums.overlap * sums.inverse_norm)
        best_votes = max(best_votes, sums.votes)
    for position in range(size):
        sums = state.labels[batch.candidates[i, position]]
        signals = batch.signals[i, position, column:]
        cosine = sums.overlap * sums.inverse_norm
        signals[0] = _margin(sums)
        signals[1] = cosine
        signals[2] = log(f32(1) + f32(100) * sums.votes)
        signals[3] = np.sqrt(sums.squared_votes)
        signals[4] = max(f32(6) + _margin(sums) - best_margin, f32(0))
        signals[5] = cosine / best_cosine
        signals[6] = sums.votes / best_votes


@routine
def _credit_keywords(state: State, batch: Minibatch, i: int, column: int) -> None:
    """Add the credit of `keywords` to the candidates' first signal, and learn its weight."""
    row, gradient = batch.rows[i], f32(0)
    for position in range(row.size):
        label, signals = batch.candidates[i, position], batch.signals[i, position, column:]
        if signals[3] > _LEAST_EVIDENCE:
            credit = keywords.credit(signals[3], state.extras[label].examples, row.events)
            signals[0] += state.keywords[row.tenant, keywords.WEIGHT] * credit
            gradient += credit * minibatch.residual(batch, row, label, sigmoid(signals[0]))
    if minibatch.is_fair_sample(batch, row):
        keywords.step(state.keywords[row.tenant], gradient)


@routine
def _learn(state: State, batch: Minibatch, i: int) -> None:
    """Take a logistic AdaGrad step on the candidates and the true labels."""
    row = batch.rows[i]
    taught = state.taught[: minibatch.training_labels(batch, i, state.taught)]
    surplus = f32(row.truths - row.first) - state.cardinality[row.tenant]
    state.cardinality[row.tenant] += f32(0.01) * surplus
    if row.events == 0:
        state.keywords[row.tenant, keywords.WEIGHT] = state.settings.keywords
    squared_length = _squared_length(batch, row)
    least_error, admit = _LEAST_ERROR, state.settings.admit
    if _is_settled(state, row):
        least_error, admit = _SETTLED_LEAST_ERROR, admit * _SETTLED_ADMIT_FACTOR

    # Labels that deserve an entry for every feature go to the front.
    wanted = 0
    for j in range(len(taught)):
        label = taught[j]
        sums, extra = state.labels[label], state.extras[label]
        true = minibatch.is_true(batch, label)
        error = minibatch.residual(batch, row, label, sigmoid(_margin(sums)))
        extra.bias_squares = min(extra.bias_squares + error * error, _MAX_SQUARES)
        sums.bias += adagrad.scaled(state.settings.bias_rate, error, extra.bias_squares, f32(1))
        if true:
            sums.error = max(error, f32(1e-6))
        elif error < -least_error:
            sums.error = error
        if true and row.mode == LEARN:
            _move_centroid(state, label, f32(1), squared_length)
        if true or error < -admit:
            taught[j], taught[wanted] = taught[wanted], label
            wanted += 1

    # Most features occur only once, so at a feature's first event only rare labels get entries.
    rare = 0
    for j in range(wanted):
        if state.extras[taught[j]].examples <= state.settings.rare:
            taught[j], taught[rare] = taught[rare], taught[j]
            rare += 1

    if postings.needs_compacting(state.postings):
        postings.compact(state.postings, row.clock)
    for j in range(row.start, row.stop):
        header, x = state.postings.headers[batch.features[j]], batch.values[j]
        if not _is_faint(state, row, header, x):
            admitted = taught[: wanted if header.mass else rare]
            _learn_feature(state, row, batch.features[j], x, admitted)
    for label in taught:
        state.labels[label].error = 0
        state.labels[label].present = 0


@routine
def _squared_length(batch: Minibatch, row: Record) -> float:
    total = f32(0)
    for x in batch.values[row.start : row.stop]:
        total += x * x
    return total


@routine
def _move_centroid(state: State, label: int, sign: float, squared_length: float) -> None:
    """Follow the length of a label's centroid, as the open row is added to it or taken out."""
    sums, extra = state.labels[label], state.extras[label]
    extra.examples = max(extra.examples + sign, f32(0))
    extra.squared_norm += sign * f32(2) * sums.overlap + squared_length
    if sign < 0:
        # Feature values have shifted since it was added. A sum of positive unit vectors is never
        # shorter than this.
        extra.squared_norm = max(extra.squared_norm, extra.examples) if extra.examples else f32(0)
    sums.inverse_norm = f32(extra.examples > 0) / np.sqrt(extra.squared_norm + f32(1e-6))


@routine
def _recount(state: State, batch: Minibatch, row: Record, sign: float) -> None:
    """Take a correction out of its withdrawn labels' centroids, or add it to its new labels'.

    Withdrawing also takes the mistaken step out of the AdaGrad sums, to step back just as far.
    """
    for annotation in minibatch.recounted(batch, row):
        if minibatch.change(annotation.kind) != sign:
            continue
        _move_centroid(state, annotation.label, sign, _squared_length(batch, row))
        withdrawn, extra = f32(sign < 0), state.extras[annotation.label]
        extra.bias_squares = max(extra.bias_squares - withdrawn, f32(0))
        for j in range(row.start, row.stop):
            header, x = state.postings.headers[batch.features[j]], batch.values[j]
            for entry in postings.entries_of(state.postings, header):
                if entry.label == annotation.label and not _is_faint(state, row, header, x):
                    mass = entry.mass + sign * x
                    entry.mass = mass if mass > _MASS_ERROR * x else _LEAST_MASS
                    entry.squares = max(entry.squares - withdrawn * x * x, f32(0))


@routine
def _learn_feature(state: State, row: Record, feature: int, x: float, wanted: Ids) -> None:
    """Step the entries of one feature's row, and add entries for the `wanted` labels."""
    header, entries = state.postings.headers[feature], state.postings.entries
    mass, stamp = x if row.mode == LEARN else f32(0), u32(feature + 1)
    header.mass += mass
    header.seen = u32(row.clock)

    for first in range(0, header.size, _MASK_BITS):
        start, size = postings.start_of(header) + u64(first), min(_MASK_BITS, header.size - first)
        taught = u64(0)
        for line in range(0, size, LINE):
            bits = u64(0)
            for j in range(LINE):
                error = state.labels[entries[start + u64(line + j)].label].error
                bits |= u64(abs(error) > 0) << u64(j)
            taught |= bits << u64(line)
        taught &= ~u64(0) >> u64(_MASK_BITS - size)
        while taught:
            entry = entries[start + lowest_bit(taught)]
            sums = state.labels[entry.label]
            _update(state, entry, sums.error * x, mass)
            sums.present = stamp
            taught &= taught - u64(1)

    squares = _ADAGRAD_PRIOR * header.mass
    step = adagrad.scaled(state.settings.rate, f32(1), f32(0.25) * x * x + _EPSILON, squares)
    place, weakest = _NOT_CHOSEN, f32(0)
    for label in wanted:
        sums = state.labels[label]
        if sums.present == stamp:
            continue
        if place == _NOT_CHOSEN:
            place, weakest = _make_room(state, feature)
        gradient = sums.error * x
        if f32(2) * step * abs(gradient) + mass > weakest:
            entry, place = entries[postings.start_of(header) + u64(place)], _NOT_CHOSEN
            entry.label, entry.weight = label, f32(0)
            entry.mass, entry.squares = _LEAST_MASS, squares
            _update(state, entry, gradient, mass)


@routine
def _update(state: State, entry: Record, gradient: float, mass: float) -> None:
    """Step a weight, shrink it by L1, and add the feature's value to a true label's mass."""
    entry.squares = min(entry.squares + gradient * gradient, _MAX_SQUARES)
    step = adagrad.scaled(state.settings.rate, f32(1), entry.squares, _EPSILON)
    weight = entry.weight + step * gradient
    if state.settings.l1:
        weight -= min(max(weight, -step * state.settings.l1), step * state.settings.l1)
    entry.weight = weight
    entry.mass += mass * f32(gradient > 0)


@routine
def _make_room(state: State, feature: int) -> tuple[int, float]:
    """Return a place for an entry, and the strength that it takes to get it.

    That is a new place while the row can grow, and then that of the weakest of a few entries.
    """
    header, entries = state.postings.headers[feature], state.postings.entries
    if postings.append(state.postings, feature):
        return i64(header.size) - 1, f32(-1)
    place, weakest = 0, f32(np.inf)
    first = random_below(state.random, header.lines) * LINE
    for j in range(first, min(first + LINE, header.size)):
        entry = entries[postings.start_of(header) + u64(j)]
        strength = abs(entry.weight) + entry.mass
        place = j if strength < weakest else place
        weakest = min(weakest, strength)
    return place, weakest
