"""What each encoder gains, and what it costs apart from the model that learns from its vectors.

    python -m benchmarks.encoders [accuracy] [cost]

With MiniLM, `accuracy` takes about half an hour.
"""

import time

from benchmarks.datasets import DataSet, load
from benchmarks.report import publish
from benchmarks.servers import run_parts
from streamxml.encoders.encoder import load_encoder
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import EventBatch
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from streamxml.model.tokenised import tokenise

ENCODERS = (None, "static", "minilm")
SCORED = ("clinc150", "se-cooking", "se-physics", "gutenberg-subjects")
LEARNED_EARLY = SCORED[:3]
"""The sets whose first events have most of their labels."""
FEW, NEXT = 1000, 2000
BATCH = 1000
TIMED = ("clinc150", "se-physics", "debian-depends")
EVENTS = 10_000
TEXTS = {"static": EVENTS, "minilm": 200}
"""How many of the events' texts each encoder is timed on."""


def holdout(data: DataSet, encoder: str | None) -> str:
    """Return P@1 and the calibration error on the questions, after one pass."""
    engine = Engine(EngineSettings(encoder=encoder))
    for start in range(0, len(data.train), BATCH):
        engine.process(EventBatch.of(data.train[start : start + BATCH]))
    answers = engine.predict(EventBatch.of(data.questions)).rankings.labels()
    scored = [[(x.label, x.score) for x in answer] for answer in answers]
    first = data.score([[label for label, _ in ranking] for ranking in scored]).p1
    return f"{first:.1f} ({data.calibration_error(scored):.3f})"


def accuracy() -> None:
    rows = []
    for data in map(load, SCORED):
        young, few = data._replace(train=data.train[:FEW]), f"the first {FEW:,}"
        parts = {
            (few, f"the next {NEXT:,}"): young._replace(test=data.train[FEW : FEW + NEXT]),
            (few, "`test`"): young,
        }
        parts = (parts if data.name in LEARNED_EARLY else {}) | {("all", "`test`"): data}
        for titles, part in parts.items():
            rows.append([data.name, *titles, *(holdout(part, encoder) for encoder in ENCODERS)])
    header = ["Set", "Learned", "Asked", "No encoder", "`static`", "`minilm`"]
    publish("encoder-accuracy", header, rows)


def microseconds(function, items) -> float:
    """Return the CPU time for each item, after one call to warm up."""
    function(items[0])
    start = time.process_time()
    for item in items[1:]:
        function(item)
    return (time.process_time() - start) / (len(items) - 1) * 1e6


def costs(name: str) -> list[str]:
    events = load(name).train[:EVENTS]
    texts, model = [event.text for event in events], Model(ModelSettings())
    batches = [EventBatch.of(events[i : i + BATCH]) for i in range(0, EVENTS, BATCH)]
    learning = microseconds(lambda batch: model.step(tokenise(batch), 5), batches) / BATCH
    cells = [name, f"{sum(len(text.split()) for text in texts) / EVENTS:.0f}", f"{learning:.0f} µs"]
    for encoder, count in TEXTS.items():
        cost = microseconds(load_encoder(encoder).encode, texts[:count])
        cells.append(f"{cost:,.0f} µs, {cost / learning:.1f}×")
    return cells


def cost() -> None:
    header = ["Set", "Words in a text", "`ensemble` without vectors", *(f"`{x}`" for x in TEXTS)]
    publish("encoder-cost", header, map(costs, TIMED))


def main() -> None:
    run_parts(__doc__, [accuracy, cost])


if __name__ == "__main__":
    main()
