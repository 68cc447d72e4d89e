"""`streamxml inspect`: what a saved state holds."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamxml.cli.options.types import STATE_FOLDER
from streamxml.cli.tables import share, show, show_advice, show_depths, show_labels
from streamxml.metrics.advice import best_and_worst, label_as_json
from streamxml.metrics.quality import HEADLINE

if TYPE_CHECKING:  # It loads numba, which would slow every --help.
    from streamxml.engine.report import TenantReport

TENANTS_SHOWN = 20
LOSSES = {
    "expired": "items that got no labels within --hold-time",
    "evicted": "waiting items that --hold-disk had no room for",
    "unmatched": "feedback whose item never came",
}


@click.command()
@click.option(
    "--state",
    required=True,
    type=STATE_FOLDER,
    help="The state directory. A learner may be running on it.",
)
@click.option("--snapshot", type=int, help="The snapshot's number.  [default: the newest]")
@click.option("--tenant", help="Give this tenant's quality, threshold and labels alone.")
@click.option(
    "--show-labels",
    "shown",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="How many of the best, worst, most confused and duplicate labels to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    state: Path, snapshot: int | None, tenant: str | None, shown: int, as_json: bool
) -> None:
    """Show a saved state's settings, offsets, held items, memory, quality, labels and snapshots.

    \b
    Examples:
      streamxml inspect --state ./state
      streamxml inspect --state ./state --snapshot 41 --json
    """
    from streamxml.cli.saved import frozen_tasks, saved_partitions
    from streamxml.service.routing import home_of

    partitions = saved_partitions(state)
    if partitions and tenant:
        tasks = list(frozen_tasks([state]))
        state = partitions[(home_of(tenant, tasks) or tasks[0]).id]
    if partitions and not tenant and snapshot is None:
        each = ({"partition": n} | _gather(x, None, None, shown) for n, x in partitions.items())
        facts: dict[str, Any] = {"partitions": list(each)}
    else:
        facts = _gather(state, snapshot, tenant, shown)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    elif "partitions" in facts:
        _print_partitions(facts["partitions"])
    else:
        _print(facts)


def _gather(state: Path, number: int | None, tenant: str | None, shown: int) -> dict[str, Any]:
    from streamxml.state.store import Store

    store = Store(state)
    engine, snapshot = store.load(number=number)
    report, tenants = engine.report(), engine.tenant_reports([tenant] if tenant else engine.tenants)
    commands = [x for x in engine.label_commands() if tenant in (None, x.tenant)]
    best, _ = best_and_worst(engine.label_quality(tenant))

    def named(label: str, owner: str | int | None) -> str:
        return label if tenant or owner is None else f"{owner}: {label}"

    settings = msgspec.to_builtins(engine.settings)
    for model in (settings["model"], *settings["challengers"]):
        model["memory"] = engine.settings.model_budget
    if counts := engine.settings.metrics.label_counts:
        settings["metrics"]["label_counts"] = {
            "events": counts.events,
            "labels": len(counts.labels),
        }
    parts = {f"{m.name}: {part}": size for m in report.models for part, size in m.memory.items()}
    facts = {
        "snapshot": snapshot.number,
        "model": report.published.name,
        "learned": report.learned,
        "labels": report.published.labels,
        "held": report.held,
        "held_by_state": report.held_by_state,
        "held_disk_bytes": report.held_disk_bytes,
        "joins": report.joins,
        "decisions": {
            "threshold": report.threshold,
            "abstaining": report.abstaining,
            "estimated_precision": report.estimated_precision,
            "reviews": report.reviews if engine.settings.reviews else None,
        },
        "depths": msgspec.to_builtins(report.depths),
        "settings": settings,
        "offsets": {name: at.offset for name, at in snapshot.checkpoint.positions.items()},
        "memory": parts | {part: n for part, n in report.memory.items() if part != "models"},
        "quality": {model.name: model.window.figures for model in report.models},
        "best_labels": list(map(label_as_json, best[:shown])),
        **engine.advice(shown, tenant).as_json(),
        "retired": [named(c.label, c.tenant) for c in commands if c.to is None],
        "renamed": {named(c.label, c.tenant): c.to for c in commands if c.to is not None},
        "snapshots": [
            {"number": s.number, "created": _moment(s.created), "bytes": s.size}
            for s in store.snapshots()
        ],
    }
    if snapshot.checkpoint.task is not None:
        facts["partition"] = snapshot.checkpoint.task
    if tenant:
        return facts | _narrowed(tenants[0], report.published.name)
    if engine.tenants.field:
        largest_first = sorted(tenants, key=lambda x: (-x.learned, x.tenant))
        return facts | {"tenants": msgspec.to_builtins(largest_first)}
    return facts


def _narrowed(report: "TenantReport", model: str) -> dict[str, Any]:
    """Return the facts that a tenant has its own of."""
    own = msgspec.structs.asdict(report)
    return {
        **{name: own[name] for name in ("tenant", "learned", "labels", "scored", "total_quality")},
        "quality": {model: report.quality},
        "decisions": {x: own[x] for x in ("threshold", "abstaining", "estimated_precision")},
        "depths": [],
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _print(facts: dict[str, Any]) -> None:
    first = "partition", "snapshot", "model", "tenant", "learned", "labels", "held"
    show("State", [], ((name, facts[name]) for name in first if name in facts))
    show("Settings", [], _flatten(facts["settings"]))
    show("Decisions", [], _flatten(facts["decisions"]))
    show_depths(facts["depths"])
    show("Offsets", [], facts["offsets"].items())
    disk = f"{_size(facts['held_disk_bytes'])} of {_size(facts['settings']['hold_disk'])}"
    show("Held items", [], [*facts["held_by_state"].items(), ("on disk", disk)])
    show(
        "Items and feedback so far",
        [],
        ([outcome, count, LOSSES.get(outcome, "")] for outcome, count in facts["joins"].items()),
    )
    show("Memory", [], ((part, _size(size)) for part, size in facts["memory"].items()))
    models = facts["quality"]
    show(
        "Quality over the rolling window",
        ["", *models],
        (
            [name, *(share(figures.get(name)) for figures in models.values())]
            for name in models[facts["model"]]
        ),
    )
    _print_tenants(facts.get("tenants", []))
    show_labels("Best labels", facts["best_labels"])
    show_advice(facts)
    show("Retired labels", [], ([label] for label in facts["retired"]))
    show("Renamed labels", ["was", "is"], facts["renamed"].items())
    snapshots = ([s["number"], s["created"], _size(s["bytes"])] for s in facts["snapshots"])
    show("Snapshots", ["number", "created", "size"], snapshots)


def _print_partitions(partitions: list[dict[str, Any]]) -> None:
    counts = "partition", "snapshot", "learned", "labels", "held"
    rows = (
        [
            *(x[name] for name in counts),
            len(x.get("tenants", ())),
            *(share(x["quality"][x["model"]].get(name)) for name in HEADLINE),
        ]
        for x in partitions
    )
    show("Partitions: inspect one's folder for more", [*counts, "tenants", *HEADLINE], rows)


def _print_tenants(tenants: list[dict[str, Any]]) -> None:
    rows = (
        [x["tenant"], x["learned"], x["labels"], *(share(x["quality"].get(n)) for n in HEADLINE)]
        for x in tenants[:TENANTS_SHOWN]
    )
    title = f"Tenants: the largest {min(len(tenants), TENANTS_SHOWN)} of {len(tenants):,}"
    show(title, ["tenant", "learned", "labels", *HEADLINE], rows)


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
