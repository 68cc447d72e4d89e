"""What to publish of one model's rankings, given how its earlier ones turned out."""

from typing import NamedTuple

import numpy as np

from streamxml.decisions import calibration
from streamxml.decisions.evidence import ITEMS, Evidence
from streamxml.events.predictions import Rankings
from streamxml.kernels.types import Array, Flags, Longs

REFIT_EVERY = 128
"""Verdicts between two fits. The results therefore do not depend on where a batch ends."""


class Outcomes(NamedTuple):
    """The verdicts among a batch's steps, each with the model's own ranking of its item."""

    steps: Longs
    numbers: Longs
    """Each item's place among all that were scored."""
    corrects: Flags
    scores: Array
    """[verdicts, k], as are the hits."""
    hits: Flags
    weights: Array


class Policy:
    def __init__(self, k: int) -> None:
        self._evidence = Evidence(k)
        self._knots: Array = np.empty((2, 0))
        self._verdicts = 0
        self._newest = 0
        """The highest item number so far."""

    def calibrate(self, rankings: Rankings) -> Rankings:
        """Return the rankings with the scores that would be published now."""
        scores = calibration.calibrate(self._knots, rankings.scores)
        return rankings._replace(scores=scores)

    def step(self, rankings: Rankings, outcomes: Outcomes) -> Rankings:
        """Calibrate each step by the verdicts before it, and take the verdicts as evidence."""
        scores = rankings.scores.astype(np.float64)
        decided = taken = 0
        for due in range(
            REFIT_EVERY - self._verdicts % REFIT_EVERY, len(outcomes.steps) + 1, REFIT_EVERY
        ):
            stop = outcomes.steps[due - 1] + 1
            scores[decided:stop] = calibration.calibrate(self._knots, scores[decided:stop])
            self._take(outcomes, slice(taken, due))
            self._knots = calibration.fit(self._evidence)
            decided, taken = stop, due
        scores[decided:] = calibration.calibrate(self._knots, scores[decided:])
        self._take(outcomes, slice(taken, None))
        return rankings._replace(scores=scores)

    def _take(self, outcomes: Outcomes, part: slice) -> None:
        numbers = outcomes.numbers[part]
        if not len(numbers):
            return
        self._verdicts += len(numbers)
        self._newest = max(self._newest, int(numbers.max()))
        # A correction of an item that has left the ring must not take a newer one's row.
        held = numbers > self._newest - ITEMS
        columns: list[Array] = [column[part][held] for column in outcomes[1:]]
        self._evidence.record(*columns)

    def state(self) -> dict[str, Array]:
        counts = np.array([self._verdicts, self._newest])
        return {"knots": self._knots, "counts": counts, **self._evidence.state()}

    def restore(self, state: dict[str, Array]) -> None:
        self._knots = np.array(state.pop("knots"))
        self._verdicts, self._newest = state.pop("counts").tolist()
        self._evidence.restore(state)
