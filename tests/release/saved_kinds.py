"""Whole state folders from each release, one for each kind of state beyond a plain model.

`python -m tests.release.saved_kinds` writes those of this version, from generated events.
"""

import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import Prediction
from streamxml.events.synthetic import Catalogue
from streamxml.labels.shard import LabelShard
from streamxml.model.settings import ModelSettings
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.state.store import Store
from tests.engine.helpers import ask, feed
from tests.model.helpers import encoded
from tests.release.saved_states import ASKED, FOLDER, LABELS, MEMORY

SUFFIX = ".tar.xz"
EXPECTED = "expected.json"
LEARNED, HELD = 160, 40

_FAST = EngineSettings(model=ModelSettings("fast"), memory=MEMORY)
_TENANTS = replace(_FAST, tenant_field="org", precision=0.6)
_DENSE = ModelSettings("fast", vectors=True, options={"vectors.width": 64})
KINDS = {
    "vectors": {"state": replace(_FAST, model=_DENSE)},
    "encoder": {"state": replace(_FAST, model=_DENSE, encoder="static")},
    "items-on-disk": {"state": replace(_FAST, hold_memory=8192, upsert=True, confirm_after=1e5)},
    "decisions": {
        "state": replace(_FAST, precision=0.6, hierarchy="-", review_budget=0.5, audit=0.1)
    },
    "tenants": {"state": _TENANTS},
    "sharded": {f"state/partition-{n}": _TENANTS for n in range(2)},
    "label-shards": {f"shard-{n}": replace(_FAST, label_shard=LabelShard(n, 2)) for n in range(2)},
}
"""Each kind's folders, with their settings."""


class Expected(msgspec.Struct):
    """What one folder held when it was saved."""

    questions: list[Event]
    predictions: list[Prediction]
    """Of every label, whatever the threshold."""
    published: list[list[str]]
    feedback: list[Event]
    """For the items that are held."""
    commands: list[LabelCommand]
    offsets: dict[str, int]
    learned: int


def published(engine, questions):
    return [[x.label for x in prediction.predictions] for prediction in ask(engine, questions)]


def _events(settings, partition):
    events = Catalogue(labels=LABELS).events(LEARNED + HELD + ASKED)
    if settings.model.vectors and not settings.encoder:
        return [replace(event, vector=encoded(event.text)) for event in events]
    if settings.tenant_field:
        return [replace(x, tenant=f"tenant {partition}{n % 2}") for n, x in enumerate(events)]
    return events


def _save(settings, folder):
    task = int(folder.name[-1]) if folder.name.startswith("partition-") else None
    engine, events = Engine(settings), _events(settings, task or 0)
    learned, held, questions = events[:LEARNED], events[LEARNED:-ASKED], events[-ASKED:]
    rename = LabelCommand("rename", learned[0].labels[0], to="renamed", tenant=learned[0].tenant)
    feed(engine, [*learned, rename, *(replace(event, labels=None) for event in held)])
    assert bool(engine.items_on_disk) == (settings.hold_memory is not None)
    offsets = {f"events/{task or 0}": LEARNED + HELD, "events.control/0": 1}
    positions = {name: Position(offset) for name, offset in offsets.items()}
    Store(folder).save(
        engine, Checkpoint(positions, commands=[msgspec.to_builtins(rename)], task=task)
    )
    return Expected(
        questions=questions,
        predictions=ask(engine, questions, k=LABELS, threshold=0),
        published=published(engine, questions),
        feedback=[Event(x.id, labels=x.labels, tenant=x.tenant) for x in held],
        commands=[rename],
        offsets=offsets,
        learned=LEARNED,
    )


def write(kind, path):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        expected = {name: _save(settings, root / name) for name, settings in KINDS[kind].items()}
        (root / EXPECTED).write_bytes(msgspec.json.encode(expected))
        with tarfile.open(path, "x:xz") as archive:
            for member in sorted(root.iterdir()):
                archive.add(member, member.name)


def read(path, directory):
    """Unpack a kind into a directory. Return what is expected of each of its folders."""
    with tarfile.open(path) as archive:
        archive.extractall(directory, filter="data")
    return msgspec.json.decode((directory / EXPECTED).read_bytes(), type=dict[str, Expected])


if __name__ == "__main__":
    release = FOLDER / version("streamxml")
    release.mkdir(parents=True, exist_ok=True)
    for name in KINDS:
        # A state that exists is a promise, and is never written again.
        if not (release / f"{name}{SUFFIX}").exists():
            write(name, release / f"{name}{SUFFIX}")
