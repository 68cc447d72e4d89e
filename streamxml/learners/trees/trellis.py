"""A label is a path through a trellis: LTLS (Jasinska and Karampatziakis 2016), made wide as in
W-LTLS (Evron, Moroshko and Crammer 2018).

A path visits one of `width` vertices at each step, and may leave for the sink after any step. Each
edge has a linear function of the event, and a label's logit is the sum along its path, which is
what loss-based decoding comes to under log loss. Labels take short paths first, so L labels use
about width² log L / log width edges.

Paths are numbered like a heap: 0 is the source, and p goes on to vertex v as p * width + v + 1.
"""

import math
from typing import Annotated

import msgspec
import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import clear, dot, sigmoid
from streamxml.kernels.selection import item_of, pack, score_of, select
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Floats, f32, i64, record
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import PREDICT, Minibatch
from streamxml.learners.shared import embeddings

_LABEL = record(path=np.uint32, bias=np.float32, squares=np.float32)
_PATHS = 1 << 20
"""The trellis has enough steps for at least this many paths."""
_FULL = 0.9
"""The share of the open paths that are taken before longer ones are opened."""
_PROBES = 64
_SPARE = 4
"""Paths followed for each label wanted."""
_MAX_LISTED = 512
_BIAS_RATE = f32(0.1)
_FIRST_BIAS = f32(-4)


class Trellis(base.Learner):
    """Signals: the logit."""

    class Settings(base.Settings, frozen=True):
        width: Annotated[int, msgspec.Meta(ge=2, le=64)] = 16
        """Vertices at each step. Wider is more accurate, and takes more time and memory."""
        rate: base.Rate = 2.0
        proposals: base.Count = 16
        """With 0 it only scores the candidates of earlier sources."""

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        width = settings.width
        steps = math.ceil(math.log2(_PATHS) / math.log2(width))
        edges = embeddings.padded(_first_edge(width, steps))
        paths = space.extent("paths", share=0.05)
        self._state = make_state(
            embeddings=embeddings.make_embeddings(space, edges, settings.rate, share=3, patience=1),
            labels=space.array("labels", _LABEL, per=space.labels),
            # By path: its label plus one.
            owners=space.array("paths", np.uint32, per=paths),
            # The paths below this number may be given out.
            opened=paths.used,
            taken=space.array("taken", np.int64, 1),
            evicted=space.evicted,
            random=space.random(),
            # The open row's scores. Each step has its edges to the sink, then [from vertex, to
            # vertex].
            edges=space.scratch(np.float32, edges),
            # [step, vertex]: the best score from there to the sink.
            onward=space.scratch(np.float32, steps, width),
            beam=space.scratch(np.int64, _MAX_LISTED),
            extended=space.scratch(np.int64, _MAX_LISTED * width),
            found=space.scratch(np.int64, per=space.labels),
            route=space.scratch(np.int64, steps + 1),
            taught=space.scratch(np.uint32, per=space.labels),
            direction=space.scratch(np.float32, edges),
            width=width,
            most_paths=min(paths.capacity, sum(width**step for step in range(steps + 1))),
            proposals=settings.proposals,
        )
        space.labels.on_clear(self._forget)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget(self, gone: Flags) -> None:
        paths = self._state.labels["path"][: len(gone)][gone]
        self._state.owners[paths[paths > 0]] = 0
        self._state.taken[0] -= np.count_nonzero(paths)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: score the edges, propose the best paths' labels, write a logit, and learn.

    state.edges and direction: [edges]. state.onward: [steps, width]. state.owners: [paths].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        vector = minibatch.plain_vector_of(batch, row)
        embeddings.embed(state.embeddings, vector, state.edges[: _open_edges(state)])
        if state.proposals:
            _search(state, batch, i)
        for position in range(row.size):
            batch.signals[i, position, column] = _logit(state, batch.candidates[i, position])
        if row.mode != PREDICT:
            for annotation in minibatch.truths(batch, row):
                if not state.labels[annotation.label].path:
                    _assign(state, annotation.label)
            direction = state.direction[: _open_edges(state)]
            _set_direction(state, batch, i, direction)
            energy = dot(direction, direction)
            embeddings.step(state.embeddings, vector, state.direction, energy, row.clock)
        minibatch.close_row(batch, i)


@routine
def _first_edge(width: int, step: int) -> int:
    """Return where a step's edges start. The first step has only the source to come from."""
    return 2 * width + (step - 1) * (width + 1) * width if step else 0


@routine
def _steps(width: int, path: int) -> int:
    steps = 0
    while path > 0:
        path, steps = (path - 1) // width, steps + 1
    return steps


@routine
def _open_edges(state: State) -> int:
    """Return how much of a row the open paths use, in whole vectors."""
    return embeddings.padded(_first_edge(state.width, _steps(state.width, state.opened[0] - 1)))


@routine
def _trace(state: State, path: int) -> int:
    """List a path's edges in `route`, from the sink back. Count them."""
    width, steps = state.width, _steps(state.width, path)
    if steps == 0:
        return 0
    state.route[steps] = _first_edge(width, steps - 1) + (path - 1) % width
    for step in range(steps - 1, -1, -1):
        path, vertex = divmod(path - 1, width)
        origin = (path - 1) % width if step else 0
        state.route[step] = _first_edge(width, step) + (origin + 1) * width + vertex
    return steps + 1


@routine
def _logit(state: State, label: int) -> float:
    logit = state.labels[label].bias + _FIRST_BIAS
    for edge in state.route[: _trace(state, i64(state.labels[label].path))]:
        logit += state.edges[edge]
    return logit


@routine
def _fill_onward(state: State, steps: int) -> None:
    """Fill `onward`: the Viterbi recursion, run back from the sink."""
    width = state.width
    for step in range(steps - 1, -1, -1):
        for vertex in range(width):
            best = state.edges[_first_edge(width, step) + vertex]
            if step + 1 < steps:
                edges = state.edges[_first_edge(width, step + 1) + (vertex + 1) * width :]
                for following in range(width):
                    best = max(best, edges[following] + state.onward[step + 1, following])
            state.onward[step, vertex] = best


@routine
def _search(state: State, batch: Minibatch, i: int) -> None:
    """Propose the best labels, by list Viterbi.

    Each step keeps the beginnings whose best completions score highest, so none of the best paths
    is missed. It keeps more than are wanted, since some paths have no label and labels have biases.
    """
    row, width, steps = batch.rows[i], state.width, _steps(state.width, state.opened[0] - 1)
    wanted = max(state.proposals, batch.depth)
    _fill_onward(state, steps)
    state.beam[0] = pack(f32(0), 0)
    kept, found = 1, 0
    for step in range(steps):
        first, size = _first_edge(width, step), 0
        for entry in state.beam[:kept]:
            start, score = i64(item_of(entry)), score_of(entry)
            origin = (start - 1) % width if step else 0
            score -= state.onward[step - 1, origin] if step else f32(0)
            for vertex in range(min(width, state.opened[0] - start * width - 1)):
                path = start * width + vertex + 1
                so_far = score + state.edges[first + (origin + 1) * width + vertex]
                state.extended[size] = pack(so_far + state.onward[step, vertex], path)
                size += 1
                if state.owners[path]:
                    label = state.owners[path] - 1
                    ended = so_far + state.edges[first + vertex] + state.labels[label].bias
                    found = minibatch.consider(batch, row, state.found, found, label, ended)
        room = min(_SPARE * wanted, len(state.beam))
        kept = select(state.extended, size, room) if step + 1 < steps else 0
        for j in range(kept):
            state.beam[j] = state.extended[j]
    minibatch.propose_best(batch, i, state.found, found, wanted)


@routine
def _assign(state: State, label: int) -> None:
    """Give a label a random free path.

    When the trellis is full, it takes over from the least taught of the labels that it meets.
    """
    opened = state.opened[0]
    if state.taken[0] >= _FULL * (opened - 1):
        opened = state.opened[0] = min(max(opened, 1) * state.width + 1, state.most_paths)
    path, least = 0, f32(np.inf)
    for _ in range(_PROBES):
        other = 1 + random_below(state.random, opened - 1)
        if not state.owners[other]:
            path = other
            break
        merit = state.labels[state.owners[other] - 1].squares
        if merit < least:
            path, least = other, merit
    if state.owners[path]:
        state.labels[state.owners[path] - 1].path = 0
        state.evicted[0] += 1
    else:
        state.taken[0] += 1
    state.owners[path], state.labels[label].path = label + 1, path


@routine
def _set_direction(state: State, batch: Minibatch, i: int, direction: Floats) -> None:
    """Sum the residuals of the candidates and the true labels along their paths."""
    clear(direction)
    for label in state.taught[: minibatch.training_labels(batch, i, state.taught)]:
        known = state.labels[label]
        error = minibatch.residual(batch, batch.rows[i], label, sigmoid(_logit(state, label)))
        for edge in state.route[: _trace(state, i64(known.path))]:
            direction[edge] += error
        known.bias += adagrad.step(known, _BIAS_RATE, error)
