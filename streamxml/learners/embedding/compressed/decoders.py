"""Sparse recovery: which few codes, in what positive amounts, sum to a measurement.

Every decoder gives each label its recovered amount plus its code's correlation with what is left
unexplained. That is about 1 for a label that is present and 0 for one that is not, and it also
orders the labels that were not chosen.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamxml.errors import SettingsError
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import clear, dot, log, set_scaled
from streamxml.kernels.simd import LANES
from streamxml.kernels.types import Array, Floats, Ids, Longs, f32
from streamxml.learners.embedding.compressed.codes import Codes, add_code, correlate, overlap

Name = Literal["correlation", "omp", "cosamp", "foba", "lasso"]

_NONE = -1
_NEGLIGIBLE = 1e-4
_RIDGE = 1e-6
"""Keeps least squares solvable when the chosen codes are not independent."""
_NOISE = f32(0.05)
"""About how far a decoded amount strays from the label's probability."""
_ROOM = 3
"""The largest support, in multiples of the sparsity."""
_ROUNDS = 4
"""The most steps that a decoder takes, likewise."""


class Problem(NamedTuple):
    codes: Codes
    labels: Ids
    """The rows of `codes` to choose from."""
    measurement: Floats
    scores: Floats
    """The result, one for each of `labels`."""


class Work(NamedTuple):
    sparsity: int
    support: Longs
    """The chosen labels, as positions in the problem's."""
    amounts: Array
    solution: Array
    factor: Array
    """The Cholesky factor of the support's Gram matrix."""
    residual: Floats
    slopes: Floats


Decoder = Callable[[Problem, Work], None]


def make_work(zeros: Callable[..., Array], length: int, sparsity: int, slopes: Floats) -> Work:
    """Return working space from `zeros(dtype, *shape)`. `slopes` has room for every label."""
    room = _ROOM * sparsity
    return Work(
        sparsity,
        zeros(np.int64, room),
        zeros(np.float64, room),
        zeros(np.float64, room),
        zeros(np.float64, room, room),
        zeros(np.float32, length),
        slopes,
    )


@routine
def correlation(problem: Problem, work: Work) -> None:
    """Score each code by its correlation with the measurement, as if no two codes overlapped."""
    _scan(problem, problem.measurement, problem.scores)


@routine
def omp(problem: Problem, work: Work) -> None:
    """Orthogonal matching pursuit: add the code that best matches the residual, and refit."""
    size = 0
    while True:
        _fit(problem, work, size)
        _scan(problem, work.residual, problem.scores)
        if size == work.sparsity or not _choose(problem, work, size):
            break
        size += 1
    _add_amounts(problem, work, size)


@routine
def cosamp(problem: Problem, work: Work) -> None:
    """CoSaMP (Needell and Tropp 2009): add 2k codes, refit, and keep the k largest."""
    size, previous = 0, np.inf
    for remaining in range(_ROUNDS * work.sparsity, -1, -1):
        error = _fit(problem, work, size)
        _scan(problem, work.residual, problem.scores)
        if remaining == 0 or abs(previous - error) < _NEGLIGIBLE:
            break
        previous = error
        for _ in range(2 * work.sparsity):
            size += _choose(problem, work, size)
        _fit(problem, work, size)
        while size > work.sparsity:
            size = _drop(work, size, _smallest(work, size))
    _add_amounts(problem, work, size)


@routine
def foba(problem: Problem, work: Work) -> None:
    """Forward-backward greedy selection (Zhang 2008).

    After each step forward, drop any code whose loss would undo less than half of that step's gain.
    """
    size, previous, gain, forward = 0, 0.0, 0.0, False
    steps = _ROUNDS * work.sparsity
    while True:
        error = _fit(problem, work, size)
        if forward:
            gain, forward = previous - error, False
        weakest = _smallest(work, size)
        if size and max(work.amounts[weakest], 0.0) ** 2 < gain / 2:
            size = _drop(work, size, weakest)
            continue
        _scan(problem, work.residual, problem.scores)
        if steps == 0 or size == 2 * work.sparsity or not _choose(problem, work, size):
            break
        size, steps, previous, forward = size + 1, steps - 1, error, True
    _add_amounts(problem, work, size)


@routine
def lasso(problem: Problem, work: Work) -> None:
    """Follow the positive Lasso's path by least angles (Efron et al. 2004), until 3k codes are in.

    Along the path every chosen code's correlation with the residual equals the penalty.
    """
    scores, slopes = problem.scores, work.slopes
    _scan(problem, problem.measurement, scores)
    if not _choose(problem, work, 0):
        return
    size, penalty = 1, float(scores[work.support[0]])
    work.amounts[0] = 0
    for _ in range(_ROUNDS * _ROOM * work.sparsity):
        for s in range(size):
            work.solution[s] = 1
        _solve(problem, work, size)
        clear(work.residual)
        _add_solution(problem, work, size, 1.0)
        _scan(problem, work.residual, slopes)

        # Go until another code catches up, or a chosen one's amount reaches 0.
        step, joins, leaves = penalty, _NONE, _NONE
        for j in range(len(problem.labels)):
            closing = 1 - slopes[j]
            if closing > _NEGLIGIBLE and penalty - scores[j] < step * closing:
                step, joins = max(penalty - scores[j], 0.0) / closing, j
        for s in range(size):
            if work.amounts[s] + step * work.solution[s] < 0:
                step, leaves = -work.amounts[s] / work.solution[s], s
        for s in range(size):
            work.amounts[s] += step * work.solution[s]
        for j in range(len(problem.labels)):
            scores[j] -= f32(step) * slopes[j]
        penalty -= step

        if leaves != _NONE:
            size = _drop(work, size, leaves)
        elif penalty < _NEGLIGIBLE or size == len(work.support):
            break
        else:
            work.support[size], work.amounts[size] = joins, 0
            size += 1
    _add_amounts(problem, work, size)


DECODERS: dict[str, Decoder] = {d.__name__: d for d in (correlation, omp, cosamp, foba, lasso)}


def decode(measurement: ArrayLike, codes: Codes, decoder: str = "omp", sparsity: int = 8) -> Floats:
    """Return each code's score, for a measurement that sums about `sparsity` of them.

    >>> from streamxml.learners.embedding.compressed.codes import expand, label_codes
    >>> codes = label_codes([str(n) for n in range(1000)], length=128)
    >>> scores = decode(expand(codes[[7, 42, 900]]).sum(axis=0), codes)
    >>> np.flatnonzero(scores > 0.5).tolist()
    [7, 42, 900]
    """
    if decoder not in DECODERS:
        raise SettingsError(f"decoder is {decoder!r}: choose one of {', '.join(DECODERS)}")
    if sparsity < 1:
        raise SettingsError(f"sparsity is {sparsity}: it must be at least 1")
    vector, (count, words) = np.array(measurement, np.float32), codes.shape
    if vector.shape != (words * LANES,):
        raise ValueError(f"the codes have length {words * LANES}, the measurement {vector.shape}")

    def zeros(dtype: type, *shape: int) -> Array:
        return np.zeros(shape, dtype)

    labels, scores = np.arange(count, dtype=np.uint32), zeros(np.float32, count)
    problem = Problem(np.ascontiguousarray(codes, np.uint32), labels, vector, scores)
    _compiled(decoder)(problem, make_work(zeros, len(vector), sparsity, np.zeros_like(scores)))
    return scores


@functools.cache
def _compiled(name: str) -> Decoder:
    decoder = DECODERS[name]

    def run(problem: Problem, work: Work) -> None:
        """Write the decoder's score for each of `problem.labels` to `problem.scores`.

        codes: [all labels, length / 32]. measurement: [length]. labels and scores: [n].
        """
        decoder(problem, work)

    run.__qualname__ = name
    return kernel(run)


@routine
def soft_logit(amount: float) -> float:
    """Return the logit of an estimate of a probability, which may fall outside 0 to 1."""
    rest = f32(1) - amount
    return log(
        (amount + np.sqrt(amount * amount + _NOISE * _NOISE) + f32(1e-6))
        / (rest + np.sqrt(rest * rest + _NOISE * _NOISE) + f32(1e-6))
    )


@routine
def _scan(problem: Problem, vector: Floats, out: Floats) -> None:
    for j in range(len(problem.labels)):
        out[j] = correlate(problem.codes[problem.labels[j]], vector)


@routine
def _choose(problem: Problem, work: Work, size: int) -> bool:
    """Put the best-scoring label not yet in the support at its end, if that score is positive."""
    best, most = _NONE, f32(_NEGLIGIBLE)
    for j in range(len(problem.labels)):
        if problem.scores[j] > most:
            chosen = False
            for s in range(size):
                chosen |= work.support[s] == j
            if not chosen:
                best, most = j, problem.scores[j]
    work.support[size] = best
    return best != _NONE


@routine
def _smallest(work: Work, size: int) -> int:
    smallest = 0
    for s in range(size):
        smallest = s if work.amounts[s] < work.amounts[smallest] else smallest
    return smallest


@routine
def _drop(work: Work, size: int, s: int) -> int:
    work.support[s], work.amounts[s] = work.support[size - 1], work.amounts[size - 1]
    return size - 1


@routine
def _fit(problem: Problem, work: Work, size: int) -> float:
    """Set the amounts and the residual by least squares. Return the residual's squared length."""
    for s in range(size):
        code = problem.codes[problem.labels[work.support[s]]]
        work.solution[s] = correlate(code, problem.measurement)
    _solve(problem, work, size)
    for s in range(size):
        work.amounts[s] = work.solution[s]
    set_scaled(work.residual, f32(1), problem.measurement)
    _add_solution(problem, work, size, -1.0)
    return float(dot(work.residual, work.residual))


@routine
def _solve(problem: Problem, work: Work, size: int) -> None:
    """Multiply `work.solution` by the inverse of the support's Gram matrix."""
    factor, x = work.factor, work.solution
    for s in range(size):
        code = problem.codes[problem.labels[work.support[s]]]
        for t in range(s + 1):
            rest = overlap(code, problem.codes[problem.labels[work.support[t]]])
            for u in range(t):
                rest -= factor[s, u] * factor[t, u]
            factor[s, t] = rest / factor[t, t] if t < s else np.sqrt(max(rest, 0.0) + _RIDGE)
        for t in range(s):
            x[s] -= factor[s, t] * x[t]
        x[s] /= factor[s, s]
    for s in range(size - 1, -1, -1):
        for t in range(s + 1, size):
            x[s] -= factor[t, s] * x[t]
        x[s] /= factor[s, s]


@routine
def _add_solution(problem: Problem, work: Work, size: int, sign: float) -> None:
    for s in range(size):
        code = problem.codes[problem.labels[work.support[s]]]
        add_code(work.residual, sign * work.solution[s], code)


@routine
def _add_amounts(problem: Problem, work: Work, size: int) -> None:
    for s in range(size):
        problem.scores[work.support[s]] += work.amounts[s]
