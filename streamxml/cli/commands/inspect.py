"""`streamxml inspect`: what a saved state holds."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from streamxml.cli.terminal import printable
from streamxml.metrics.quality import LabelQuality

MIN_EXAMPLES = 10
"""A label is ranked among the best or the worst once it has been true this often."""


@click.command()
@click.option(
    "--state",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The state directory. A learner may be running on it.",
)
@click.option("--snapshot", type=int, help="The snapshot's number.  [default: the newest]")
@click.option(
    "--show-labels",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="How many of the best and of the worst labels to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(state: Path, snapshot: int | None, show_labels: int, as_json: bool) -> None:
    """Show a saved state's settings, offsets, memory, quality, labels and snapshots.

    \b
    Examples:
      streamxml inspect --state ./state
      streamxml inspect --state ./state --snapshot 41 --json
    """
    facts = _gather(state, snapshot, show_labels)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(facts)))
        return
    for title, header, rows in _tables(facts):
        if rows := list(rows):
            _show(title, header, rows)


def _gather(state: Path, number: int | None, shown: int) -> dict[str, Any]:
    from streamxml.state.store import Store

    store = Store(state)
    engine, snapshot = store.load(number=number)
    report, commands = engine.report(), engine.label_commands()
    labels = [label for label in engine.label_quality() if label.true >= MIN_EXAMPLES]
    ranked = [_label_facts(label) for label in sorted(labels, key=_f1, reverse=True)]
    best = ranked[: min(shown, (len(ranked) + 1) // 2)]
    settings = msgspec.to_builtins(engine.settings)
    for model in (settings["model"], *settings["challengers"]):
        model["memory"] = engine.settings.model_budget
    if counts := engine.settings.metrics.label_counts:
        settings["metrics"]["label_counts"] = {
            "events": counts.events,
            "labels": len(counts.labels),
        }
    parts = {f"{m.name}: {part}": size for m in report.models for part, size in m.memory.items()}
    return {
        "snapshot": snapshot.number,
        "model": report.published.name,
        "learned": report.learned,
        "labels": report.published.labels,
        "held": report.held,
        "settings": settings,
        "offsets": {name: at.offset for name, at in snapshot.checkpoint.positions.items()},
        "memory": parts | {part: n for part, n in report.memory.items() if part != "models"},
        "quality": {model.name: model.window.figures for model in report.models},
        "best_labels": best,
        "worst_labels": ranked[len(best) :][::-1][:shown],
        "retired": [c.label for c in commands if c.to is None],
        "renamed": {c.label: c.to for c in commands if c.to is not None},
        "snapshots": [
            {"number": s.number, "created": _moment(s.created), "bytes": s.size}
            for s in store.snapshots()
        ],
    }


def _f1(label: LabelQuality) -> float:
    return 2 * label.hits / (label.true + label.predicted)


def _label_facts(label: LabelQuality) -> dict[str, Any]:
    return {
        "label": label.label,
        "examples": label.true,
        "precision": label.precision,
        "recall": label.recall,
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _tables(facts: dict[str, Any]) -> Iterator[tuple[str, list[str], Iterable[Sequence[Any]]]]:
    yield "State", [], ((n, facts[n]) for n in ("snapshot", "model", "learned", "labels", "held"))
    yield "Settings", [], _flatten(facts["settings"])
    yield "Offsets", [], facts["offsets"].items()
    yield "Memory", [], ((part, _size(size)) for part, size in facts["memory"].items())
    models = facts["quality"]
    yield (
        "Quality over the rolling window",
        ["", *models],
        (
            [name, *(_share(figures.get(name)) for figures in models.values())]
            for name in models[facts["model"]]
        ),
    )
    for end in ("best", "worst"):
        yield (
            f"{end.capitalize()} labels, by F1 in the top five",
            ["label", "examples", "precision", "recall"],
            (
                [x["label"], x["examples"], _share(x["precision"]), _share(x["recall"])]
                for x in facts[f"{end}_labels"]
            ),
        )
    yield "Retired labels", [], ([label] for label in facts["retired"])
    yield "Renamed labels", ["was", "is"], facts["renamed"].items()
    snapshots = ([s["number"], s["created"], _size(s["bytes"])] for s in facts["snapshots"])
    yield "Snapshots", ["number", "created", "size"], snapshots


def _flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key)
    elif value is not None:
        yield name, value


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:,.1f} KiB"


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _show(title: str, header: list[str], rows: list[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=bool(header))
    for name in header or [""] * len(rows[0]):
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console().print(Text(title, "bold"), table, "")
