"""What to publish of one model's rankings, given how its earlier ones turned out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamxml.decisions import calibration, precision
from streamxml.decisions.candidates import Candidates, round_scores
from streamxml.decisions.evidence import Evidence, Outcomes, Sizes
from streamxml.events.predictions import Rankings
from streamxml.kernels.types import Array, Longs

_USUAL_SIZES = Sizes()


class Rule(NamedTuple):
    """What holds between two fits."""

    knots: Array
    """Of the calibration."""
    threshold: float
    """Infinite when nothing may be published."""


class Decisions(NamedTuple):
    published: Rankings
    labels: Rankings
    """The model's labels with their calibrated scores, published or not."""
    thresholds: Array
    """[n, 1]"""

    @classmethod
    def concatenate(cls, parts: Sequence["Decisions"]) -> "Decisions":
        if len(parts) == 1:
            return parts[0]
        published, labels, thresholds = zip(*parts, strict=True)
        return cls(
            Rankings.concatenate(published),
            Rankings.concatenate(labels),
            np.concatenate(thresholds),
        )

    def take(self, rows: Longs) -> "Decisions":
        return Decisions(self.published.take(rows), self.labels.take(rows), self.thresholds[rows])

    def suggestions(self) -> Rankings:
        return self.labels.keep(self.labels.scores < self.thresholds)


class Policy:
    """With a `target` precision the threshold follows the evidence, and is otherwise fixed."""

    def __init__(
        self, width: int, threshold: float, target: float | None, sizes: Sizes = _USUAL_SIZES
    ) -> None:
        self.evidence = Evidence(width, sizes)
        self._refit_every = sizes.refit_every
        self.rule = Rule(calibration.NO_KNOTS, math.inf if target else threshold)
        self._target = target
        self._verdicts = 0

    def follow(
        self, candidates: Candidates, item_steps: Longs, verdict_steps: Longs, outcomes: Outcomes
    ) -> list[tuple[int, Rule]]:
        """Take a batch's items and verdicts in order. Return each rule, and its first step."""
        rules, taken, seen = [(0, self.rule)], 0, 0
        first_due = self._refit_every - self._verdicts % self._refit_every
        last_due = len(verdict_steps) if self._can_change(outcomes) else 0
        for due in range(first_due, last_due + 1, self._refit_every):
            stop = int(verdict_steps[due - 1]) + 1
            items = int(np.searchsorted(item_steps, stop))
            self.evidence.see(candidates, item_steps[seen:items])
            self.evidence.record(outcomes.take(slice(taken, due)))
            self._refit()
            rules.append((stop, self.rule))
            taken, seen = due, items
        self.evidence.see(candidates, item_steps[seen:])
        self.evidence.record(outcomes.take(slice(taken, None)))
        self._verdicts += len(verdict_steps)
        return rules

    def _can_change(self, outcomes: Outcomes) -> bool:
        """Return whether a fit could give another rule. Most streams give it no cause."""
        evidence = self.evidence
        uneven = evidence.is_audited or evidence.revised.any() or self.rule.knots.size
        return bool(
            self._target or uneven or outcomes.corrects.any() or (outcomes.weights > 1).any()
        )

    def _refit(self) -> None:
        knots, threshold = calibration.fit(self.evidence), self.rule.threshold
        if self._target:
            curve = precision.estimate(self.evidence, knots)
            threshold = precision.lowest_threshold(curve, self._target)
        self.rule = Rule(knots, threshold)

    def estimated_precision(self) -> float | None:
        """Return the share of what is now being published that is right, if that can be told."""
        curve = precision.estimate(self.evidence, self.rule.knots, np.array([self.rule.threshold]))
        return None if curve is None or np.isnan(curve.precision[0]) else float(curve.precision[0])

    def why_abstaining(self) -> str | None:
        if self.rule.threshold < math.inf:
            return None
        items = np.count_nonzero(self.evidence.weights)
        if items < precision.MIN_ITEMS or self._verdicts < self._refit_every:
            return f"only {items} labelled items count as evidence, too few to choose a threshold"
        return f"no threshold is sure to be {self._target:.1%} right, on {items:,} labelled items"

    def state(self) -> dict[str, Array]:
        numbers = np.array([self._verdicts, self.rule.threshold, self._target or 0])
        return {"knots": self.rule.knots, "numbers": numbers, **self.evidence.state()}

    def restore(self, state: dict[str, Array]) -> None:
        verdicts, threshold, target = state["numbers"].tolist()
        self._verdicts = int(verdicts)
        self.evidence.restore(state)
        self.rule = Rule(
            np.array(state["knots"]), threshold if self._target else self.rule.threshold
        )
        if self._target and self._target != target:
            self._refit()


def decide(
    labels: Rankings, candidates: Candidates, rules: list[tuple[int, Rule]], k: int
) -> Decisions:
    """Apply each rule from its first step on."""
    own, scores = labels.scores.astype(np.float64), candidates.rankings.scores.astype(np.float64)
    floors = candidates.floors.copy()
    thresholds, stop = np.empty((len(scores), 1)), len(scores)
    for first, rule in reversed(rules):
        thresholds[first:stop] = rule.threshold
        for column in (own, scores, floors) if rule.knots.size else ():
            column[first:stop] = calibration.calibrate(rule.knots, column[first:stop])
        stop = first
    round_scores(own)
    published = candidates.choose(scores, floors, thresholds, k)
    return Decisions(published, Rankings(labels.counts, own, *labels[2:]), thresholds)
