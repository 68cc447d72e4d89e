"""The steps that some events come to. A model ranks each step, and learns its labels.

Everything is decided, in order, before any model runs. The few decisions that need a step's results
end the plan there, so nothing depends on batching. A batch of labelled items is its own plan.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamxml.events.event import Event, EventBatch, is_given
from streamxml.items.entry import Entry
from streamxml.kernels.types import Longs
from streamxml.labels.sets import LabelSets
from streamxml.metrics.batch import Truth


class Correction(NamedTuple):
    """A verdict that is taken back from the metrics."""

    receipt: bytes
    labels: Sequence[str]


class Plan:
    def __init__(self, events: EventBatch) -> None:
        self._events = events
        self._recalled: list[Event] = []
        self._order: list[int] = []
        """For each step, its place in `rows`, or -1, -2 and so on for the recalled events."""
        self.rows: list[int] = []
        """The batch's items that get a prediction."""
        self.unlearned: list[int] = []
        """Steps whose labels are not learned."""
        self.unscored: list[int] = []
        """Steps whose labels are not scored."""
        self.replaced: dict[int, list[str]] = {}
        """For each step that is a correction, the labels of the verdict that it replaces."""
        self.kept: dict[int, Entry] = {}
        """The steps whose rankings are held for feedback, each with its entry."""
        self.reviewable: list[int] = []
        """Those of them that a person could be asked to label."""
        self.scoring: dict[int, Entry] = {}
        """The steps that score a held item. Its entry may change later, hence the next three."""
        self.corrections: dict[int, Correction] = {}
        self.served: dict[int, bytes] = {}
        """What a replica published, to be scored in place of the model's own ranking."""
        self.weights: dict[int, float] = {}
        """How much a verdict counts as evidence of precision, where that is not 1."""

    def __len__(self) -> int:
        return len(self._order)

    def add_items(self, rows: Sequence[int]) -> None:
        """Add a step for each of these items of the batch."""
        self._order += range(len(self.rows), len(self.rows) + len(rows))
        self.rows += rows

    def add_item(self, row: int) -> int:
        """Add a step for one item of the batch, and return its number."""
        self._order.append(len(self.rows))
        self.rows.append(row)
        return len(self._order) - 1

    def add_recalled(self, event: Event) -> int:
        """Add a step for the labels of a held item, and return its number."""
        self._recalled.append(event)
        self._order.append(-len(self._recalled))
        return len(self._order) - 1

    def item_steps(self) -> Longs:
        """Return the step of each of `rows`."""
        return np.flatnonzero(np.array(self._order) >= 0)

    def steps(self) -> EventBatch:
        items = self._events.take(self.rows) if len(self.rows) < len(self._events) else self._events
        if not self._recalled:
            return items
        return (items + EventBatch.of(reversed(self._recalled))).take(self._order)

    def truth(self, steps: EventBatch, labels: LabelSets) -> tuple[Longs, Truth]:
        """Return the steps to score, and the labels that each prediction should have found."""
        scored = is_given(steps.labels)
        wanted, partial = np.ones(len(labels.keys), np.bool_), np.array(steps.partial, np.bool_)
        for step in compress(range(len(steps)), steps.known):
            known, true = set(steps.known[step] or ()), dict.fromkeys(steps.labels[step] or ())
            wanted[labels.starts[step] : labels.starts[step + 1]] = [y not in known for y in true]
        # A partial event that confirms no label says nothing about a prediction, unless it
        # takes back an earlier verdict.
        if partial.any():
            scored &= ~partial | (np.bincount(labels.event_numbers(), wanted, len(steps)) > 0)
        scored[self.unscored], scored[list(self.scoring)] = False, True
        return np.flatnonzero(scored), Truth(labels.select(scored, wanted), partial[scored])


Run = Callable[[Plan], object]
"""Takes a plan's steps, and fills in the results of the entries that it names."""


class Planner:
    """The plan that is being made for a batch."""

    def __init__(self, events: EventBatch, run: Run) -> None:
        self.plan = Plan(events)
        self.events, self._run = events, run

    def settle(self) -> None:
        """Take the steps so far, so that their results are known, and begin a new plan."""
        self._run(self.plan)
        self.plan = Plan(self.events)
