"""The daemon's engine as a Python object."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

import msgspec
from msgspec.structs import replace
from scipy import sparse

from streamxml.api.frames import is_frame_or_series, predictions_frame
from streamxml.api.inputs import checked_k, text_batch, to_batches
from streamxml.api.matrices import (
    column_names,
    matrix_batches,
    matrix_labels,
    scores_matrix,
    to_matrix,
)
from streamxml.codecs.convert import plain
from streamxml.codecs.schema import Schema, from_state
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.codecs.tenants import to_tenant
from streamxml.engine.engine import Engine
from streamxml.engine.quantities import parse_size
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.engine.tenants import Tenant
from streamxml.errors import InputError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import ScoredLabel
from streamxml.model.settings import ModelSettings
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.exclusions import Exclusion, digest
from streamxml.state.store import Store

Fields = str | Sequence[str]


class Classifier:
    """An online classifier for any number of labels. It is not thread safe.

    >>> classifier = Classifier()
    >>> classifier.learn({"text": "my sourdough does not rise", "labels": ["bread"]})
    >>> classifier.predict("sourdough starter")[0].label
    'bread'

    Args:
        model: A name that `--model` takes.
        memory: The budget, in bytes or like "256MiB".
        threshold: Labels that score less are not predicted.
        tail: From 0 to 1, how far the ranking favours rare labels.
        seed: For the model's random choices.
        options: The model's own settings, as `--set` takes them.
        top_k: The most labels in the predictions that are scored, and held to `precision`.
        precision: In place of `threshold`: predict all that can be with this share right.
        hierarchy: What separates the levels of a label's path.
        encoder: `minilm`, `static`, a Hugging Face repository or a folder.
        vectors: Whether events bring their own embedding, as `vector`.
        tenant_field: The key or column that says whose an event is. A text alone has none, so
            methods also take `tenant`.
    """

    def __init__(
        self,
        model: str = "ensemble",
        *,
        memory: int | str = 1024 * MIB,
        threshold: float = 0.0,
        tail: float = 0.0,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
        top_k: int = 5,
        precision: float | None = None,
        hierarchy: str | None = None,
        encoder: str | None = None,
        vectors: bool = False,
        tenant_field: str | None = None,
    ) -> None:
        settings = EngineSettings(
            model=ModelSettings(
                model, seed=seed, tail=tail, options=dict(options or {}), vectors=vectors
            ),
            memory=parse_size(memory),
            top_k=top_k,
            threshold=threshold,
            precision=precision,
            hierarchy=hierarchy,
            encoder=encoder,
            tenant_field=tenant_field,
        )
        self._engine = Engine(settings)
        self._schema = Schema()
        self._checkpoint = Checkpoint()

    @property
    def learned(self) -> int:
        """The number of events learned."""
        return self._engine.learned

    @property
    def threshold(self) -> float | None:
        """The threshold in force, or None while `precision` lets nothing be predicted."""
        return self._engine.report().threshold

    @property
    def tenants(self) -> list[str]:
        return sorted(self._engine.tenants)

    def learn(
        self,
        event: Mapping[str, Any],
        *,
        label_separator: str | None = None,
        tenant: Tenant | None = None,
    ) -> None:
        """Score and then learn an event that has content and `labels`."""
        self._learn([event], FieldMapping(label_separator=label_separator), tenant)

    def learn_many(
        self,
        events: Any,
        *,
        text_fields: Fields = (),
        feature_fields: Fields = (),
        labels_field: Fields = (),
        label_separator: str | None = None,
        tenant: Tenant | None = None,
    ) -> None:
        """Learn mappings, or a data frame's rows, in order. The keywords are as the flags.

        If an event is refused, those before it have been learned.
        """
        mapping = FieldMapping(
            text=_paths(text_fields),
            features=_paths(feature_fields),
            labels=_paths(labels_field),
            label_separator=label_separator,
        )
        self._learn(events, mapping, tenant)

    def _learn(self, events: Any, mapping: FieldMapping, tenant: Tenant | None) -> None:
        done = 0
        for batch in self._read(events, mapping, tenant, to_learn=True):
            verdicts = zip(batch.labels, batch.rejected, strict=True)
            is_labelled = [labels is not None or bool(rejected) for labels, rejected in verdicts]
            count = len(batch) if all(is_labelled) else is_labelled.index(False)
            self._process(batch.slice(0, count))
            done += count
            if count < len(batch):
                raise InputError(f"event {done:,}, counting from 0, has no labels to learn")

    def _process(self, events: EventBatch) -> None:
        for reason in self._engine.process(events).refusals.values():
            raise InputError(reason)

    def predict(
        self,
        event: str | Mapping[str, Any],
        k: int = 5,
        *,
        explain: bool = False,
        tenant: Tenant | None = None,
    ) -> list[ScoredLabel]:
        """Return the best k labels for text or an event. This never changes the model."""
        events = self._read_one(event, tenant)
        return self._engine.predict(events, k=self._limit(k), explain=explain).labels()[0]

    def suggest(
        self, event: str | Mapping[str, Any], k: int = 5, *, tenant: Tenant | None = None
    ) -> list[ScoredLabel]:
        """Return those of the best k labels that `predict` leaves out, for a person to judge."""
        events = self._read_one(event, tenant)
        [best] = self._engine.predict(events, k=checked_k(k), threshold=0).labels()
        predicted = {scored.label for scored in self.predict(event, k, tenant=tenant)}
        return [scored for scored in best if scored.label not in predicted]

    def predict_many(
        self,
        events: Any,
        k: int = 5,
        *,
        text_fields: Fields = (),
        feature_fields: Fields = (),
        tenant: Tenant | None = None,
    ) -> Any:
        """Return a list of what `predict` gives for each of some texts or events.

        For a data frame or a series, return a data frame with the columns `label` and `score` for
        the best label, and `labels` and `scores` for all k.
        """
        mapping = FieldMapping(text=_paths(text_fields), features=_paths(feature_fields))
        rankings = list(self._rank(self._read(events, mapping, tenant), k))
        return predictions_frame(rankings, events) if is_frame_or_series(events) else rankings

    def _rank(self, batches: Iterable[EventBatch], k: int) -> Iterator[list[ScoredLabel]]:
        for batch in batches:
            yield from self._engine.predict(batch, k=self._limit(k)).labels()

    def _limit(self, k: int) -> int:
        """A precision is held for predictions of `top_k` labels, and longer ones would miss it."""
        settings = self._engine.settings
        return min(checked_k(k), settings.top_k) if settings.precision else checked_k(k)

    def _read_one(self, event: str | Mapping[str, Any], tenant: Tenant | None) -> EventBatch:
        if isinstance(event, str):
            return text_batch(event, None if tenant is None else to_tenant("tenant", plain(tenant)))
        [events] = self._read([event], NO_FLAGS, tenant)
        return events

    def _read(
        self, events: Any, mapping: FieldMapping, tenant: Tenant | None, to_learn: bool = False
    ) -> Iterator[EventBatch]:
        settings = self._engine.settings
        if any(model.vectors for model in (settings.model, *settings.challengers)):
            mapping = replace(mapping, vector="vector")
        if tenant is None:
            if settings.tenant_field:
                mapping = replace(mapping, tenant=settings.tenant_field)
            return to_batches(events, mapping, self._schema, to_learn=to_learn)
        tenant = to_tenant("tenant", plain(tenant))
        batches = to_batches(events, mapping, self._schema, to_learn=to_learn)
        return (replace(batch, tenant=[tenant] * len(batch)) for batch in batches)

    def learn_matrix(self, X: Any, Y: Any, labels: Sequence[str | int] | None = None) -> None:
        """Learn the rows of X. A row of Y is above zero in the columns of its true labels.

        Either may be a SciPy sparse matrix or dense. `labels` names Y's columns, which otherwise
        go by their numbers.
        """
        x, y = to_matrix("X", X), to_matrix("Y", Y) > 0
        names = column_names(y.shape[1] if labels is None else labels)
        if y.shape != (x.shape[0], len(names)):
            raise InputError(f"Y has the shape {y.shape}, not {(x.shape[0], len(names))}")
        truths = iter(matrix_labels("Y", y, names))
        for batch in matrix_batches(x):
            self._process(replace(batch, labels=list(islice(truths, len(batch)))))

    def predict_matrix(
        self, X: Any, labels: int | Sequence[str | int], k: int = 5
    ) -> sparse.csr_array:
        """Return the scores of each row's best k labels, in a matrix like Y.

        `labels` is the number of Y's columns, or their names. Other labels are left out.
        """
        batches = matrix_batches(to_matrix("X", X))
        return scores_matrix(self._rank(batches, k), column_names(labels))

    def quality(self, *, tenant: Tenant | None = None) -> dict[str, float]:
        """Return test-then-train figures, such as `P@1` and `PSP@5`, over the rolling window."""
        if tenant is not None:
            return self._engine.tenant_reports([tenant])[0].quality
        return self._engine.report().published.window.figures

    def retire(self, label: str, *, tenant: Tenant | None = None) -> None:
        """Stop predicting and learning a label."""
        self._curate(LabelCommand("retire", label, tenant=tenant))

    def restore(self, label: str, *, tenant: Tenant | None = None) -> None:
        """Bring back a retired label."""
        self._curate(LabelCommand("restore", label, tenant=tenant))

    def rename(self, label: str, to: str, *, tenant: Tenant | None = None) -> None:
        """Give a label another name. The old one is read as the new one from now on."""
        self._curate(LabelCommand("rename", label, to=to, tenant=tenant))

    def merge(self, label: str, into: str, *, tenant: Tenant | None = None) -> None:
        """Make a label part of another."""
        self._curate(LabelCommand("merge", label, to=into, tenant=tenant))

    def describe(self, label: str, text: str, *, tenant: Tenant | None = None) -> None:
        """Say what a label means, so that it can be predicted before its first example."""
        self._curate(LabelCommand("describe", label, text=text, tenant=tenant))

    def forget(self, *, tenant: Tenant) -> None:
        """Drop a tenant's words, labels and figures. Snapshots that were saved still have them."""
        self._engine.forget_tenant(tenant)
        self._checkpoint = Exclusion(tenant=digest(tenant)).apply_to_checkpoint(self._checkpoint)

    def _curate(self, command: LabelCommand) -> None:
        for reason in self._engine.apply([command]).values():
            raise InputError(reason)
        history = [*self._checkpoint.commands, msgspec.to_builtins(command)]
        self._checkpoint = replace(self._checkpoint, commands=history)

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
        if shard := classifier._engine.settings.label_shard:
            raise StateError(
                f"{directory} holds only label shard {shard} of a model: "
                "merge the shards with `streamxml predict` or `streamxml serve`"
            )
        classifier._engine.database.open()  # A learner may delete that snapshot at any time.
        classifier._checkpoint = snapshot.checkpoint
        schemas = from_state(snapshot.checkpoint.decoder or {}).values()
        classifier._schema = Schema(legacy=any(schema.legacy for schema in schemas))
        return classifier


def _paths(fields: Fields) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)
