"""The daemon's engine as a Python object."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Self

import msgspec
from scipy import sparse

from streamxml.api.inputs import BATCH, checked_k, column_names, matrix_events, to_event, to_matrix
from streamxml.engine.engine import Engine
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.errors import InputError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import ScoredLabel
from streamxml.model.settings import ModelSettings
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.store import Store


class Classifier:
    """An online classifier for any number of labels. It is not thread safe.

    >>> classifier = Classifier()
    >>> classifier.learn({"text": "my sourdough does not rise", "labels": ["bread"]})
    >>> classifier.predict("sourdough starter")[0].label
    'bread'

    Args:
        model: A name that `--model` takes.
        memory: The budget, in bytes.
        threshold: Labels that score less are not predicted.
        tail: From 0 to 1, how far the ranking favours rare labels.
        seed: For the model's random choices.
        options: The model's own settings, as `--set` takes them.
    """

    def __init__(
        self,
        model: str = "ensemble",
        *,
        memory: int = 1024 * MIB,
        threshold: float = 0.0,
        tail: float = 0.0,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        settings = ModelSettings(name=model, tail=tail, seed=seed, options=dict(options or {}))
        self._engine = Engine(EngineSettings(model=settings, memory=memory, threshold=threshold))
        self._checkpoint = Checkpoint()

    @property
    def learned(self) -> int:
        """The number of events learned."""
        return self._engine.learned

    def learn(self, event: Mapping[str, Any]) -> None:
        """Score and then learn an event that has content and `labels`."""
        self.learn_many([event])

    def learn_many(self, events: Iterable[Mapping[str, Any]]) -> None:
        """Learn events in order. If one is refused, those before it have been learned."""
        events = iter(events)
        while records := list(islice(events, BATCH)):
            batch = []
            try:
                for event in map(to_event, records):
                    if event.labels is None and not event.rejected:
                        raise InputError("the event has no labels to learn")
                    batch.append(event)
            finally:
                self._engine.process(EventBatch.of(batch))

    def predict(
        self, event: str | Mapping[str, Any], k: int = 5, *, explain: bool = False
    ) -> list[ScoredLabel]:
        """Return the best k labels for text or an event. This never changes the model."""
        events = EventBatch.of([to_event(event)])
        return self._engine.predict(events, k=checked_k(k), explain=explain).labels()[0]

    def learn_matrix(self, X: Any, Y: Any, labels: Sequence[str | int] | None = None) -> None:
        """Learn the rows of X. A row of Y is above zero in the columns of its true labels.

        Either may be a SciPy sparse matrix or dense. `labels` names Y's columns, which otherwise
        go by their numbers.
        """
        x, y = to_matrix("X", X), to_matrix("Y", Y) > 0
        names = column_names(y.shape[1] if labels is None else labels)
        if y.shape != (x.shape[0], len(names)):
            raise InputError(f"Y has the shape {y.shape}, not {(x.shape[0], len(names))}")
        for events in matrix_events(x, y, names):
            self._engine.process(EventBatch.of(events))

    def predict_matrix(
        self, X: Any, labels: int | Sequence[str | int], k: int = 5
    ) -> sparse.csr_array:
        """Return the scores of each row's best k labels, in a matrix like Y.

        `labels` is the number of Y's columns, or their names. Other labels are left out.
        """
        columns = {name: column for column, name in enumerate(column_names(labels))}
        scores, indices, starts = [], [], [0]
        for events in matrix_events(to_matrix("X", X)):
            for ranking in self._engine.predict(EventBatch.of(events), k=checked_k(k)).labels():
                found = [x for x in ranking if x.label in columns]
                scores += [x.score for x in found]
                indices += [columns[x.label] for x in found]
                starts.append(len(scores))
        return sparse.csr_array((scores, indices, starts), (len(starts) - 1, len(columns)))

    def quality(self) -> dict[str, float]:
        """Return test-then-train figures, such as `P@1` and `PSP@5`, over the rolling window."""
        return self._engine.report().published.window.figures

    def retire(self, label: str) -> None:
        """Stop predicting and learning a label."""
        self._curate(LabelCommand("retire", label))

    def restore(self, label: str) -> None:
        """Bring back a retired label."""
        self._curate(LabelCommand("restore", label))

    def rename(self, label: str, to: str) -> None:
        """Give a label another name. The old one is read as the new one from now on."""
        self._curate(LabelCommand("rename", label, to=to))

    def merge(self, label: str, into: str) -> None:
        """Make a label part of another."""
        self._curate(LabelCommand("merge", label, to=into))

    def describe(self, label: str, text: str) -> None:
        """Say what a label means, so that it can be predicted before its first example."""
        self._curate(LabelCommand("describe", label, text=text))

    def _curate(self, command: LabelCommand) -> None:
        self._engine.apply([command])
        history = [*self._checkpoint.commands, msgspec.to_builtins(command)]
        self._checkpoint = msgspec.structs.replace(self._checkpoint, commands=history)

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Add a snapshot to a state directory, which every command takes as `--state`."""
        store = Store(directory)
        with store.lock():
            store.save(self._engine, self._checkpoint)

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """Return the classifier in a state directory's newest whole snapshot."""
        classifier = cls.__new__(cls)
        classifier._engine, snapshot = Store(directory).load()
        classifier._checkpoint = snapshot.checkpoint
        return classifier
