import json
import math
import random
import tempfile
from itertools import groupby
from pathlib import Path

import msgspec

from streamxml.codecs.predictions import to_json
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Prediction, Served
from streamxml.items.database import ItemDatabase
from streamxml.model.settings import ModelSettings

TOPICS = ["bread", "fish", "cheese", "coffee", "pasta", "beans", "cake", "soup"]


def settings(model="sparse-index", challengers=(), **fields):
    return EngineSettings(
        model=ModelSettings(name=model),
        challengers=tuple(ModelSettings(name=name) for name in challengers),
        **{"memory": 32 << 20, **fields},
    )


def text_about(topic, rng):
    words = [f"w{TOPICS.index(topic)}x{rng.randrange(5)}" for _ in range(3)]
    return " ".join([*words, f"noise{rng.randrange(30)}"])


def labelled(count, seed=0):
    """Generated events, each with three words that belong to its label and one that does not."""
    rng = random.Random(seed)
    topics = (rng.choice(TOPICS) for _ in range(count))
    return [
        Event(f"{seed}-{i}", text_about(topic, rng), labels=[topic])
        for i, topic in enumerate(topics)
    ]


def trained(**fields):
    engine = Engine(settings(**fields))
    feed(engine, labelled(400))
    return engine


def item(id, topic="bread", **fields):
    return Event(id, text_about(topic, random.Random(1)), **fields)


def feedback(id, *labels, **fields):
    return Event(id, labels=list(labels), **fields)


def tombstone(id):
    return Event(id, tombstone=True)


def feed(engine, inputs, now=math.nan):
    """Give the engine events, commands and served predictions. Return each one's JSON, if any."""
    published = []
    for kind, run in groupby(inputs, type):
        run = list(run)
        values = [None] * len(run)
        if kind is LabelCommand:
            engine.apply(run)
        elif kind is Served:
            engine.score_served(run, now)
        else:
            predictions = engine.process(EventBatch.of(run), now)
            for row, value in zip(predictions.rows, to_json(predictions), strict=True):
                values[row] = value
        published += values
    return published


def ask(engine, events, **options):
    """Return the engine's predictions as they would be read from JSON."""
    values = to_json(engine.predict(EventBatch.of(events), **options))
    return [msgspec.json.decode(value, type=Prediction) for value in values]


def answers(engine, inputs):
    """Process the inputs, and read back what was published for each."""
    return [x and msgspec.json.decode(x, type=Prediction) for x in feed(engine, inputs)]


def names(prediction):
    return [scored.label for scored in prediction.predictions]


def restarted(engine, settings=None, frozen=False):
    meta, arrays = engine.state()
    copies = {name: array.copy() for name, array in arrays.items()}
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "items") if engine.items_on_disk else None
        if saved:
            engine.database.save(saved)
        database = ItemDatabase(saved=saved)
        again = Engine.from_state(json.loads(json.dumps(meta)), copies, settings, frozen, database)
        database.open()
    return again


def fingerprint(engine):
    meta, arrays = engine.state()
    contents = {name: array.tobytes() for name, array in arrays.items()}
    return msgspec.to_builtins(meta), contents, list(engine.held_items())


def hits(engine, model=0):
    """How many top labels were right, and how many events were scored."""
    return engine.report().models[model].total.ratios["P@1"]


def gains(engine, inputs):
    """The events that these inputs make the engine learn, get right and score."""
    before = engine.learned, *hits(engine)
    feed(engine, inputs)
    return tuple(b - a for a, b in zip(before, (engine.learned, *hits(engine)), strict=True))


def joins(engine):
    return {outcome: count for outcome, count in engine.report().joins.items() if count}
