"""The templates of the status page and the evaluation report, and what they draw."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jinja2 import Environment

Points = Sequence[tuple[float, float]]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
"""C0 and C1 controls but for tabs and line feeds, and those that reorder the text around them."""


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class Chart:
    """Lines over a y axis that starts at 0, and ends at 100% for `shares`.

    Positions are percentages of the plot, from its left and its bottom.
    """

    def __init__(
        self,
        title: str,
        series: Mapping[str, Points],
        x_label: Callable[[float], str] = short,
        shares: bool = False,
    ) -> None:
        xs, ys = zip(
            *[point for line in series.values() for point in line] or [(0, 0)], strict=True
        )
        left, width = min(xs), max(xs) - min(xs) or 1
        top = 1.0 if shares else _round_up(max(ys))
        y_label = "{:.0%}".format if shares else short
        self.title = title
        self.x_ticks = {at: x_label(left + width * at / 100) for at in range(0, 101, 25)}
        self.y_ticks = {at: y_label(top * at / 100) for at in range(0, 101, 25)}
        self.lines = {
            name: " ".join(f"{100 * (x - left) / width:.1f},{100 * y / top:.1f}" for x, y in line)
            for name, line in series.items()
        }


def _round_up(value: float) -> float:
    """Return a top for an axis that divides into four round steps."""
    power = 10 ** math.floor(math.log10(max(value, 4) / 4))
    return next(4 * step * power for step in (1, 2, 5, 10) if 4 * step * power >= value)


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def render(template: str, **values: object) -> str:
    """Fill a template. Every value is escaped, and its control characters are spelled out."""
    return _environment().get_template(template).render(values)


def _spell_out_controls(value: object) -> object:
    if type(value) is not str:  # A subclass is markup that a template has made.
        return value
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", value)


@cache
def _environment() -> "Environment":
    import jinja2  # Most runs draw no page, and need not wait for it.

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_spell_out_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
