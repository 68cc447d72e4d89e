"""What a model made of the latest items, and for the labelled ones how that turned out."""

from typing import NamedTuple

import numpy as np

from streamxml.decisions.candidates import Candidates
from streamxml.kernels.jit import kernel
from streamxml.kernels.types import Array, Flags, Floats, Longs, Records
from streamxml.metrics.batch import RIGHT, UNKNOWN


class Sizes(NamedTuple):
    """How many items the two rings hold."""

    labelled: int = 4096
    recent: int = 1024
    refit_every: int = 128
    """Verdicts between two fits. The results therefore do not depend on where a batch ends."""


class Outcomes(NamedTuple):
    """Verdicts, each with the candidates of its item."""

    numbers: Longs
    """Each item's place among all that were scored."""
    corrects: Flags
    candidates: Records
    """[verdicts, width], as are the grades."""
    grades: Array
    weights: Array
    """The inverse of the chance that the item would get a label, or 0 if that is not known."""

    def take(self, rows: slice | Flags) -> "Outcomes":
        return Outcomes._make(column[rows] for column in self)


class Evidence:
    """Two rings. The nth item that was scored has the row n % its length of the first."""

    def __init__(self, width: int, sizes: Sizes) -> None:
        shape = sizes.labelled, width
        self.scores = np.zeros(shape, np.float32)
        """The model's own, and 0 where there was no candidate or its truth is unknown."""
        self.floors = np.zeros(shape, np.float32)
        self.depths = np.zeros(shape, np.uint8)
        self.hits = np.zeros(shape, np.bool_)
        self.weights = np.zeros(sizes.labelled, np.float32)
        self.revised = np.zeros(sizes.labelled, np.bool_)
        """Whether a correction changed which of the item's candidates were right."""

        self.recent_scores = np.zeros((sizes.recent, width), np.float32)
        """Of the latest items, labelled or not."""
        self.recent_floors = np.zeros((sizes.recent, width), np.float32)
        self.counts = np.zeros(2, np.int64)
        """The highest number of a scored item, and the number of recent items so far."""

    @property
    def is_audited(self) -> bool:
        """Whether some items were drawn at random, and stand for others too."""
        return bool(self.weights.max() > 1)

    def record(self, outcomes: Outcomes) -> None:
        ring = self.scores, self.floors, self.depths, self.hits, self.weights, self.revised
        _record(outcomes, self.counts, *ring)

    def see(self, candidates: Candidates, steps: Longs) -> None:
        """Note the candidates of these steps, which are new items."""
        scores, floors = candidates.rankings.scores, candidates.floors
        _see(scores, floors, steps, self.counts, self.recent_scores, self.recent_floors)

    def state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in vars(self).items()}

    def restore(self, state: dict[str, Array]) -> None:
        """Rows that were saved under another `top_k` are cut or padded."""
        for name, array in vars(self).items():
            width = min(array.shape[-1], state[name].shape[-1])
            array[..., :width] = state[name][..., :width]


@kernel
def _record(
    outcomes: Outcomes,
    counts: Longs,
    scores: Floats,
    floors: Floats,
    depths: Array,
    hits: Flags,
    weights: Floats,
    revised: Flags,
) -> None:
    """Write each verdict to its item's row of the arrays that `Evidence` describes."""
    for at in range(len(outcomes.numbers)):
        number, corrects = outcomes.numbers[at], outcomes.corrects[at]
        counts[0] = max(counts[0], number)
        if number <= counts[0] - len(weights):
            continue  # An item that has left the ring must not take a newer one's row.
        row = number % len(weights)
        changed = revised[row]
        for j in range(scores.shape[1]):
            candidate, grade = outcomes.candidates[at, j], outcomes.grades[at, j]
            changed |= hits[row, j] != (grade == RIGHT)
            hits[row, j], scores[row, j] = grade == RIGHT, candidate.score * (grade != UNKNOWN)
            floors[row, j], depths[row, j] = candidate.floor, candidate.depth
        revised[row], weights[row] = corrects and changed, outcomes.weights[at]


@kernel
def _see(
    scores: Array,
    floors: Array,
    steps: Longs,
    counts: Longs,
    recent_scores: Floats,
    recent_floors: Floats,
) -> None:
    """Copy these steps' rows of `scores` and `floors`, of shape [steps, width], to the rings."""
    for step in steps:
        row = counts[1] % len(recent_scores)
        for j in range(scores.shape[1]):
            recent_scores[row, j], recent_floors[row, j] = scores[step, j], floors[step, j]
        counts[1] += 1
