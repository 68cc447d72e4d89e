"""Takes a plan's steps: the models rank and learn, the policies decide, the scoreboard scores."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from streamxml.decisions.evidence import find_hits
from streamxml.decisions.policy import Outcomes, Policy
from streamxml.engine.plan import Plan
from streamxml.engine.rankings import rekey, stack
from streamxml.engine.settings import EngineSettings
from streamxml.events.predictions import Rankings
from streamxml.kernels.types import Longs, Records
from streamxml.labels.sets import hash_labels
from streamxml.labels.taxonomy import Taxonomy
from streamxml.metrics.batch import RANKED, RECEIPT, UNRANKED, Revisions, Truth
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise

_PUBLISHED, _RANKED = range(2)
"""An entry holds two rankings by each model: after its policy, and before."""


class Answers(NamedTuple):
    """The published model's answers to a plan's items."""

    rows: list[int]
    versions: list[int]
    rankings: Rankings
    compared: Records
    candidates: Rankings


class Runner:
    def __init__(
        self, settings: EngineSettings, models: Mapping[str, Model], taxonomy: Taxonomy
    ) -> None:
        self._settings = settings
        self._taxonomy = taxonomy
        self.models = models
        self.policies = {name: Policy(settings.top_k) for name in models}
        self.scoreboard = Scoreboard(settings.metrics, list(models), settings.metrics_budget)
        self.learning = True
        self.learned = 0
        self.last_label_time = 0.0

    def run(self, plan: Plan, now: float) -> Answers:
        # 1. Every model ranks each step, and then learns its labels.
        steps = plan.steps()
        tokens = tokenise(steps, self.learning, plan.replaced)
        tokens.learn[plan.unlearned] = False
        ranked = [model.step(tokens, self._settings.top_k) for model in self.models.values()]
        versions = self.learned + tokens.learn.cumsum() - tokens.learn
        self.learned += int(tokens.learn.sum())

        # 2. Each verdict meets the ranking of its item, which may be from an earlier plan.
        scored, truth = plan.truth(steps, tokens.labels)
        revisions = self._revisions(plan, scored)
        results, places = self._results(plan)
        results[: len(plan), _RANKED] = stack(ranked)

        # 3. The policies decide what to publish, each step by the verdicts before it.
        own = self._current(results[places[scored], _RANKED], plan)
        calibrated = self._calibrate(ranked, scored, truth, revisions, own)
        published = [rankings.above(self._settings.threshold) for rankings in calibrated]
        results[: len(plan), _PUBLISHED] = stack(published)

        # 4. What was published is scored.
        shown = self._current(_as_served(plan, results[places, _PUBLISHED])[scored], plan)
        receipts = self.scoreboard.score(truth, shown, now, revisions)
        if not math.isnan(now) and (len(scored) or tokens.learn.any()):
            self.last_label_time = now

        # 5. Held items keep their results for later feedback.
        _keep(plan, results, published[0], receipts[np.searchsorted(scored, list(plan.scoring))])
        items = plan.item_steps()
        return Answers(
            plan.rows,
            versions[items].tolist(),
            published[0].take(items),
            results[items, _PUBLISHED],
            calibrated[0].take(items),
        )

    def _results(self, plan: Plan) -> tuple[Records, Longs]:
        """Return a table of rankings, [rows, 2, models, k], and the row that each step scores.

        It has a blank row for each step, and then the rankings that were held from earlier plans.
        """
        step_of = {id(entry): step for step, entry in plan.kept.items()}
        places = list(range(len(plan)))
        held: list[bytes] = []
        for step, scoring in plan.scoring.items():
            places[step] = step_of.get(id(scoring.entry), len(plan) + len(held))
            if places[step] >= len(plan):
                held.append(scoring.entry.rankings)
        shape = 2, len(self.models), self._settings.top_k
        table = bytearray(len(plan) * math.prod(shape) * RANKED.itemsize) + b"".join(held)
        return np.frombuffer(table, RANKED).reshape(-1, *shape), np.array(places, np.int64)

    def _revisions(self, plan: Plan, scored: Longs) -> Revisions:
        revisions = Revisions.none(len(scored), len(self.models))
        corrections = {step: x for step, x in plan.scoring.items() if x.receipt}
        if not corrections:
            return revisions
        packed = b"".join(x.receipt for x in corrections.values())
        receipts = np.frombuffer(packed, RECEIPT).reshape(len(corrections), -1)
        revisions.receipts[np.searchsorted(scored, list(corrections))] = receipts
        labels = [
            corrections[step].labels if step in corrections else () for step in scored.tolist()
        ]
        return revisions._replace(labels=hash_labels(labels))

    def _current(self, rankings: Records, plan: Plan) -> Records:
        """Return rankings in which held labels go by their present names."""
        if self._taxonomy and plan.scoring:
            rekey(rankings, self._taxonomy.key_changes())
        return rankings

    def _calibrate(
        self,
        ranked: list[Rankings],
        scored: Longs,
        truth: Truth,
        revisions: Revisions,
        own: Records,
    ) -> list[Rankings]:
        policies = list(self.policies.values())
        if not self.learning:
            return [x.calibrate(r) for x, r in zip(policies, ranked, strict=True)]
        numbers, corrects = revisions.numbers(self.scoreboard.scored), revisions.corrects()
        hits, calibrated = find_hits(truth.labels, own), []
        for model, policy in enumerate(policies):
            scores = own["score"][:, model]
            weights = ~truth.partial & (scores[:, 0] != UNRANKED)
            outcomes = Outcomes(scored, numbers, corrects, scores, hits[:, model], weights)
            calibrated.append(policy.step(ranked[model], outcomes))
        return calibrated


def _as_served(plan: Plan, rankings: Records) -> Records:
    """Put what a replica published in place of the first model's ranking, for each step."""
    for step, scoring in plan.scoring.items():
        if scoring.served:
            rankings[step, 0] = np.frombuffer(scoring.served, RANKED)
    return rankings


def _keep(plan: Plan, results: Records, published: Rankings, receipts: Records) -> None:
    for entry, rankings in zip(plan.kept.values(), _rows(results[list(plan.kept)]), strict=True):
        entry.rankings = rankings
    for scoring, receipt in zip(plan.scoring.values(), _rows(receipts), strict=True):
        scoring.entry.receipt = receipt
    if waiting := [step for step, entry in plan.kept.items() if entry.published is None]:
        for step, labels in zip(waiting, published.take(np.array(waiting)).labels(), strict=True):
            plan.kept[step].published = tuple(scored.label for scored in labels)


def _rows(table: Records) -> Iterable[bytes]:
    """Return the bytes of each row."""
    size = math.prod(table.shape[1:]) * table.itemsize
    return np.frombuffer(table.tobytes(), f"V{size}").tolist()
