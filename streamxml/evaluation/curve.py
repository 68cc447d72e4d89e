"""Learning curves, for a stream whose length is not known."""

from collections.abc import Callable
from typing import NamedTuple

from streamxml.metrics.quality import Quality

FIRST_STRIDE = 20
MAX_POINTS = 60


class _Point(NamedTuple):
    scored: int
    totals: dict[str, Quality]
    """By model, over all scored events so far."""


class Curves:
    """Notes the `totals` of each model at even steps, and thins them as the stream grows."""

    def __init__(self, totals: Callable[[], dict[str, Quality]]) -> None:
        self._totals = totals
        self._events = 0
        self._stride = FIRST_STRIDE
        self._points: list[_Point] = []

    @property
    def room(self) -> int:
        """The number of events until the next point."""
        return self._stride - self._events % self._stride

    def advance(self, events: int) -> None:
        self._events += events
        if self.room == self._stride:
            self._mark()

    def finish(self) -> None:
        """End with a point, unless it would rest on few events."""
        if self.room < self._stride // 2:
            self._mark()

    def _mark(self) -> None:
        totals = self._totals()
        self._points.append(_Point(next(iter(totals.values())).events, totals))
        if len(self._points) == MAX_POINTS:
            self._points, self._stride = self._points[1::2], 2 * self._stride

    def of(self, model: str, figure: str) -> list[tuple[float, float]]:
        """Return (scored events, the figure since the point before)."""
        curve: list[tuple[float, float]] = []
        before = 0.0, 0.0
        for point in self._points:
            above, below = point.totals[model].ratios[figure]
            if below > before[1]:
                curve.append((point.scored, (above - before[0]) / (below - before[1])))
            before = above, below
        return curve
