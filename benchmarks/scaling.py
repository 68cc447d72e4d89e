"""Carry the measured costs on to a million events a second and a hundred million labels.

This measures nothing. It reads the other benchmarks' tables in the docs, so run it after them.
"""

import math
import re

from benchmarks.report import DOCS, publish
from streamxml.engine.settings import EngineSettings
from streamxml.model.model import Model

EVENTS_A_SECOND = 1_000_000
LABELS = 100_000_000
LOAD = 0.5
"""Of a process's top rate, so that a backlog drains as fast as it built up."""
FULL = 0.8
"""Of a shard's room for labels."""
SHARD_GIB = (4, 16)
MEASURED_SHARDS = 4


def table(name: str) -> list[dict[str, str]]:
    """Return a published table's rows, by the names of its columns."""
    pages = "".join(page.read_text() for page in DOCS.glob("*.md"))
    [text] = re.findall(rf"<!-- table {name} -->\n(.*?)<!-- end -->", pages, re.DOTALL)
    header, _, *rows = (line.strip("| ").split(" | ") for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def number(cell: str) -> float:
    return float(cell.split()[0].replace(",", ""))


def for_events() -> list[tuple[str, ...]]:
    rates = [
        (f"Learners, `{row['Model']}`", row["Client"], row["Events a second"])
        for row in table("daemon-cpu")
    ]
    rates += [
        ("Replicas, `ensemble`", row["Client"], row["One replica, items a second"])
        for row in table("replicas")
    ]
    return [(*row, f"{math.ceil(EVENTS_A_SECOND / LOAD / number(row[-1])):,}") for row in rates]


def model_microseconds(labels: float) -> float:
    """Return an event's cost, if it keeps growing as between the two largest measured models."""
    (fewer, less), (more, most) = (
        (number(row["Known to the model"]), number(row["ensemble, µs"]))
        for row in table("labels")[-2:]
    )
    return most * (labels / more) ** math.log(most / less, more / fewer)


def for_labels(gib: int) -> tuple[str, ...]:
    [settings] = EngineSettings(memory=gib << 30).models().values()
    room = len(Model(settings).labels.arrays.entries)
    shards = math.ceil(LABELS / FULL / room)
    learning = model_microseconds(LABELS / shards)

    [daemon] = (
        row
        for row in table("daemon-cpu")
        if (row["Client"], row["Model"]) == ("confluent", "ensemble")
    )
    around_the_model = number(daemon["Daemon, µs"]) - number(daemon["Model alone, µs"])
    predicting_share = max(
        number(row["Predicting, µs"]) / MEASURED_SHARDS / number(row["Learning, µs"])
        for row in table("label-shards")
        if row["Model"] != "Whole"
    )
    return (
        f"{gib} GiB",
        f"{room / 1e6:.1f} million",
        f"{shards:,}",
        f"{round(1e6 / (learning + around_the_model), -2):,.0f}",
        f"{shards * learning * predicting_share / 1000:.1f}",
        f"{shards * gib:,} GiB",
    )


def main() -> None:
    publish(
        "scaling-events",
        ["Processes", "Client", "Measured, a second each", "Calculated number"],
        for_events(),
    )
    publish(
        "scaling-labels",
        [
            *("Each shard's `--memory`", "Its room for labels", "Shards"),
            *("Events learned a second", "A replica's ms for an item", "The model, at most"),
        ],
        map(for_labels, SHARD_GIB),
    )


if __name__ == "__main__":
    main()
