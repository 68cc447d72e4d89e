"""Take models through everything that a daemon does, so that their kernels are cached.

python compile_kernels.py [MODEL ...]
"""

import sys
import tempfile

from streamxml.codecs.predictions import to_json
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.learners.registry import MODELS
from streamxml.metrics.settings import LabelCounts
from streamxml.model.settings import ModelSettings
from streamxml.state.store import Store

MEMORY = 16 << 20
BATCH = 1000


def exercise(name: str) -> None:
    engine = Engine(EngineSettings(model=ModelSettings(name), memory=MEMORY))
    sent = 0
    while not all(engine.report().published.evictions[kind] for kind in ("features", "labels")):
        engine.process(EventBatch.of(map(novel, range(sent, sent + BATCH))))
        sent += BATCH
    item = Event("item", "Crème brûlée", {"size": 1.0}, known=["a"], allow=["b"], deny=["c"])
    feedback = Event("item", labels=["b"], rejected=["c"], partial=True)
    engine.process(EventBatch.of([item, feedback]))
    engine.apply(
        [
            LabelCommand("describe", "d", text="a new label"),
            LabelCommand("rename", "d", to="e"),
            LabelCommand("merge", "e", to="b"),
            LabelCommand("retire", "b"),
        ]
    )
    with tempfile.TemporaryDirectory() as directory:
        store = Store(directory)
        store.save(engine)
        for frozen in (False, True):
            loaded, _ = store.load(frozen=frozen)
            loaded.process(EventBatch.of([novel(0)]))
            to_json(loaded.predict(EventBatch.of([novel(0), item]), explain=True))
    engine.freeze(LabelCounts(1, {"a": 1}))


def novel(number: int) -> Event:
    """An event whose words and labels are all new, to fill the model."""
    names = [f"{letter}{number}" for letter in "abcd"]
    return Event(number, " ".join(names), labels=names)


if __name__ == "__main__":
    for model in sys.argv[1:] or MODELS:
        print("compiling", model, flush=True)
        exercise(model)
