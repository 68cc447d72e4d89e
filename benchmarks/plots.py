"""The charts in the docs."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from benchmarks.report import DOCS

Series = Mapping[str, Sequence[tuple[float, float]]]


def draw(name: str, panels: Mapping[str, Series], x: str, y: str, from_zero: bool = False) -> None:
    """Write docs/images/NAME.png: one panel for each title, on a logarithmic x axis."""
    figure = Figure(figsize=(max(3.6 * len(panels), 6), 3.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for panel, (title, series) in zip(axes, panels.items(), strict=True):
        for label, points in series.items():
            panel.plot(*zip(*points, strict=True), "o-" if len(points) > 1 else "o", label=label)
        panel.set(title=title, xlabel=x, xscale="log")
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
        if from_zero:
            panel.set_ylim(bottom=0)
    axes[0].set_ylabel(y)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(DOCS / "images" / f"{name}.png", dpi=100)
