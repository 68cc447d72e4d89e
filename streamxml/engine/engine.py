"""The engine: events in, predictions out, and always test before train."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamxml.decisions.policy import Decisions
from streamxml.encoders.encoder import Encoder, load_encoder
from streamxml.engine.counts import Counts
from streamxml.engine.curator import Curator
from streamxml.engine.explain import find_reasons
from streamxml.engine.joiner import Joiner
from streamxml.engine.plan import Plan
from streamxml.engine.report import Report, TenantReport
from streamxml.engine.reporting import report_of, tenant_reports
from streamxml.engine.runner import Answers, Runner
from streamxml.engine.saved import fit_to_saved, load_models
from streamxml.engine.settings import EngineSettings
from streamxml.engine.tenants import Tenant, Tenants
from streamxml.errors import InputError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch, Review, Served
from streamxml.items.database import ItemDatabase
from streamxml.items.entry import encode
from streamxml.items.store import ItemStore
from streamxml.kernels.types import Array, Longs
from streamxml.labels.sets import hash_labels
from streamxml.labels.taxonomy import Taxonomy
from streamxml.metrics.advice import SHOWN, Advice
from streamxml.metrics.batch import Truth
from streamxml.metrics.quality import LabelQuality
from streamxml.metrics.scoreboard import Scoreboard, with_prefix
from streamxml.metrics.settings import LabelCounts
from streamxml.model.model import Model


class Engine:
    """Runs the models, the metrics and the feedback join. It is not thread safe.

    The same inputs give the same outputs and state, however they are cut into batches. Where a
    method takes `now`, that only ages the rolling window and dates the last label.
    """

    def __init__(
        self,
        settings: EngineSettings,
        saved: Mapping[str, Model] | None = None,
        taxonomy: Taxonomy | None = None,
        database: ItemDatabase | None = None,
    ) -> None:
        if settings.encoder and saved is None:
            settings = settings.with_vectors()
        self.settings = settings
        self._encoder_digest: str | None = None
        self.database = database or ItemDatabase()
        self._models = {
            name: saved[name] if saved and name in saved else Model(model)
            for name, model in settings.models().items()
        }
        self._name = next(iter(self._models))
        self._taxonomy = Taxonomy(separator=settings.hierarchy) if taxonomy is None else taxonomy
        self._joiner = Joiner(settings, self._taxonomy, self.database)
        self._runner = Runner(settings, self._models, self._taxonomy)
        self.tenants = Tenants(settings.tenant_field, self._runner.most_tenants)
        self._counts = Counts()
        self.first_report = self.report()
        """The figures that this object started from: zeros, or those of the saved state."""

    @property
    def learned(self) -> int:
        """The number of verdicts learned, which is the `model_version` of the next prediction."""
        return self._runner.learned

    @cached_property
    def _encoder(self) -> Encoder | None:
        """Loaded at first use, so that a state can be inspected without it."""
        if not self.settings.encoder:
            return None
        encoder = load_encoder(self.settings.encoder, self._encoder_digest)
        self._encoder_digest = encoder.digest
        return encoder

    @property
    def scoreboard(self) -> Scoreboard:
        return self._runner.scoreboard

    @property
    def items(self) -> ItemStore:
        return self._joiner.items

    @property
    def items_on_disk(self) -> int:
        return sum(self._joiner.items.disk.counts)

    def process(self, events: EventBatch, now: float = math.nan) -> PredictionBatch:
        """Predict each item, and then score and learn whatever labels the events bring."""
        given = _with_rejections_as_verdicts(events)
        events, refusals = self.tenants.qualify(given, admit=self._runner.learning)
        events = self._taxonomy.translate(events)
        if self._encoder:
            events = self._encoder.fill(self._joiner.with_held_vectors(events))
        self._counts.add(events)
        parts: list[Answers] = []
        if self._runner.learning:
            self._joiner.join(events, lambda plan: parts.append(self._runner.run(plan, now)))
        else:
            plan = Plan(events)
            plan.add_items(list(compress(range(len(events)), events.has_content())))
            parts.append(self._runner.run(plan, now))

        rows = list(chain.from_iterable(part.rows for part in parts))
        versions = list(chain.from_iterable(part.versions for part in parts))
        decisions = Decisions.concatenate([part.decisions for part in parts])
        compared = np.concatenate([part.compared for part in parts])
        if self.settings.replicas:  # They publish, and this engine does not.
            rows, versions, decisions, compared = [], [], decisions.take(np.arange(0)), compared[:0]
        self._counts.abstained += int(np.count_nonzero(decisions.published.counts == 0))
        reviews = [
            (row, replace(self.tenants.local_review(x), id=given.id[row], tenant=given.tenant[row]))
            for part in parts
            for row, x in part.reviews
        ]
        predictions = self._predictions(given, rows, versions, decisions)
        return replace(predictions, compared=compared, reviews=reviews, refusals=refusals)

    def predict(
        self,
        events: EventBatch,
        *,
        k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> PredictionBatch:
        """Return the published model's predictions. Labels are ignored, and nothing changes."""
        given, (events, refusals) = events, self.tenants.qualify(events, admit=False)
        for reason in refusals.values():
            raise InputError(reason)
        events = self.with_vectors(self._taxonomy.translate(events))
        decisions = self._runner.predict(self._name, events, k or self.settings.top_k, threshold)
        rows, versions = range(len(events)), [self.learned] * len(events)
        predictions = self._predictions(given, rows, versions, decisions)
        if not explain:
            return predictions
        model = self._models[self._name]
        names = ([x.label for x in labels] for labels in decisions.published.labels())
        reasons = [find_reasons(model, *pair) for pair in zip(events, names, strict=True)]
        return replace(predictions, reasons=reasons)

    def with_vectors(self, events: EventBatch) -> EventBatch:
        """Return items to predict for, each with the encoder's vector unless it has one."""
        if self._encoder is None:
            return events
        return self._encoder.fill(replace(events, labels=[None] * len(events)))

    def _predictions(
        self, events: EventBatch, rows: Sequence[int], versions: list[int], decisions: Decisions
    ) -> PredictionBatch:
        items = events if len(rows) == len(events) else events.take(rows)
        local = self.tenants.local_rankings
        return PredictionBatch(
            rows=rows,
            ids=items.id,
            sources=items.source,
            model=self._name,
            versions=versions,
            rankings=local(decisions.published),
            candidates=decisions.labels,
            suggestions=local(decisions.suggestions()) if self.settings.suggestions else None,
            tenants=items.tenant if self.tenants.field else None,
        )

    def apply(self, commands: Iterable[LabelCommand]) -> dict[int, str]:
        """Change the taxonomy. Return the reason for each command that is refused, by its place."""
        commands = list(commands)
        self._counts.events["command"] += len(commands)
        encoder = self._encoder if any(command.text for command in commands) else None
        return Curator(self._runner, self.tenants, encoder).apply(commands)

    def score_served(self, served: Sequence[Served], now: float = math.nan) -> None:
        """Take what replicas published, to be scored in place of this engine's own rankings."""
        self._counts.events["served"] += len(served)
        if self.settings.replicas:
            served = self.tenants.qualify_served(served)
            self._joiner.join_served(served, lambda plan: self._runner.run(plan, now))

    def truth(self, events: EventBatch) -> tuple[Longs, Truth]:
        """Return the events that can be scored, and what their predictions should hold."""
        events, _ = self.tenants.qualify(_with_rejections_as_verdicts(events), admit=False)
        events = self._taxonomy.translate(events)
        labels = hash_labels([true or () for true in events.labels])
        return self._runner.truth(Plan(events), events, labels, self._runner.unstated(events))

    def review_queue(self, limit: int) -> list[Review]:
        """Return the latest items that were sent for review and have no verdict, newest first."""
        reviews = self._runner.reviews.waiting(self._joiner.items, self._taxonomy, limit)
        return list(map(self.tenants.local_review, reviews))

    def forget(self, ids: Iterable[str | int], tenant: Tenant | None = None) -> int:
        """Drop held items, and leave nothing of them on disk. Return how many there were."""
        if tenant is not None and self.tenants.field and tenant not in self.tenants:
            return 0
        namespace = self.tenants.namespace(tenant)
        return self._drop_held([f"{namespace}{id}" for id in ids])

    def forget_tenant(self, tenant: Tenant) -> None:
        """Drop a tenant, with its items, words, labels, label commands and figures."""
        namespace = self.tenants.namespace(tenant)
        ids = chain((id for id, _ in self._joiner.items.entries()), self._runner.reviews.ids())
        self._drop_held([id for id in ids if id.startswith(namespace)])
        self._runner.forget(namespace)
        self.tenants.forget(tenant)

    def _drop_held(self, keys: list[str]) -> int:
        self._runner.reviews.forget(keys)
        count = self._joiner.forget(keys)
        if self.items_on_disk:
            self.database.compact()
        return count

    def held_items(self) -> Iterator[tuple[str, bytes]]:
        """Yield each held id, with all that is held for it in encoded form."""
        return ((id, encode(entry)) for id, entry in self._joiner.items.entries())

    def freeze(self, counts: LabelCounts) -> None:
        """Begin a held-out test: stop learning, clear the figures and fix the propensities."""
        metrics = replace(self.settings.metrics, label_counts=counts)
        budget = self.settings.metrics_budget
        self._runner.learning = False
        self._runner.scoreboard = Scoreboard(metrics, list(self._models), budget)

    def prune(self, threshold: float) -> None:
        """Drop the published model's small weights, and what it keeps only to learn from."""
        self._models[self._name].prune(threshold)

    def report(self, now: float = math.nan) -> Report:
        return report_of(self._runner, self._joiner, self._counts, self.tenants, now)

    def tenant_reports(self, names: Iterable[Tenant]) -> list[TenantReport]:
        return tenant_reports(self._runner, self.tenants, names)

    def label_quality(self, tenant: Tenant | None = None) -> list[LabelQuality]:
        """Return how the frequent labels have fared, the most frequent first."""
        return self.scoreboard.label_quality(self._naming(tenant))

    def advice(self, shown: int = SHOWN, tenant: Tenant | None = None) -> Advice:
        """Return what to fix next, with at most `shown` of each kind."""
        return self.scoreboard.advice(shown, self._naming(tenant))

    def _naming(self, tenant: Tenant | None) -> Callable[[str], str | None]:
        """Return how to show a label. A shard's own rankings never have another shard's."""
        name = self.tenants.naming(tenant)
        if self.settings.replicas:
            return name
        return lambda label: name(label) if label in self._runner.share else None

    def label_commands(self) -> list[LabelCommand]:
        """Return commands that give another engine this one's renamed and retired labels."""
        return Curator(self._runner, self.tenants, None).commands()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return all but `database` that is needed to continue. The models' arrays are views."""
        joiner, held = self._joiner.state()
        meta = {
            "settings": msgspec.to_builtins(self.settings),
            "models": {n: msgspec.to_builtins(m.settings) for n, m in self._models.items()},
            "encoder": self._encoder_digest,
            "learned": self.learned,
            **msgspec.to_builtins(self._counts),
            "last_label_time": self._runner.last_label_time,
            "retired": sorted(self._taxonomy.retired),
            "aliases": self._taxonomy.aliases(),
            "joiner": joiner,
            "reviews": self._runner.reviews.state(),
        }
        arrays = {"held": held} | {f"metrics.{n}": a for n, a in self.scoreboard.state().items()}
        if self.tenants.field:
            meta["tenants"] = self.tenants.state()
            arrays["tenant_scores"] = self._runner.tenant_scores.state()
        if self.settings.label_shard:
            meta["share"] = self._runner.share.state()
        for name, model in self._models.items():
            arrays |= {f"model.{name}.{part}": a for part, a in model.arrays().items()}
            policy = self._runner.policies[name].state()
            arrays |= {f"policy.{name}.{part}": a for part, a in policy.items()}
        return meta, arrays

    @classmethod
    def from_state(
        cls,
        meta: Mapping[str, Any],
        arrays: Mapping[str, Array],
        settings: EngineSettings | None = None,
        frozen: bool = False,
        database: ItemDatabase | None = None,
    ) -> Self:
        """Continue from `state()`, under the saved settings unless others are given.

        Challengers may come, go, or become the published model. A frozen engine adopts the
        published model's arrays, only predicts and scores, and starts with empty counters.
        """
        try:
            saved = msgspec.convert(meta["settings"], EngineSettings)
            settings = fit_to_saved(settings, saved) if settings else saved
            if frozen:
                settings = replace(settings, challengers=(), replicas=False)
            models = load_models(meta["models"], saved, settings, arrays, frozen)
            taxonomy = Taxonomy(meta["retired"], meta["aliases"], settings.hierarchy)
            engine = cls(settings, models, taxonomy, database)
            if settings.tenant_field:
                engine.tenants.restore(meta["tenants"])
            if "share" in meta:
                engine._runner.share.restore(meta["share"])
            for name, policy in engine._runner.policies.items():
                if evidence := with_prefix(f"policy.{name}.", arrays):
                    policy.restore(evidence)
            engine._encoder_digest = meta.get("encoder")
            engine._runner.learning = not frozen
            engine._runner.learned = meta["learned"]
            if not frozen:
                engine._resume(meta, arrays, saved)
            engine.first_report = engine.report()
        except (KeyError, IndexError, TypeError, ValueError, msgspec.DecodeError) as error:
            raise StateError(f"the saved engine cannot be read: {error!r}") from error
        return engine

    def _resume(
        self, meta: Mapping[str, Any], arrays: Mapping[str, Array], saved: EngineSettings
    ) -> None:
        self._counts = Counts(dict(meta["events"]), meta["abstained"], meta.get("empty_labels", 0))
        self._runner.last_label_time = meta["last_label_time"]
        self.scoreboard.restore(with_prefix("metrics.", arrays))
        if self.tenants.field:
            self._runner.tenant_scores.restore(arrays["tenant_scores"])
        if "reviews" in meta:
            self._runner.reviews.restore(meta["reviews"])
        self._joiner.restore(meta["joiner"], arrays["held"], saved)


def _with_rejections_as_verdicts(events: EventBatch) -> EventBatch:
    """Rejected labels with no `labels` beside them say that no other label is known yet."""
    if not any(events.rejected):
        return events
    labels, partial = list(events.labels), list(events.partial)
    for row in compress(range(len(events)), events.rejected):
        if labels[row] is None:
            labels[row], partial[row] = [], True
    return replace(events, labels=labels, partial=partial)
