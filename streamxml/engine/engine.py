"""The engine: events in, predictions out, and always test before train."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamxml.engine.explain import find_reasons
from streamxml.engine.held import Held
from streamxml.engine.joiner import Joiner
from streamxml.engine.plan import Plan
from streamxml.engine.rankings import rekey, stack
from streamxml.engine.report import EVENT_OUTCOMES, ModelReport, Report
from streamxml.engine.saved import load_models
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch, Served
from streamxml.kernels.types import Array, Records
from streamxml.labels.sets import hash_labels
from streamxml.labels.taxonomy import Taxonomy
from streamxml.metrics.batch import RANKED, Truth
from streamxml.metrics.quality import LabelQuality
from streamxml.metrics.scoreboard import Scoreboard, with_prefix
from streamxml.metrics.settings import LabelCounts
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise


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
    ) -> None:
        self.settings = settings
        self.learned = 0
        self._models = {
            name: saved[name] if saved and name in saved else Model(model)
            for name, model in settings.models().items()
        }
        self._name = next(iter(self._models))
        self._frozen = False
        self._taxonomy = taxonomy or Taxonomy()
        self._joiner = Joiner(settings, self._taxonomy)
        self._scores = Scoreboard(settings.metrics, list(self._models), settings.metrics_budget)
        self._events = dict.fromkeys(EVENT_OUTCOMES, 0)
        self._abstained = 0
        self._last_label_time = 0.0
        self.first_report = self.report()
        """The figures that this object started from: zeros, or those of the saved state."""

    def process(self, events: EventBatch, now: float = math.nan) -> PredictionBatch:
        """Predict each item, and then score and learn whatever labels the events bring."""
        events = self._taxonomy.translate(_with_rejections_as_verdicts(events))
        self._count(events)
        plan = Plan.of_items(events) if self._frozen else self._joiner.plan(events)
        steps = plan.steps()
        tokens = tokenise(steps, learn=not self._frozen)
        k, threshold = self.settings.top_k, self.settings.threshold
        by_model = [model.step(tokens, k).above(threshold) for model in self._models.values()]

        rankings = stack(by_model)
        for step, entry in plan.kept:
            entry.rankings = rankings[step].tobytes()
        rankings[list(plan.late)] = self._held_rankings(plan.late.values())
        scored, truth = plan.truth(steps, tokens.labels)
        self._scores.score(truth, rankings[scored], now)

        versions = self.learned + tokens.learn.cumsum() - tokens.learn
        self.learned += int(tokens.learn.sum())
        if len(scored) or tokens.learn.any():
            self._note_labels(now)

        rows = np.array(plan.rows, np.int64)
        published = np.flatnonzero((rows < len(events)) & (not self.settings.replicas))
        answers, answered = by_model[0].take(published), rows[published].tolist()
        self._abstained += int(np.count_nonzero(answers.counts == 0))
        ids, sources = ([column[row] for row in answered] for column in (events.id, events.source))
        versions = versions[published].tolist()
        return PredictionBatch(answered, ids, sources, self._name, versions, answers)

    def predict(
        self,
        events: EventBatch,
        *,
        k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> PredictionBatch:
        """Return the published model's predictions. Labels are ignored, and nothing changes."""
        model, events = self._models[self._name], self._taxonomy.translate(events)
        rankings = model.step(tokenise(events, learn=False), k or self.settings.top_k)
        rankings = rankings.above(self.settings.threshold if threshold is None else threshold)
        reasons = None
        if explain:
            names = ([x.label for x in labels] for labels in rankings.labels())
            reasons = [find_reasons(model, *pair) for pair in zip(events, names, strict=True)]
        rows, versions = range(len(events)), [self.learned] * len(events)
        return PredictionBatch(
            rows, events.id, events.source, self._name, versions, rankings, reasons
        )

    def apply(self, commands: Iterable[LabelCommand]) -> None:
        """Change the taxonomy."""
        taxonomy, registries = self._taxonomy, [model.labels for model in self._models.values()]
        moves = []
        for command in commands:
            self._events["command"] += 1
            label = taxonomy.present_name(command.label)
            if command.to is not None:
                new = taxonomy.move(label, command.to, command.action == "rename", registries)
                moves += [(label, new)] if new != label else []
            elif command.text is not None:
                for model in self._models.values():
                    model.describe(label, command.text)
                if label in taxonomy.retired:  # The description may have just registered it.
                    taxonomy.retire(label, registries)
            elif command.action == "retire":
                taxonomy.retire(label, registries)
                self._scores.labels.forget(label)
            else:
                taxonomy.restore(label, registries)
        if moves:
            self._scores.rename(moves)

    def score_served(self, served: Sequence[Served], now: float = math.nan) -> None:
        """Take what replicas published, to be scored in place of this engine's own rankings."""
        self._events["served"] += len(served)
        if self.settings.replicas and (due := list(filter(None, map(self._joiner.served, served)))):
            labels = hash_labels([event.labels or () for event, _ in due])
            truth = Truth(labels, np.array([event.partial for event, _ in due]))
            self._scores.score(truth, self._held_rankings((x, x.served) for _, x in due), now)
            self._note_labels(now)

    def _count(self, events: EventBatch) -> None:
        is_item = np.array(events.has_content(), np.bool_)
        has_labels = np.array([labels is not None for labels in events.labels], np.bool_)
        for outcome, flags in ("labelled", has_labels), ("unlabelled", ~has_labels):
            self._events[outcome] += int(np.count_nonzero(is_item & flags))
        for row in np.flatnonzero(~is_item).tolist():
            is_feedback = has_labels[row] and events.id[row] is not None
            outcome = "feedback" if is_feedback else "empty"
            self._events["tombstone" if events.tombstone[row] else outcome] += 1

    def _held_rankings(self, entries: Iterable[tuple[Held, bytes]]) -> Records:
        """Return what was predicted for held items, with what a replica served as the first."""
        packed = bytearray().join(served + x.rankings[len(served) :] for x, served in entries)
        rankings = np.frombuffer(packed, RANKED).reshape(-1, len(self._models), self.settings.top_k)
        if self._taxonomy:
            rekey(rankings, self._taxonomy.key_changes())
        return rankings

    def _note_labels(self, now: float) -> None:
        if not math.isnan(now):
            self._last_label_time = now

    def freeze(self, counts: LabelCounts) -> None:
        """Begin a held-out test: stop learning, clear the figures and fix the propensities."""
        self._frozen = True
        metrics = replace(self.settings.metrics, label_counts=counts)
        self._scores = Scoreboard(metrics, list(self._models), self.settings.metrics_budget)

    def prune(self, threshold: float) -> None:
        """Drop the published model's small weights, and what it keeps only to learn from."""
        self._models[self._name].prune(threshold)

    def report(self, now: float = math.nan) -> Report:
        models = [
            ModelReport(
                name=name,
                window=self._scores.recent(name, now),
                total=self._scores.total(name),
                labels=len(model.labels),
                memory=model.memory(),
                evictions=model.evictions(),
            )
            for name, model in self._models.items()
        ]
        return Report(
            models=models,
            learned=self.learned,
            events=dict(self._events),
            abstained=self._abstained,
            joins=dict(self._joiner.joins),
            held=len(self._joiner.held.entries),
            delay_counts=list(self._joiner.delay_counts),
            delay_seconds=self._joiner.delay_seconds,
            last_label_time=self._last_label_time,
            drifts=self._scores.drift.drifts,
            retired=len(self._taxonomy.retired),
            memory={
                "models": sum(sum(model.memory.values()) for model in models),
                "held items": self._joiner.held.nbytes,
                "metrics": self._scores.nbytes,
            },
            memory_budget=self.settings.memory,
        )

    def label_quality(self) -> list[LabelQuality]:
        """Return how the frequent labels have fared, the most frequent first."""
        return self._scores.labels.qualities()

    def label_commands(self) -> list[LabelCommand]:
        """Return commands that give another engine this one's renamed and retired labels."""
        return self._taxonomy.commands()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return everything needed to continue. The models' arrays are views, not copies."""
        joiner, held = self._joiner.state()
        meta = {
            "settings": msgspec.to_builtins(self.settings),
            "models": {n: msgspec.to_builtins(m.settings) for n, m in self._models.items()},
            "learned": self.learned,
            "events": dict(self._events),
            "abstained": self._abstained,
            "last_label_time": self._last_label_time,
            "retired": sorted(self._taxonomy.retired),
            "aliases": self._taxonomy.aliases(),
            "joiner": joiner,
        }
        arrays = {"held": held} | {f"metrics.{n}": a for n, a in self._scores.state().items()}
        for name, model in self._models.items():
            arrays |= {f"model.{name}.{part}": a for part, a in model.arrays().items()}
        return meta, arrays

    @classmethod
    def from_state(
        cls,
        meta: Mapping[str, Any],
        arrays: Mapping[str, Array],
        settings: EngineSettings | None = None,
        frozen: bool = False,
    ) -> Self:
        """Continue from `state()`, under the saved settings unless others are given.

        Challengers may come, go, or become the published model. A frozen engine adopts the
        published model's arrays, only predicts and scores, and starts with empty counters.
        """
        try:
            saved = msgspec.convert(meta["settings"], EngineSettings)
            settings = settings or saved
            if frozen:
                settings = replace(settings, challengers=(), replicas=False)
            models = load_models(meta["models"], saved, settings, arrays, frozen)
            engine = cls(settings, models, Taxonomy(meta["retired"], meta["aliases"]))
            engine._frozen = frozen
            engine.learned = meta["learned"]
            if not frozen:
                engine._resume(meta, arrays, saved)
            engine.first_report = engine.report()
        except (KeyError, IndexError, TypeError, ValueError, msgspec.DecodeError) as error:
            raise StateError(f"the saved engine cannot be read: {error!r}") from error
        return engine

    def _resume(
        self, meta: Mapping[str, Any], arrays: Mapping[str, Array], saved: EngineSettings
    ) -> None:
        self._events.update(meta["events"])
        self._abstained, self._last_label_time = meta["abstained"], meta["last_label_time"]
        self._scores.restore(with_prefix("metrics.", arrays))
        self._joiner.restore(meta["joiner"], arrays["held"])
        before, after = list(saved.models()), list(self._models)
        if (before, saved.top_k) != (after, self.settings.top_k):
            self._joiner.reshape(before, after)


def _with_rejections_as_verdicts(events: EventBatch) -> EventBatch:
    """Rejected labels with no `labels` beside them say that no other label is known yet."""
    labels, partial = list(events.labels), list(events.partial)
    for row in compress(range(len(events)), events.rejected):
        if labels[row] is None:
            labels[row], partial[row] = [], True
    return replace(events, labels=labels, partial=partial)
