"""Small states from each release, which every later one must open.

`python -m tests.release.saved_states` writes those of this version, from generated events.
"""

import lzma
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from streamxml.engine.engine import Engine
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event
from streamxml.events.predictions import Prediction
from streamxml.events.synthetic import Catalogue
from streamxml.learners.registry import MODELS
from streamxml.model.settings import ModelSettings
from streamxml.state.store import Store
from tests.engine.helpers import ask, feed

FOLDER = Path(__file__).with_name("states")
SUFFIX = ".snapshot.xz"
LABELS = 8
LEARNED = 50
ASKED = 20
MEMORY = 32 * MIB


class Expected(msgspec.Struct):
    """Stored beside a state, so that the tests do not depend on the generator staying the same."""

    events: list[Event]
    """Labelled events that were not learned."""
    predictions: list[Prediction]
    """Of every label."""
    feedback: Event
    """The labels of an item that is held."""


def build(settings):
    """Return an engine with a held item and a renamed label, and what is expected of it."""
    catalogue = Catalogue(labels=LABELS)
    engine = Engine(EngineSettings(model=settings, memory=MEMORY))
    *learned, held = catalogue.events(LEARNED + 1)
    rename = LabelCommand("rename", learned[0].labels[0], to="renamed")
    feed(engine, [*learned, rename, replace(held, labels=None)])
    events = catalogue.events(ASKED)
    feedback = Event(held.id, labels=held.labels)
    return engine, Expected(events, ask(engine, events, k=LABELS), feedback)


def write(model, folder):
    engine, expected = build(ModelSettings(model))
    with tempfile.TemporaryDirectory() as directory:
        snapshot = Store(directory).save(engine).path.read_bytes()
    (folder / f"{model}{SUFFIX}").write_bytes(lzma.compress(snapshot))
    (folder / f"{model}.json.xz").write_bytes(lzma.compress(msgspec.json.encode(expected)))


def read(path, directory):
    """Unpack a state into a directory. Return its store, and what is expected of it."""
    store = Store(directory)
    store.path(1).write_bytes(lzma.decompress(path.read_bytes()))
    beside = path.with_name(path.name.replace(SUFFIX, ".json.xz"))
    return store, msgspec.json.decode(lzma.decompress(beside.read_bytes()), type=Expected)


if __name__ == "__main__":
    release = FOLDER / version("streamxml")
    release.mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        # A state that exists is a promise, and is never written again.
        if not (release / f"{name}{SUFFIX}").exists():
            write(name, release)
