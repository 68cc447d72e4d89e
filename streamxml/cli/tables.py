"""Tables of figures on the terminal, for `evaluate` and `inspect`."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamxml.cli.terminal import printable


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table, unless it has no rows. Whatever a cell holds is shown as text."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not (cells := [[printable(str(cell)) for cell in row] for row in rows]):
        return
    table = Table(box=None, show_header=bool(header))
    for at, column in enumerate(zip(*cells, strict=True)):
        is_figure = at > 0 and bool(header) and not any(map(str.isalpha, "".join(column)))
        name = Text(printable(header[at]) if header else "")
        table.add_column(name, justify="right" if is_figure else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(Text(printable(title), "bold"), table, "")


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def show_labels(title: str, labels: list[dict[str, Any]]) -> None:
    rows = (
        [x["label"], f"{x['examples']:,}", share(x["precision"]), share(x["recall"])]
        for x in labels
    )
    show(f"{title}, by F1 in the top five", ["label", "examples", "precision", "recall"], rows)


def show_depths(depths: list[dict[str, Any]]) -> None:
    show(
        "By depth, on the latest labelled items",
        ["depth", "coverage", "precision"],
        ([x["depth"], share(x["coverage"]), share(x["precision"])] for x in depths),
    )


def show_advice(facts: dict[str, Any]) -> None:
    """Print what to fix next, from the keys that `Advice.as_json` gives."""
    show_labels("Worst labels", facts["worst_labels"])
    show(
        "Most confused labels",
        ["true", "predicted first", "times"],
        ([x["true"], x["predicted"], f"{x['times']:,}"] for x in facts["confused_labels"]),
    )
    show(
        "Likely duplicates, for `streamxml labels merge`",
        ["label", "into", "similarity"],
        ([x["label"], x["other"], share(x["similarity"])] for x in facts["likely_duplicates"]),
    )
