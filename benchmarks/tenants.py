"""Many tenants in one daemon: their accuracy, their cost, and what a flood from one does.

python -m benchmarks.tenants [models] [cost] [flood]
"""

import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median

import msgspec
from msgspec.structs import replace

from benchmarks import datasets, ours
from benchmarks.ours import BATCH, MIB
from benchmarks.report import publish
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.learners.registry import MODELS
from streamxml.model.settings import ModelSettings

MANY, EVENTS_EACH = 10_000, 100
ROUNDS = 3
FLOOD = 500_000
FLOOD_MEMORY = 256 * MIB


def help_desks(tenants: Sequence[int]) -> list[Event]:
    """Return an event of clinc150 for each of these tenants, in order.

    A tenant has 3 to 30 of the topics, and all give theirs the same names: q0, q1 and so on.
    """
    rng, texts = random.Random(0), defaultdict(list)
    for event in datasets.load("clinc150").train:
        texts[event.labels[0]].append(event.text)
    topics = [rng.sample(sorted(texts), rng.randint(3, 30)) for _ in range(max(tenants) + 1)]
    events = []
    for tenant in tenants:
        queue = rng.randrange(len(topics[tenant]))
        text = rng.choice(texts[topics[tenant][queue]])
        events.append(Event(len(events), text, labels=[f"q{queue}"], tenant=f"t{tenant}"))
    return events


def uneven(count: int) -> list[Event]:
    """Return events of 200 tenants, whose sizes follow Zipf's law."""
    return help_desks(
        random.Random(1).choices(range(200), [1 / (n + 2) for n in range(200)], k=count)
    )


def hits(engine: Engine, events: Iterable[Event]) -> Iterator[bool]:
    """Yield for each event whether its best label was right, before it was learned."""
    events = iter(events)
    while batch := list(islice(events, BATCH)):
        predictions = engine.process(EventBatch.of(batch)).labels()
        for event, labels in zip(batch, predictions, strict=True):
            yield bool(labels) and labels[0].label in (event.labels or ())


def _engine(model: str, tenant_field: str | None = "org", memory: int = 1024 * MIB) -> Engine:
    return Engine(
        EngineSettings(model=ModelSettings(model), tenant_field=tenant_field, memory=memory)
    )


def _percent(flags: Iterable[bool]) -> float:
    flags = list(flags)
    return 100 * sum(flags) / len(flags)


def _ways(model: str) -> list[str]:
    events, by_tenant = uneven(20_000), defaultdict(list)
    for event in events:
        by_tenant[event.tenant].append(replace(event, tenant=None))
    apart = (x for own in by_tenant.values() for x in hits(_engine(model, None), own))
    mixed = hits(_engine(model, None), (replace(event, tenant=None) for event in events))
    return [
        f"`{model}`",
        *(f"{_percent(x):.1f}" for x in (hits(_engine(model), events), apart, mixed)),
    ]


def models() -> None:
    rows = ours.on_two_cores(_ways, ([model] for model in MODELS))
    publish("tenants-models", ["Model", "As tenants", "A model for each", "Mixed"], rows)


def cost() -> None:
    tenants = [n % MANY for n in range(MANY * EVENTS_EACH)]
    random.Random(0).shuffle(tenants)
    many = help_desks(tenants)
    streams = {"One": [replace(event, tenant="t0") for event in many], f"{MANY:,}": many}
    options = "--tenant-field", "tenant", "--memory", "1GiB"
    seconds, peaks = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            name: ours.write_lines(Path(folder, name), list(map(msgspec.json.encode, events)))
            for name, events in (streams | {"start": many[:2]}).items()
        }
        start_up = min(ours.run_command(paths["start"], *options).seconds for _ in range(2))
        for _ in range(ROUNDS):
            for name in streams:
                usage = ours.run_command(paths[name], *options)
                seconds[name].append(usage.seconds - start_up)
                peaks[name] = usage.peak_bytes
    rows = [
        [
            name,
            f"{1e6 * median(rounds) / len(many):.0f}",
            f"{median(x / base for x, base in zip(rounds, seconds['One'], strict=True)):.2f}",
            f"{peaks[name] / MIB:,.0f}",
        ]
        for name, rounds in seconds.items()
    ]
    publish("tenants-cost", ["Tenants", "µs an event", "Ratio", "Peak resident MiB"], rows)


def _noise() -> Iterator[Event]:
    rng = random.Random(0)
    for _ in range(FLOOD):
        words = (f"w{int(rng.paretovariate(0.3)) % 1_000_000:x}z" for _ in range(12))
        yield Event(text=" ".join(words), labels=[f"l{rng.randrange(100_000)}"])


def _real() -> Iterator[Event]:
    sets = (datasets.load(name).train for name in datasets.TIMED)
    return (Event(text=x.text, labels=x.labels) for events in sets for x in events)


FLOODS = {"None": tuple, "Random words and labels": _noise, "The three large sets": _real}


def _after_flood(name: str) -> list[str]:
    engine, events = _engine("ensemble", memory=FLOOD_MEMORY), uneven(20_000)
    half = len(events) // 2
    sum(hits(engine, events[:half]))
    flooded = len(list(hits(engine, (replace(x, tenant="flood") for x in FLOODS[name]()))))
    evicted = sum(engine.report().published.evictions.values())
    return [name, f"{flooded:,}", f"{evicted:,}", f"{_percent(hits(engine, events[half:])):.1f}"]


def flood() -> None:
    rows = map(_after_flood, FLOODS)
    publish("tenants-flood", ["Flood", "Events", "Evictions", "The others' P@1 after it"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("models", "cost", "flood"):
        {"models": models, "cost": cost, "flood": flood}[part]()
