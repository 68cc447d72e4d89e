"""A linear regression onto the sum of the true labels' codes, decoded over a shortlist."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, clear
from streamxml.kernels.simd import LANES
from streamxml.kernels.types import Flags, Floats, Keys, f32
from streamxml.learners import base
from streamxml.learners.embedding.compressed import codes, decoders
from streamxml.learners.minibatch import (
    KNOWN,
    PREDICT,
    REJECTED,
    TRUE,
    Minibatch,
    close_row,
    open_row,
    residual,
    training_labels,
    truths,
)
from streamxml.learners.shared import embeddings, shortlist
from streamxml.learners.shared.shortlist import ShortlistSize

_INTERCEPT_RATE = f32(0.1)
_INTERCEPT_MEMORY = 10_000
"""Events after which the intercept's steps stop shrinking, so that it follows a drift."""


class _State(NamedTuple):
    embeddings: embeddings.Embeddings
    shortlist: shortlist.Shortlist
    work: decoders.Work
    codes: codes.Codes
    """By label. Drawn at its first example and then kept, so that a new name changes nothing."""
    drawn: Flags
    keys: Keys
    salt: int
    intercept: Floats
    measurement: Floats
    direction: Floats
    rate: float
    proposals: int
    plain: bool


class Compressed(base.Learner):
    """Signals: the logit of the decoded amount, and the amount's gap to the best."""

    class Settings(base.Settings, frozen=True):
        length: Annotated[int, msgspec.Meta(ge=LANES, le=4096, multiple_of=LANES)] = 256
        """Numbers in a code."""
        decoder: decoders.Name = "correlation"
        sparsity: Annotated[int, msgspec.Meta(ge=1, le=64)] = 8
        """How many labels the decoder looks for. Correlation has no use for it."""
        rate: base.Rate = 0.3
        shortlist: ShortlistSize = 1024
        proposals: base.Count = 16
        """With 0 it only scores the candidates of earlier sources, and keeps no shortlist."""
        plain: bool = False
        """Whether to leave out word pairs and prefixes, which saves time and memory."""

    signals = 2

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        length, slopes = settings.length, space.scratch(np.float32, per=space.labels)
        self._step = _stepper(settings.decoder)
        self._state = _State(
            embeddings.make_embeddings(space, length, share=2),
            shortlist.make_shortlist(space, settings.shortlist if settings.proposals else 0),
            decoders.make_work(space.scratch, length, settings.sparsity, slopes),
            space.array("codes", np.uint32, length // LANES, per=space.labels),
            space.array("drawn", np.bool_, per=space.labels),
            space.label_keys,
            codes.salt(space.seed),
            space.array("intercept", np.float32, length),
            space.scratch(np.float32, length),
            space.scratch(np.float32, length),
            f32(settings.rate),
            settings.proposals,
            settings.plain,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        self._step(self._state, batch, column)

    def forget_labels(self, gone: Flags) -> None:
        shortlist.forget_labels(self._state.shortlist, gone)


@functools.cache
def _stepper(name: str) -> Callable[[_State, Minibatch, int], None]:
    """Return the kernel for one decoder, so that the others are never compiled."""
    decoder = decoders.DECODERS[name]

    def step(state: _State, batch: Minibatch, column: int) -> None:
        listed, direction = state.shortlist, state.direction
        for i in range(batch.size):
            row = open_row(batch, i)
            stop = row.plain if state.plain else row.stop
            features, values = batch.features[row.start : stop], batch.values[row.start : stop]
            embeddings.embed(state.embeddings, features, values, state.measurement)
            add_scaled(state.measurement, f32(1), state.intercept)
            labels = listed.labels[: shortlist.gather(listed, batch, i)]
            decoder(
                decoders.Problem(state.codes, labels, state.measurement, listed.scores), state.work
            )
            shortlist.propose_scored(listed, batch, i, len(labels), state.proposals, column)
            _write_signals(batch.signals[i, : row.size], column)
            if row.mode != PREDICT:
                _aim(state, batch, i)
                embeddings.move(
                    state.embeddings, features, values, direction, state.rate, f32(1), row.clock
                )
                pace = _INTERCEPT_RATE / np.sqrt(f32(min(row.clock, _INTERCEPT_MEMORY) + 1))
                add_scaled(state.intercept, pace, direction)
                shortlist.observe(listed, batch, row)
            close_row(batch, i)

    step.__qualname__ = f"step_{name}"
    return kernel(step)


@routine
def _write_signals(signals: Floats, column: int) -> None:
    best = f32(0)
    for position in range(len(signals)):
        best = max(best, signals[position, column])
    for position in range(len(signals)):
        amount = signals[position, column]
        signals[position, column] = decoders.soft_logit(amount)
        signals[position, column + 1] = amount - best


@routine
def _aim(state: _State, batch: Minibatch, i: int) -> None:
    """Set the direction to the true measurement minus the predicted one.

    Where a label's truth is unknown, its predicted amount stands in for it.
    """
    row, taught = batch.rows[i], state.shortlist.labels
    for annotation in truths(batch, row):
        if not state.drawn[annotation.label]:
            codes.draw(state.keys[annotation.label], state.salt, state.codes[annotation.label])
            state.drawn[annotation.label] = True
    complete = f32(not row.partial)
    clear(state.direction)
    add_scaled(state.direction, -complete, state.measurement)
    for label in taught[: training_labels(batch, i, taught)]:
        if batch.notes[label].kinds or batch.softness:
            amount = _amount(state, label)
            error = residual(batch, row, label, amount)
            codes.add_code(state.direction, error + complete * amount, state.codes[label])
    for annotation in batch.annotations[row.truths : row.last]:
        if annotation.kind & KNOWN and not batch.notes[annotation.label].kinds & (TRUE | REJECTED):
            amount = _amount(state, annotation.label)
            codes.add_code(state.direction, complete * amount, state.codes[annotation.label])


@routine
def _amount(state: _State, label: int) -> float:
    return min(max(codes.correlate(state.codes[label], state.measurement), f32(0)), f32(1))
