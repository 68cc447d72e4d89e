"""The items that go to a person, and the list of those that still wait for one."""

from collections import OrderedDict
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from streamxml.decisions.policy import Decisions
from streamxml.decisions.review import Reviewer
from streamxml.engine.plan import Plan
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import EventBatch
from streamxml.events.predictions import Rankings, Review, ScoredLabel
from streamxml.items.entry import decode_content
from streamxml.items.store import ItemStore
from streamxml.kernels.types import Longs
from streamxml.labels.taxonomy import Taxonomy

LISTED = 1000
"""How many of the latest reviews are remembered for the page."""


class Reviews:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self.reviewer = Reviewer(settings.review_budget, settings.audit, settings.model.seed)
        self._latest: OrderedDict[str, Review] = OrderedDict()
        """Without their content, which the item store has."""

    def choose(
        self, plan: Plan, steps: EventBatch, ranked: Rankings, decisions: Decisions, versions: Longs
    ) -> list[tuple[int, Review]]:
        """Return the reviews among the plan's unlabelled items, each with its item's row."""
        waiting = np.array(plan.reviewable, np.int64)
        answered = decisions.published.counts[waiting] > 0
        choices = self.reviewer.choose(ranked.scores[waiting], answered)
        for step, (reason, chance) in zip(plan.reviewable, choices, strict=True):
            if self._settings.audit:  # Labels that come unasked are no fair sample.
                plan.kept[step].weight = 1 / chance if reason else 0.0
        reasons = {
            step: why for step, (why, _) in zip(plan.reviewable, choices, strict=True) if why
        }
        sent = np.array(list(reasons), np.int64)
        rows = np.searchsorted(plan.item_steps(), sent).tolist()
        shown = decisions.published.take(sent).labels(), decisions.suggestions().take(sent).labels()
        reviews = []
        for step, row, predictions, suggestions in zip(reasons, rows, *shown, strict=True):
            review = Review(
                id=steps.id[step],
                text=steps.text[step],
                features=steps.features[step],
                predictions=predictions,
                suggestions=suggestions,
                reason=reasons[step],
                model_version=int(versions[step]),
                source=steps.source[step],
            )
            reviews.append((plan.rows[row], review))
            self._remember(replace(review, text=None, features=None))
        return reviews

    def _remember(self, review: Review) -> None:
        self._latest.pop(str(review.id), None)
        self._latest[str(review.id)] = review
        if len(self._latest) > LISTED:
            self._latest.popitem(last=False)

    def waiting(self, items: ItemStore, taxonomy: Taxonomy, limit: int) -> list[Review]:
        """Return the latest reviews whose items have no verdict yet, the newest first."""

        def current(labels: list[ScoredLabel]) -> list[ScoredLabel]:
            return [ScoredLabel(y, x.score) for x in labels for y in taxonomy.current([x.label])]

        entries = items.peek(set(self._latest))
        ids = (id for id in reversed(self._latest) if id in entries and entries[id].content)
        reviews = []
        for id in islice((id for id in ids if not entries[id].verdict), limit):
            review, content = self._latest[id], decode_content(entries[id].content)
            review = replace(review, text=content.text, features=content.features)
            review.predictions, review.suggestions = map(
                current, (review.predictions, review.suggestions)
            )
            reviews.append(review)
        return reviews

    def ids(self) -> list[str]:
        return list(self._latest)

    def forget(self, ids: list[str]) -> None:
        for id in ids:
            self._latest.pop(id, None)

    def state(self) -> dict[str, Any]:
        return self.reviewer.state() | {"latest": msgspec.to_builtins(list(self._latest.values()))}

    def restore(self, state: dict[str, Any]) -> None:
        self.reviewer.restore(state)
        for review in msgspec.convert(state["latest"], list[Review]):
            self._remember(review)
