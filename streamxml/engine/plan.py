"""The steps that a batch of events comes to. A model ranks each step, and learns its labels.

Everything is decided here, in order, before any model runs. No decision depends on a ranking, so
results do not depend on batching. A batch of labelled items is its own plan.
"""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from streamxml.engine.held import Held
from streamxml.events.event import Event, EventBatch
from streamxml.labels.sets import LabelSets
from streamxml.metrics.batch import Truth


class Plan:
    def __init__(self, events: EventBatch) -> None:
        self._events = events
        self._recalled: list[Event] = []
        self.rows: list[int] = []
        """Each step's row in the batch, or past its end for an item recalled from the hold."""
        self.kept: list[tuple[int, Held]] = []
        """The steps whose rankings are held for feedback."""
        self.unscored: list[int] = []
        """The steps with labels that are not scored now."""
        self.late: dict[int, tuple[Held, bytes]] = {}
        """For steps that score a held ranking: its entry, and what a replica served by then."""

    @classmethod
    def of_items(cls, events: EventBatch) -> "Plan":
        """Return the plan that takes each item as it is, and joins nothing."""
        plan = cls(events)
        plan.add_items(compress(range(len(events)), events.has_content()))
        return plan

    def add_items(self, rows: Iterable[int]) -> int:
        """Add a step for each of these items of the batch. Return the number of the last."""
        self.rows += rows
        return len(self.rows) - 1

    def add_recalled(self, event: Event) -> int:
        """Add a step that learns a held item, and return its number."""
        self._recalled.append(event)
        return self.add_items([len(self._events) + len(self._recalled) - 1])

    def steps(self) -> EventBatch:
        if not self._recalled and len(self.rows) == len(self._events):
            return self._events
        return (self._events + EventBatch.of(self._recalled)).take(self.rows)

    def truth(self, steps: EventBatch, labels: LabelSets) -> tuple[np.ndarray, Truth]:
        """Return the steps to score, and the labels that each prediction should have found."""
        scored = np.array([true is not None for true in steps.labels], np.bool_)
        scored[self.unscored] = False
        wanted, partial = np.ones(len(labels.keys), np.bool_), np.array(steps.partial, np.bool_)
        for step in compress(range(len(steps)), steps.known):
            known, true = set(steps.known[step] or ()), dict.fromkeys(steps.labels[step] or ())
            wanted[labels.starts[step] : labels.starts[step + 1]] = [y not in known for y in true]
        # A partial event that confirms no label says nothing about a prediction.
        confirmed = np.bincount(labels.event_numbers(), wanted, len(steps))
        scored &= ~partial | (confirmed > 0)
        return np.flatnonzero(scored), Truth(labels.select(scored, wanted), partial[scored])
