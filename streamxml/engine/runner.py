"""Takes a plan's steps: the models rank and learn, the policies decide, the scoreboard scores."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from streamxml.decisions.candidates import Candidates, best_labels
from streamxml.decisions.evidence import Outcomes
from streamxml.decisions.policies import Policies, bytes_per_tenant
from streamxml.decisions.policy import Decisions, decide
from streamxml.engine.held_results import Layout, Results
from streamxml.engine.label_share import LabelShare
from streamxml.engine.plan import Plan
from streamxml.engine.reviews import Reviews
from streamxml.engine.settings import HIERARCHY_DEPTH, EngineSettings
from streamxml.events.event import EventBatch
from streamxml.events.namespaces import number_of
from streamxml.events.predictions import Rankings, Review
from streamxml.kernels.types import Longs, Records
from streamxml.labels.hierarchy import Hierarchy
from streamxml.labels.sets import LabelSets, hash_labels
from streamxml.labels.taxonomy import Taxonomy
from streamxml.metrics import by_tenant
from streamxml.metrics.batch import Truth
from streamxml.metrics.scoreboard import Scoreboard
from streamxml.metrics.scoring import grade
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise

_NAME_BYTES = 512
_STALE_LABELS = 1000
"""The hierarchy is made again when it has this many more than twice the models' labels."""


class Answers(NamedTuple):
    """The published model's answers to a plan's items."""

    rows: list[int]
    versions: list[int]
    decisions: Decisions
    compared: Records
    reviews: list[tuple[int, Review]]


class Runner:
    def __init__(
        self, settings: EngineSettings, models: Mapping[str, Model], taxonomy: Taxonomy
    ) -> None:
        self.settings = settings
        self.taxonomy = taxonomy
        self.share = LabelShare(settings, taxonomy)
        self._layout = Layout.of(settings)
        self._cuts = bool(settings.threshold or settings.precision)
        self.models = models
        rule = self._layout.width, settings.threshold, settings.precision
        self.policies = {name: Policies(*rule, settings.policies_by_tenant) for name in models}
        self.bytes_per_tenant = _NAME_BYTES + by_tenant.BYTES_PER_TENANT
        if settings.policies_by_tenant:
            self.bytes_per_tenant += len(models) * bytes_per_tenant(self._layout.width)
        self.most_tenants = min(
            settings.tenants_budget // self.bytes_per_tenant,
            *(model.most_tenants for model in models.values()),
        )
        self.tenant_scores = by_tenant.TenantScores(self.most_tenants, settings.metrics.window)
        self.reviews = Reviews(settings)
        self.scoreboard = Scoreboard(settings.metrics, list(models), settings.metrics_budget)
        self.hierarchy = self._known_hierarchy()
        self.learning = True
        self.learned = 0
        self.last_label_time = 0.0

    def run(self, plan: Plan, now: float) -> Answers:
        # 1. Every model ranks each step, and then learns its labels.
        steps, items = plan.steps(), plan.item_steps()
        unstated = self.unstated(steps)
        taught = self.share.of(steps)
        tokens = tokenise(taught, self.learning, plan.replaced, unstated)
        tokens.learn[plan.unlearned] = False
        depth = self.settings.depth(self._layout.k)
        ranked = [self.share.step(model, tokens, depth) for model in self.models.values()]
        versions = self.learned + tokens.learn.cumsum() - tokens.learn
        self.learned += int(tokens.learn.sum())

        # 2. Each verdict meets the candidates of its item, which may be from an earlier plan.
        true = tokens.labels if taught is steps else hash_labels([x or () for x in steps.labels])
        scored, truth = self.truth(plan, steps, true, unstated)
        results = Results(plan, self._layout, self.taxonomy.key_changes())
        revisions = results.revisions(scored)
        candidates = [self._candidates(labels, self._layout.k, self._cuts) for labels in ranked]
        for model, own in enumerate(candidates):
            own.copy_to(results.candidates[: len(plan), model])
        judged = results.judged(scored)
        grades, weights = grade(truth, judged["key"]), results.weights(scored) * ~truth.partial

        # 3. The policies decide what to publish, each step by the verdicts before it.
        numbers, corrects = revisions.numbers(self.scoreboard.scored), revisions.corrects()
        decisions = []
        for model, policy in enumerate(self.policies.values()):
            outcomes = Outcomes(numbers, corrects, judged[:, model], grades[:, model], weights)
            if self.learning:
                rules = policy.follow(tokens.tenants, candidates[model], items, scored, outcomes)
            else:
                rules = policy.rules(tokens.tenants)
            decisions.append(decide(ranked[model], candidates[model], rules, self._layout.k))
            results.publish(model, decisions[model].published)
        reviews = (
            self.reviews.choose(plan, steps, ranked[0], decisions[0], versions)
            if plan.reviewable
            else []
        )

        # 4. What was published is scored, and held items keep their results for later feedback.
        best = best_labels(judged[:, 0])
        receipts = self.scoreboard.score(truth, results.shown(scored), now, revisions, best)
        if self.settings.tenant_field:
            self.tenant_scores.add(tokens.tenants[scored], receipts, revisions.receipts)
        results.hold(decisions[0].published, scored, receipts)
        if not math.isnan(now) and (len(scored) or tokens.learn.any()):
            self.last_label_time = now
        answers, compared = decisions[0].take(items), results.published.take(items, axis=0)
        return Answers(plan.rows, versions[items].tolist(), answers, compared, reviews)

    def predict(self, name: str, events: EventBatch, k: int, threshold: float | None) -> Decisions:
        """Decide as `run` would now, and change nothing."""
        tokens = tokenise(events, learn=False)
        labels = self.share.step(self.models[name], tokens, self.settings.depth(k))
        rules = self.policies[name].rules(tokens.tenants)
        if threshold is not None:
            rules = [(first, rule._replace(threshold=threshold)) for first, rule in rules]
        cuts = self._cuts if threshold is None else threshold > 0
        return decide(labels, self._candidates(labels, k, cuts), rules, k)

    def forget(self, namespace: str) -> None:
        """Drop all that was learned of a tenant, and all that was counted under its labels."""
        number, scoreboard = number_of(namespace), self.scoreboard
        names = {name for model in self.models.values() for name in model.labels.names()}
        names.update(scoreboard.labels.names())
        scoreboard.forget([name for name in names if name.startswith(namespace)])
        self.tenant_scores.forget(number)
        self.taxonomy.forget(namespace)
        for name, model in self.models.items():
            model.forget(number)
            self.policies[name].forget(number)
        self.hierarchy = self._known_hierarchy()

    def truth(
        self, plan: Plan, steps: EventBatch, labels: LabelSets, unstated: Mapping[int, list[str]]
    ) -> tuple[Longs, Truth]:
        """Return the steps to score, and what their predictions should hold."""
        scored, truth = plan.truth(steps, labels)
        if self.hierarchy is None:
            return scored, truth
        above = [self.hierarchy.above(steps.labels[step] or ()) for step in scored.tolist()]
        below = [unstated.get(step, ()) for step in scored.tolist()]
        return scored, truth._replace(ancestors=hash_labels(above), unstated=hash_labels(below))

    def note_labels(self, labels: Iterable[str]) -> None:
        if self.hierarchy is not None:
            self.hierarchy.add(labels)

    def _candidates(self, labels: Rankings, k: int, has_threshold: bool) -> Candidates:
        settings = self.settings
        if settings.hierarchy and has_threshold:
            return Candidates.with_ancestors(labels, settings.hierarchy, k + HIERARCHY_DEPTH)
        return Candidates.flat(labels.first(k))

    def unstated(self, steps: EventBatch) -> dict[int, list[str]]:
        """Return, for each step whose verdict stops at an inner node, the nodes under that."""
        if self.hierarchy is None:
            return {}
        known = sum(len(model.labels) for model in self.models.values())
        if len(self.hierarchy) > 2 * known + _STALE_LABELS:
            self.hierarchy = self._known_hierarchy()
        assert self.hierarchy is not None
        unstated = {}
        for step, labels in enumerate(steps.labels):
            self.hierarchy.add(labels or ())
            if labels and (below := self.hierarchy.unstated(labels)):
                unstated[step] = below
        return unstated

    def _known_hierarchy(self) -> Hierarchy | None:
        if not self.settings.hierarchy:
            return None
        labels = (name for model in self.models.values() for name in model.labels.names())
        return Hierarchy(self.settings.hierarchy, labels)
