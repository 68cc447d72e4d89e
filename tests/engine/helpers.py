import json
import random

import msgspec

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event
from streamxml.events.predictions import Prediction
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
    engine.process(labelled(400))
    return engine


def item(id, topic="bread", **fields):
    return Event(id, text_about(topic, random.Random(1)), **fields)


def feedback(id, *labels, **fields):
    return Event(id, labels=list(labels), **fields)


def answers(engine, inputs):
    """Process the inputs, and read back what was published for each."""
    return [x and msgspec.json.decode(x, type=Prediction) for x in engine.process(inputs)]


def names(prediction):
    return [scored.label for scored in prediction.predictions]


def restarted(engine, settings=None, frozen=False):
    meta, arrays = engine.state()
    copies = {name: array.copy() for name, array in arrays.items()}
    return Engine.from_state(json.loads(json.dumps(meta)), copies, settings, frozen)


def fingerprint(engine):
    meta, arrays = engine.state()
    return msgspec.to_builtins(meta), {name: array.tobytes() for name, array in arrays.items()}


def hits(engine, model=0):
    """How many top labels were right, and how many events were scored."""
    return engine.report().models[model].total.ratios["P@1"]


def joins(engine):
    return {outcome: count for outcome, count in engine.report().joins.items() if count}
