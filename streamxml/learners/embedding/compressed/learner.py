"""A linear regression onto the sum of the true labels' codes, decoded over a shortlist."""

import functools
from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import add_scaled, set_scaled
from streamxml.kernels.simd import LANES
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import f32
from streamxml.learners import base, minibatch
from streamxml.learners.dense import projection
from streamxml.learners.embedding.compressed import codes, decoders
from streamxml.learners.embedding.compressed.decoders import Problem, soft_logit
from streamxml.learners.minibatch import KNOWN, PREDICT, REJECTED, TRUE, UNSTATED, Minibatch
from streamxml.learners.shared import embeddings, shortlist
from streamxml.learners.shared.shortlist import ShortlistSize

_INTERCEPT_RATE = f32(0.1)
_INTERCEPT_MEMORY = 10_000
"""Events after which the intercept's steps stop shrinking, so that it follows a drift."""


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
        self._state = make_state(
            embeddings=embeddings.make_embeddings(space, length, settings.rate, share=2),
            projection=projection.make_projection(space, length, settings.rate),
            shortlist=shortlist.make_shortlist(space, settings.shortlist, settings.proposals),
            work=decoders.make_work(space.scratch, length, settings.sparsity, slopes),
            codebook=codes.make_codebook(space, length),
            has_code=space.array("drawn", np.bool_, per=space.labels),
            intercept=space.array("intercept", np.float32, length),
            measurement=space.scratch(np.float32, length),
            direction=space.scratch(np.float32, length),
            plain=settings.plain,
        )

    def step(self, batch: Minibatch, column: int) -> None:
        self._step(self._state, batch, column)


@functools.cache
def _stepper(name: str) -> Callable[[State, Minibatch, int], None]:
    """Return the kernel for one decoder, so that the others are never compiled."""
    decoder = decoders.DECODERS[name]

    def run(state: State, batch: Minibatch, column: int) -> None:
        """For each row: regress its measurement, decode that, write two signals, and learn.

        state.measurement, intercept and direction: [length]. The codes: [labels, length / 32].
        """
        listed, direction = state.shortlist, state.direction
        for i in range(batch.size):
            row = minibatch.open_row(batch, i)
            vector = minibatch.vector_of(batch, row)
            if state.plain:
                vector = minibatch.plain_vector_of(batch, row)
            embeddings.embed(state.embeddings, vector, state.measurement)
            projection.add(state.projection, batch, row, state.measurement)
            add_scaled(state.measurement, f32(1), state.intercept)
            labels = listed.labels[: shortlist.gather(listed, batch, i)]
            problem = Problem(state.codebook.codes, labels, state.measurement, listed.scores)
            decoder(problem, state.work)
            shortlist.propose_scored(listed, batch, i, len(labels), column)
            minibatch.write_gaps(batch, i, column, f32(0))
            for position in range(row.size):
                batch.signals[i, position, column] = soft_logit(batch.signals[i, position, column])
            if row.mode != PREDICT:
                _set_direction(state, batch, i)
                embeddings.step(state.embeddings, vector, direction, f32(1), row.clock)
                projection.step(state.projection, batch, row, direction, f32(1))
                pace = _INTERCEPT_RATE / np.sqrt(f32(min(row.clock, _INTERCEPT_MEMORY) + 1))
                add_scaled(state.intercept, pace, direction)
                shortlist.observe(listed, batch, row)
            minibatch.close_row(batch, i)

    run.__qualname__ = f"step_{name}"
    return kernel(run)


@routine
def _set_direction(state: State, batch: Minibatch, i: int) -> None:
    """Set the direction to the true measurement minus the predicted one.

    Where a label's truth is unknown, its predicted amount stands in for it.
    """
    row, taught, by_label = batch.rows[i], state.shortlist.labels, state.codebook.codes
    for annotation in minibatch.truths(batch, row):
        if not state.has_code[annotation.label]:
            codes.assign(state.codebook, annotation.label)
            state.has_code[annotation.label] = True
    complete = f32(not row.partial)
    set_scaled(state.direction, -complete, state.measurement)
    for label in taught[: minibatch.training_labels(batch, i, taught)]:
        if batch.notes[label].kinds or batch.softness:
            amount = _amount(state, label)
            error = minibatch.residual(batch, row, label, amount)
            codes.add_code(state.direction, error + complete * amount, by_label[label])
    for annotation in batch.annotations[row.truths : row.last]:
        note = batch.notes[annotation.label]
        if annotation.kind & (KNOWN | UNSTATED) and not (
            note.place or note.kinds & (TRUE | REJECTED)
        ):
            amount = _amount(state, annotation.label)
            codes.add_code(state.direction, complete * amount, by_label[annotation.label])


@routine
def _amount(state: State, label: int) -> float:
    """Return the label's predicted amount in the measurement, clipped to a probability."""
    return min(max(codes.correlate(state.codebook.codes[label], state.measurement), f32(0)), f32(1))
