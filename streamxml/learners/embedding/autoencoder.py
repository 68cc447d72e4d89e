"""Events and label sets meet in one latent space, after C2AE (Yeh, Wu, Ko and Wang 2017).

Each label has a code c. A label set is encoded as u, the sum of its k codes over √k, and a point p
is decoded by scoring each label as p · c + b. An event is encoded by a network with a skip:

    a = E x + V v            from its features x, and its dense vector v if it has one
    z = a + M max(0, a)

Three losses are learned together, by AdaGrad: that of decoding z, that of decoding u, which gives
labels that occur together similar codes, and |z - u|². A decoding's loss is partly one of ranking,
the true labels' mean of log(1 + N / exp(score)), where N sums exp(score) over the wrong labels. The
rest is log loss, without which one pass is too few for events that have many labels.
"""

from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.hashing import random_unit
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, clear, dot, exp, log, set_scaled, sigmoid
from streamxml.kernels.simd import LANES
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Floats, Ids, Record, f32, record
from streamxml.learners import base, minibatch
from streamxml.learners.dense import projection
from streamxml.learners.minibatch import PREDICT, REJECTED, TRUE, Minibatch
from streamxml.learners.shared import embeddings, shortlist
from streamxml.learners.shared.shortlist import ShortlistSize

_LABEL = record(bias=np.float32, squares=np.float32, has_code=np.bool_)
_FIRST_BIAS = f32(-4)
_CODE_LENGTH = f32(1.5)
"""Of a new code, on average."""
_BIAS_RATE = f32(0.3)
_LEAST_ERROR = f32(0.005)


class Autoencoder(base.Learner):
    """Signals: the logit, and its gap to the best."""

    class Settings(base.Settings, frozen=True):
        width: Annotated[int, msgspec.Meta(ge=LANES, le=1024, multiple_of=LANES)] = 128
        """Of the latent space."""
        rate: base.Rate = 1.0
        code_rate: base.Rate = 0.2
        layer_rate: base.Share = 0.01
        ranking: base.Share = 0.5
        """The share of the ranking loss in decoding, beside the log loss."""
        alignment: base.Share = 0.05
        """The weight of |z - u|²."""
        reconstruction: base.Share = 0.1
        """The weight of decoding u."""
        shortlist: ShortlistSize = 1024
        proposals: base.Count = 24

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        width = settings.width
        self._state = make_state(
            embeddings=embeddings.make_embeddings(space, width, settings.rate, share=2),
            projection=projection.make_projection(space, width, settings.rate),
            shortlist=shortlist.make_shortlist(space, settings.shortlist, settings.proposals),
            layer=space.array("layer", np.float32, width, width),
            layer_squares=space.array("layer_squares", np.float32, width),
            codes=space.array("codes", np.float32, width, per=space.labels),
            labels=space.array("labels", _LABEL, per=space.labels),
            random=space.random(),
            # a, z and u, and the directions in which the loss falls for a and for z or u.
            inputs=space.scratch(np.float32, width),
            event=space.scratch(np.float32, width),
            label_set=space.scratch(np.float32, width),
            input_direction=space.scratch(np.float32, width),
            direction=space.scratch(np.float32, width),
            settings=settings.as_record(),
        )

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: encode it, decode over the shortlist, propose, write two signals, and learn.

    state.codes: [labels, width]. state.layer: [width, width], a row of Mᵀ for each hidden unit.
    """
    listed = state.shortlist
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        _encode_event(state, batch, row)
        size = shortlist.gather(listed, batch, i)
        _decode(state, state.event, listed.labels[:size])
        shortlist.propose_scored(listed, batch, i, size, column)
        minibatch.write_gaps(batch, i, column, f32(-np.inf))
        if row.mode != PREDICT:
            _learn(state, batch, i, size)
            shortlist.observe(listed, batch, row)
        minibatch.close_row(batch, i)


@routine
def _encode_event(state: State, batch: Minibatch, row: Record) -> None:
    embeddings.embed(state.embeddings, minibatch.vector_of(batch, row), state.inputs)
    projection.add(state.projection, batch, row, state.inputs)
    set_scaled(state.event, f32(1), state.inputs)
    for unit, value in enumerate(state.inputs):
        if value > 0:
            add_scaled(state.event, value, state.layer[unit])


@routine
def _encode_labels(state: State, batch: Minibatch, row: Record) -> None:
    """Set u. A label gets a random code at its first example."""
    clear(state.label_set)
    spread = _CODE_LENGTH * np.sqrt(f32(3) / f32(len(state.label_set)))
    truths = minibatch.truths(batch, row)
    for annotation in truths:
        code = state.codes[annotation.label]
        if not state.labels[annotation.label].has_code:
            state.labels[annotation.label].has_code = True
            for j in range(len(code)):
                code[j] = spread * (f32(2) * random_unit(state.random) - f32(1))
        add_scaled(state.label_set, f32(1) / np.sqrt(f32(len(truths))), code)


@routine
def _score(state: State, point: Floats, label: int) -> float:
    return dot(point, state.codes[label]) + state.labels[label].bias + _FIRST_BIAS


@routine
def _decode(state: State, point: Floats, labels: Ids) -> None:
    for j, label in enumerate(labels):
        state.shortlist.scores[j] = _score(state, point, label)


@routine
def _log_total(scores: Floats) -> float:
    """Return the log of the sum of exp(score)."""
    best, total = f32(-1e4), f32(1e-6)
    for score in scores:
        best = max(best, score)
    for score in scores:
        total += exp(score - best)
    return best + log(total)


@routine
def _learn(state: State, batch: Minibatch, i: int, size: int) -> None:
    """Step on all three losses. The shortlist has `size` labels, scored for the event."""
    row, listed, settings = batch.rows[i], state.shortlist, state.settings
    _encode_labels(state, batch, row)
    clear(state.direction)
    _step_decoder(state, batch, row, state.event, size, f32(1))
    if row.truths > row.first:
        add_scaled(state.direction, settings.alignment, state.label_set)
        add_scaled(state.direction, -settings.alignment, state.event)
    _step_encoder(state, batch, row)

    # The candidates are the wrong labels that are hardest to tell apart, so they alone will do.
    for position in range(row.size):
        listed.labels[position] = batch.candidates[i, position]
    _decode(state, state.label_set, listed.labels[: row.size])
    _step_decoder(state, batch, row, state.label_set, row.size, settings.reconstruction)


@routine
def _step_decoder(
    state: State, batch: Minibatch, row: Record, point: Floats, size: int, weight: float
) -> None:
    """Step the codes on the loss of decoding a point, and add its own pull to `direction`."""
    labels, scores, wrong = state.shortlist.labels, state.shortlist.scores, 0
    for j in range(size):
        unlisted = not batch.notes[labels[j]].kinds & (TRUE | REJECTED)
        labels[wrong], scores[wrong] = labels[j], scores[j]
        wrong += unlisted and minibatch.residual(batch, row, labels[j], f32(0.5)) != 0
    for annotation in batch.annotations[row.truths : row.last]:
        if annotation.kind & REJECTED:
            labels[wrong], scores[wrong] = annotation.label, _score(state, point, annotation.label)
            wrong += 1
    total, pressure = _log_total(scores[:wrong]), f32(0)
    ranking, share = state.settings.ranking, f32(1) / f32(max(row.truths - row.first, 1))
    for annotation in minibatch.truths(batch, row):
        score = _score(state, point, annotation.label)
        behind = share * sigmoid(total - score)
        pressure += behind
        chance = (f32(1) - ranking) * sigmoid(score) + ranking * (f32(1) - behind)
        error = minibatch.residual(batch, row, annotation.label, chance)
        _step_code(state, annotation.label, point, error, weight)
    for j in range(wrong):
        chance = (f32(1) - ranking) * sigmoid(scores[j]) + ranking * pressure * exp(
            scores[j] - total
        )
        _step_code(
            state, labels[j], point, minibatch.residual(batch, row, labels[j], chance), weight
        )


@routine
def _step_code(state: State, label: int, point: Floats, error: float, weight: float) -> None:
    if abs(error) > _LEAST_ERROR:
        add_scaled(state.direction, error, state.codes[label])
        step = adagrad.step(state.labels[label], f32(1), weight * error)
        add_scaled(state.codes[label], state.settings.code_rate * step, point)
        state.labels[label].bias += _BIAS_RATE * step


@routine
def _step_encoder(state: State, batch: Minibatch, row: Record) -> None:
    """Pass `direction` back through the network, and step M, E and V."""
    direction, back = state.direction, state.input_direction
    set_scaled(back, f32(1), direction)
    energy = dot(direction, direction)
    for unit, value in enumerate(state.inputs):
        if value > 0:
            back[unit] += dot(state.layer[unit], direction)
            state.layer_squares[unit] += energy * value * value
            rate = state.settings.layer_rate
            step = adagrad.scaled(rate, value, state.layer_squares[unit], f32(1))
            add_scaled(state.layer[unit], step, direction)
    energy = dot(back, back)
    embeddings.step(state.embeddings, minibatch.vector_of(batch, row), back, energy, row.clock)
    projection.step(state.projection, batch, row, back, energy)
