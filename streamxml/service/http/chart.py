"""The geometry of a line chart. A template draws it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Points = Sequence[tuple[float, float]]

TICKS = (0, 25, 50, 75, 100)
"""Like every position here, percentages of an axis."""


def short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


class Axis(NamedTuple):
    start: float
    end: float
    label: Callable[[float], str] = short

    def position(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.end - self.start), 1)

    def ticks(self) -> dict[int, str]:
        return {at: self.label(self.start + (self.end - self.start) * at / 100) for at in TICKS}


SHARES = Axis(0, 1, "{:.0%}".format)
SCORES = Axis(0, 1, "{:g}".format)


def counts_to(largest: float) -> Axis:
    """Return an axis from 0 whose ticks are round whole numbers."""
    power = 10 ** math.floor(math.log10(max(largest, 4) / 4))
    steps = (tenths * power / 10 for tenths in (10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100))
    return Axis(0, next(4 * step for step in steps if step.is_integer() and 4 * step >= largest))


class Chart:
    """An axis that is not given counts from 0. `blank` is shown while no line has two points."""

    def __init__(
        self,
        title: str,
        caption: str,
        series: Mapping[str, Points],
        x: Axis | None = None,
        y: Axis | None = None,
        blank: str = "Nothing to draw yet.",
    ) -> None:
        points = [point for line in series.values() for point in line] or [(0, 0)]
        self.title, self.caption = title, caption
        self.x = x or counts_to(max(across for across, _ in points))
        self.y = y or counts_to(max(up for _, up in points))
        self.lines = {name: self._positions(line) for name, line in series.items()}
        self.blank = None if any(len(line) > 1 for line in series.values()) else blank

    def _positions(self, line: Points) -> str:
        return " ".join(f"{self.x.position(x)},{self.y.position(y)}" for x, y in line)
