"""The engine: inputs in, predictions out, and always test before train."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamxml.codecs import predictions as wire
from streamxml.engine.explain import add_reasons
from streamxml.engine.joiner import Joiner
from streamxml.engine.plan import Plan, labels_to_find
from streamxml.engine.rankings import Ranked, rekey
from streamxml.engine.report import EVENT_OUTCOMES, ModelReport, Report
from streamxml.engine.saved import load_models
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.events.event import Event
from streamxml.events.predictions import Input, LabelCommand, Prediction, Served, Tombstone
from streamxml.kernels.types import Array, Records
from streamxml.labels.taxonomy import Taxonomy
from streamxml.metrics.batch import RANKED, pack_truth
from streamxml.metrics.quality import LabelQuality
from streamxml.metrics.scoreboard import Scoreboard, with_prefix
from streamxml.metrics.settings import LabelCounts
from streamxml.model.model import Model


class Engine:
    """Runs the models, the metrics and the feedback join. It is not thread safe.

    The same inputs give the same outputs and state, however they are cut into batches. Where a
    method takes `now`, that only ages the rolling window and dates the last label.
    """

    def __init__(self, settings: EngineSettings, saved: Mapping[str, Model] | None = None) -> None:
        self.settings = settings
        self.learned = 0
        self._models = {
            name: saved[name] if saved and name in saved else Model(model)
            for name, model in settings.models().items()
        }
        self._name = next(iter(self._models))
        self._frozen = False
        self._taxonomy = Taxonomy()
        self._joiner = Joiner(settings, self._taxonomy)
        self._scores = Scoreboard(settings.metrics, list(self._models), settings.metrics_budget)
        self._events = dict.fromkeys(EVENT_OUTCOMES, 0)
        self._abstained = 0
        self._last_label_time = 0.0
        self.first_report = self.report()
        """The figures that this object started from: zeros, or those of the saved state."""

    def process(self, inputs: Sequence[Input], now: float = math.nan) -> list[bytes | None]:
        """Take inputs in order, and return for each the JSON of its `Prediction`, if any."""
        if events := self._all_plain(inputs):
            return self._process_plain(events, now)
        outputs: list[bytes | None] = [None] * len(inputs)
        plan = Plan(self.learned, not self._frozen)
        for position, item in enumerate(inputs):
            if type(item) is Event:
                if item.labels is None and item.rejected:
                    item = replace(item, labels=[], partial=True)
                if item.text is not None or item.features is not None:
                    self._plan_item(item, position, plan)
                else:
                    self._plan_feedback(item, plan)
            elif isinstance(item, LabelCommand):
                self._run(plan, outputs, now)
                plan = Plan(self.learned, not self._frozen)
                self._curate(item)
            elif isinstance(item, Served):
                self._events["served"] += 1
                if self.settings.replicas:
                    self._joiner.served(item, plan)
            elif isinstance(item, Tombstone):
                self._events["tombstone"] += 1
                if item.id is not None:
                    self._joiner.forget(item.id)
        self._run(plan, outputs, now)
        return outputs

    def _all_plain(self, inputs: Sequence[Input]) -> list[Event]:
        """Return the inputs if all are fully labelled items and nothing needs a look-up."""
        if self._frozen or self.settings.replicas or self._taxonomy or self._joiner.held.entries:
            return []
        events = [
            x
            for x in inputs
            if type(x) is Event
            and x.labels is not None
            and (x.text is not None or x.features is not None)
            and not (x.known or x.partial)
        ]
        return events if len(events) == len(inputs) else []

    def _process_plain(self, events: list[Event], now: float) -> list[bytes | None]:
        """Do what `process` does, for the common batch that needs no plan."""
        self._joiner.held.clock.see_all([event.ts for event in events if event.ts is not None])
        # These come first, while the events are still in the processor's cache.
        blanks = wire.blanks(events, self._name, count(self.learned))
        truth, names = pack_truth([event.labels or [] for event in events], [False] * len(events))
        rankings, answer = self._rank(events)
        self._scores.score(truth, names, rankings, now)
        self._events["labelled"] += len(events)
        self.learned += len(events)
        self._note_labels(now)
        self._abstained += answer.abstentions(slice(None))
        return [*answer.as_json(slice(None), blanks)]

    def _plan_item(self, event: Event, position: int, plan: Plan) -> None:
        held, taxonomy, replicas = self._joiner.held, self._taxonomy, self.settings.replicas
        if event.ts is not None:
            held.advance(event.ts)
        if taxonomy.retired or taxonomy.aliases:
            event = taxonomy.translate(event)
        step = plan.step(event, None if replicas else position)
        unlabelled = event.labels is None
        self._events["unlabelled" if unlabelled else "labelled"] += 1
        waits = unlabelled or replicas or (held.entries and str(event.id) in held.entries)
        if waits and event.id is not None and not self._frozen:
            self._joiner.item(event, step, plan)
        elif (labels := labels_to_find(event)) is not None:
            plan.score(labels, event.partial, step)

    def _plan_feedback(self, event: Event, plan: Plan) -> None:
        if event.labels is None or event.id is None:
            self._events["empty"] += 1
            return
        self._events["feedback"] += 1
        if not self._frozen:
            self._joiner.feedback(event, plan)

    def _curate(self, command: LabelCommand) -> None:
        self._events["command"] += 1
        label, new_name = self._taxonomy.apply(command, self._models.values())
        if new_name is not None:
            self._scores.rename(label, new_name)
        elif command.action == "retire":
            self._scores.labels.forget(label)

    def _run(self, plan: Plan, outputs: list[bytes | None], now: float) -> None:
        rankings, answer = self._rank(plan.steps)
        if plan.published:
            positions, steps, versions = map(list, zip(*plan.published, strict=True))
            blanks = wire.blanks([plan.steps[at] for at in steps], self._name, versions)
            self._abstained += answer.abstentions(steps)
            for position, prediction in zip(positions, answer.as_json(steps, blanks), strict=True):
                outputs[position] = prediction
        for step, entry in plan.kept:
            entry.rankings = rankings[step].tobytes()
        if plan.labels:
            truth, names = pack_truth(plan.labels, plan.partial)
            self._scores.score(truth, names, self._to_score(plan, rankings), now)
        if plan.labels or plan.learned > self.learned:
            self._note_labels(now)
        self.learned = plan.learned

    def _rank(self, events: Sequence[Event]) -> tuple[Records, Ranked]:
        """Step every model. Return all their rankings, and the published model's answer."""
        k, threshold = self.settings.top_k, self.settings.threshold
        answers = [Ranked(model, events, k, threshold) for model in self._models.values()]
        rankings = np.empty((len(events), len(answers), k), RANKED)
        for column, answer in enumerate(answers):
            answer.copy_to(rankings[:, column])
        return rankings, answers[0]

    def _note_labels(self, now: float) -> None:
        if not math.isnan(now):
            self._last_label_time = now

    def _to_score(self, plan: Plan, rankings: Records) -> Records:
        """Return the rankings that were published for the events that the plan scores."""
        scored = np.empty((len(plan.labels), *rankings.shape[1:]), RANKED)
        if plan.steps:
            rankings.take(plan.scored_steps, axis=0, out=scored)
        if plan.late:
            packed = bytearray().join(
                served + entry.rankings[len(served) :] for _, entry, served in plan.late
            )
            late = np.frombuffer(packed, RANKED).reshape(-1, *rankings.shape[1:])
            if self._taxonomy:
                rekey(late, self._taxonomy.key_changes)
            scored[[place for place, _, _ in plan.late]] = late
        return scored

    def predict(
        self, events: Sequence[Event], explain: bool = False, k: int | None = None
    ) -> list[Prediction]:
        """Return the published model's predictions. Labels are ignored, and nothing changes."""
        if not events:
            return []
        model = self._models[self._name]
        questions = [self._taxonomy.translate(replace(event, labels=None)) for event in events]
        answers = Ranked(model, questions, k or self.settings.top_k, self.settings.threshold)
        predictions = []
        for event, labels in zip(questions, answers.labels(), strict=True):
            if explain:
                add_reasons(model, event, labels)
            predictions.append(Prediction(event.id, labels, self._name, self.learned, event.source))
        return predictions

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
                labels=model.label_count,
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
            "aliases": dict(self._taxonomy.aliases),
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
            engine = cls(settings, load_models(meta["models"], saved, settings, arrays, frozen))
            engine._frozen = frozen
            engine.learned = meta["learned"]
            engine._taxonomy.retired.update(meta["retired"])
            engine._taxonomy.aliases.update(meta["aliases"])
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
