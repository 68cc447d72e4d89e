"""Tiles, tables and line charts as HTML, for the status page and the evaluation report.

Every function escapes the text that it is given.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files

Points = Sequence[tuple[float, float]]

WIDTH, HEIGHT = 520, 200
LEFT, RIGHT, TOP, BOTTOM = 46, 20, 8, 24
COLOURS = 6
"""How many series classes the style sheet has."""


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def tiles(figures: Mapping[str, str]) -> str:
    pairs = (f"<div><dt>{escape(k)}</dt><dd>{escape(v)}</dd></div>" for k, v in figures.items())
    return f'<dl class="tiles">{"".join(pairs)}</dl>'


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<section><h2>{escape(title)}</h2><table>{line('th', header)}{body}</table></section>"


def chart(
    title: str,
    series: Mapping[str, Points],
    x_label: Callable[[float], str] = short,
    shares: bool = False,
) -> str:
    """Draw lines over a y axis that starts at 0, and ends at 100% for `shares`."""
    points = [point for line in series.values() for point in line] or [(0, 0)]
    first, last = min(x for x, _ in points), max(x for x, _ in points)
    top = 1.0 if shares else _round_up(max(y for _, y in points))

    def across(x: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (x - first) / (last - first or 1)

    def down(y: float) -> float:
        return TOP + (HEIGHT - TOP - BOTTOM) * (1 - y / top)

    parts, legend = [], []
    for step in range(5):
        x, y = first + (last - first) * step / 4, top * step / 4
        parts.append(
            f'<path class="grid" d="M{LEFT} {down(y):.1f}H{WIDTH - RIGHT}"/>'
            f'<text x="{LEFT - 6}" y="{down(y) + 4:.1f}" text-anchor="end">'
            f"{f'{y:.0%}' if shares else short(y)}</text>"
            f'<text x="{across(x):.1f}" y="{HEIGHT - 6}" text-anchor="middle">'
            f"{escape(x_label(x))}</text>"
        )
    for index, (name, line) in enumerate(series.items()):
        path = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in line)
        parts.append(f'<polyline class="s{index % COLOURS}" points="{path}"/>')
        legend.append(f'<span class="s{index % COLOURS}">{escape(name)}</span>')
    return (
        f"<section><h2>{escape(title)}{''.join(legend) if len(legend) > 1 else ''}</h2>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></section>"
    )


def _round_up(value: float) -> float:
    """Return a top for an axis that divides into four round steps."""
    power = 10 ** math.floor(math.log10(max(value, 4) / 4))
    return next(4 * step * power for step in (1, 2, 5, 10) if 4 * step * power >= value)
