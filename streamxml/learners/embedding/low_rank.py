"""Events and labels embedded in one small space, after LEML (Yu et al. 2014).

A label's logit is the dot product of its code with the event's embedding. Both are learned, on
the true labels and all others scored, and never on the unknown labels of a partial event. Negative
coordinates of the embedding are cut to 0, which lets it tell combinations of features apart.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.hashing import random_unit
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, clear, dot, sigmoid
from streamxml.kernels.simd import LANES, load, prefetch, store, where_positive
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Floats, Ids, Record, f32, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import PREDICT, REJECTED, TRUE, Minibatch
from streamxml.learners.shared import embeddings, shortlist
from streamxml.learners.shared.shortlist import ShortlistSize

_LABEL = record(bias=np.float32, squares=np.float32)

_FIRST_BIAS = f32(-3)
_BIAS_RATE = f32(0.3)
_SPREAD = f32(0.3)
"""A new code's coordinates are random, up to this size, and less once embeddings are long: there
it would give a new label wild logits for events that have nothing to do with it."""
_RELU_OFFSET = f32(0.01)
"""Added to each coordinate, so that an embedding of zeros has a gradient."""
_LEAST_ERROR = f32(0.01)


class LowRank(base.Learner):
    """Signals: the logit, and its gap to the best."""

    class Settings(base.Settings, frozen=True):
        rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 256
        """Rounded up to a multiple of 32."""
        rate: base.Rate = 1.0
        code_rate: base.Rate = 0.3
        patience: base.Count = 0
        """A feature is embedded once it has been in more events than this."""
        proposals: base.Count = 24
        shortlist: ShortlistSize = 1024

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        width = embeddings.padded(settings.rank)
        self._state = make_state(
            embeddings=embeddings.make_embeddings(
                space, width, settings.rate, width / 128, settings.patience
            ),
            shortlist=shortlist.make_shortlist(space, settings.shortlist, settings.proposals),
            codes=space.array("codes", np.float32, width, per=space.labels),
            labels=space.array("labels", _LABEL, per=space.labels),
            # One number: the running mean of an embedding's squared length.
            squared_length=space.array("squared_length", np.float32, 1),
            random=space.random(),
            hidden=space.scratch(np.float32, width),
            direction=space.scratch(np.float32, width),
            code_rate=f32(settings.code_rate),
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: embed it, score the shortlist, propose, write two signals, and learn.

    state.codes: [labels, rank]. state.hidden and direction: [rank].
    """
    listed = state.shortlist
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        _embed(state, batch, i)
        _prefetch(state, batch, i)
        size = shortlist.gather(listed, batch, i)
        for j in range(size):
            listed.scores[j] = _logit(state, listed.labels[j])
        shortlist.propose_scored(listed, batch, i, size, column)
        minibatch.write_gaps(batch, i, column, f32(-np.inf))
        _learn(state, listed.labels[:size], listed.scores, batch, row)
        shortlist.observe(listed, batch, row)
        minibatch.close_row(batch, i)


@routine
def _embed(state: State, batch: Minibatch, i: int) -> None:
    row = batch.rows[i]
    for label in batch.candidates[i, : row.size]:
        prefetch(state.codes, label)
    embeddings.embed(state.embeddings, minibatch.vector_of(batch, row), state.hidden)
    for j in range(0, len(state.hidden), LANES):
        sums = load(state.hidden, j) + _RELU_OFFSET
        store(state.hidden, j, where_positive(sums, sums))


@routine
def _prefetch(state: State, batch: Minibatch, i: int) -> None:
    """Fetch the embeddings for the next row, and the headers that locate them for the one after."""
    last = batch.size - 1
    following, later = batch.rows[min(i + 1, last)], batch.rows[min(i + 2, last)]
    embeddings.prefetch_rows(state.embeddings, batch.features[following.start : following.stop])
    embeddings.prefetch_headers(state.embeddings, batch.features[later.start : later.stop])


@routine
def _logit(state: State, label: int) -> float:
    return dot(state.hidden, state.codes[label]) + state.labels[label].bias + _FIRST_BIAS


@routine
def _learn(state: State, labels: Ids, logits: Floats, batch: Minibatch, row: Record) -> None:
    """Step the codes of the scored, the true and the rejected labels, and then the embedding."""
    if row.mode == PREDICT:
        return
    squared_length = dot(state.hidden, state.hidden)
    state.squared_length[0] += f32(0.01) * (squared_length - state.squared_length[0])
    clear(state.direction)
    for j, label in enumerate(labels):
        if not batch.notes[label].kinds & (TRUE | REJECTED):
            _learn_code(state, label, minibatch.residual(batch, row, label, sigmoid(logits[j])))
    for annotation in batch.annotations[row.first : row.last]:
        if annotation.kind & (TRUE | REJECTED):
            label = annotation.label
            _learn_code(
                state, label, minibatch.residual(batch, row, label, sigmoid(_logit(state, label)))
            )
    for j in range(0, len(state.hidden), LANES):
        store(state.direction, j, where_positive(load(state.hidden, j), load(state.direction, j)))
    vector, energy = minibatch.vector_of(batch, row), dot(state.direction, state.direction)
    embeddings.step(state.embeddings, vector, state.direction, energy, row.clock)


@routine
def _learn_code(state: State, label: int, error: float) -> None:
    """Take an AdaGrad step on a label's code, and add its pull to the embedding's direction."""
    if abs(error) < _LEAST_ERROR:
        return
    code, sums = state.codes[label], state.labels[label]
    if sums.squares == 0:
        spread = min(_SPREAD, f32(1) / np.sqrt(state.squared_length[0] + f32(1)))
        for j in range(len(code)):
            code[j] = spread * (f32(2) * random_unit(state.random) - f32(1))
    add_scaled(state.direction, error, code)
    step = adagrad.step(sums, f32(1), error)
    add_scaled(code, state.code_rate * step, state.hidden)
    sums.bias += _BIAS_RATE * step
