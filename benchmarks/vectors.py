"""What the dense sources cost once vectors are given, and what names and a learned start add."""

import functools

from msgspec.structs import replace

from benchmarks import datasets, ours
from benchmarks.datasets import DataSet
from benchmarks.report import publish
from benchmarks.servers import run_parts
from streamxml.encoders.encoder import load_encoder
from streamxml.events.event import EventBatch


class _Encoded(DataSet):
    @property
    def questions(self):
        return [replace(event, labels=None, label_vectors=None) for event in self.test]


@functools.cache
def encoded(name: str, encoder: str = "static") -> DataSet:
    data, fill = datasets.load(name), load_encoder(encoder).fill
    return _Encoded(name, *(list(fill(EventBatch.of(part))) for part in (data.train, data.test)))


def cost() -> None:
    rows = []
    for name in ("se-physics", "gutenberg-subjects"):
        plain, dense = ours.train_in_turns(
            [
                (ours.make(), datasets.load(name).train),
                (ours.make(vectors=True), encoded(name).train),
            ]
        )
        rows.append([name, f"{plain:.0f} µs", f"{dense:.0f} µs", f"{dense / plain:.1f}×"])
    publish("vectors-cost", ["Set", "`ensemble`", "With vectors", "Ratio"], rows)


def growth() -> None:
    """Time the test events in two models, which have gone round the training events."""
    data, sizes = encoded("se-physics"), (100_000, 1_000_000)
    models = [ours.make(vectors=True) for _ in sizes]
    for model, size in zip(models, sizes, strict=True):
        ours.train(model, [data.train[i % len(data.train)] for i in range(size)])
    times = ours.train_in_turns([(model, data.test) for model in models])
    rows = [[f"{size:,}", f"{time:.0f} µs"] for size, time in zip(sizes, times, strict=True)]
    publish("vectors-growth", ["Events learned", "Time for the next"], rows)


def learned_start() -> None:
    data, rows = encoded("gutenberg-subjects"), []
    for share in (0, 0.1, 0.5):
        options = {"dense-linear.learned_start": share}
        rows.append([share, ours.holdout(data, vectors=True, options=options).accuracy])
    publish("learned-start", ["`learned_start`", "P@1 / P@5 / PSP@5"], rows)


def names_alone() -> None:
    data, rows = datasets.load("clinc150"), []
    for name in ("minilm", "static"):
        encoder, model = load_encoder(name), ours.make(vectors=True)
        for label in sorted({label for event in data.train for label in event.labels}):
            model.describe(label, "", name_vector=encoder.encode_name(label))
        asked = _Encoded(data.name, data.train, list(encoder.fill(EventBatch.of(data.test))))
        rows.append([f"`{name}`", f"{ours.examine(model, asked).accuracy.p1:.1f}"])
    publish("names-alone", ["Encoder", "P@1"], rows)


if __name__ == "__main__":
    run_parts(__doc__, [cost, growth, learned_start, names_alone])
