"""Which items to send to a person: the least certain within a budget, and a random audit."""

from collections import Counter, deque
from typing import Any

import numpy as np

from streamxml.kernels.types import Array, Flags

UNCERTAIN, AUDIT = REASONS = "uncertain", "audit"

WINDOW = 512
"""An item is uncertain if it is among the budget's share of this many latest ones."""
REFRESH_EVERY = 16
_LEAST_SCORE = 1e-9
MAX_CREDIT = 32.0
"""Reviews that may be saved up for a run of uncertain items."""


class Reviewer:
    """Uncertainty sampling on a stream. Each item earns `budget` of a review, and none is lent."""

    def __init__(self, budget: float, audit: float, seed: int) -> None:
        self.sent = Counter(dict.fromkeys(REASONS, 0))
        self._budget, self._audit, self._seed = budget, audit, seed % 2**64
        self._certainties: deque[float] = deque(maxlen=WINDOW)
        self._items = 0
        self._credit = 0.0
        self._cutoff = 1.0

    def choose(self, scores: Array, answered: Flags) -> list[tuple[str | None, float]]:
        """Return why each item is sent, if it is, and the chance that it had.

        scores: [items, labels], the model's own for each item's best labels.
        """
        draws = np.random.Generator(np.random.PCG64(self._seed).advance(self._items))
        audited = draws.random(len(scores)) < self._audit
        columns = certainty(scores).tolist(), audited.tolist(), answered.tolist()
        return list(map(self._choose, *columns))

    def _choose(self, certainty: float, audited: bool, answered: bool) -> tuple[str | None, float]:
        self._certainties.append(certainty)
        self._items += 1
        self._credit = min(self._credit + self._budget, MAX_CREDIT)
        if self._items % REFRESH_EVERY == 0:
            # Credit that is not used widens the choice, so that the budget is spent.
            share = self._budget * (0.5 + self._credit / MAX_CREDIT)
            self._cutoff = float(np.quantile(self._certainties, min(share, 1)))
        if self._credit >= 1 and (certainty <= self._cutoff or self._budget == 1):
            reason, chance = UNCERTAIN, 1.0
        elif audited:
            reason, chance = AUDIT, self._audit
        else:
            return None, self._audit
        # The audit adds answered items alone. An unanswered one is paid for from the budget.
        self._credit = max(self._credit - (reason == UNCERTAIN or not answered), -MAX_CREDIT)
        self.sent[reason] += 1
        return reason, chance

    def state(self) -> dict[str, Any]:
        numbers = [self._items, self._credit, self._cutoff]
        return {"sent": dict(self.sent), "certainties": list(self._certainties), "numbers": numbers}

    def restore(self, state: dict[str, Any]) -> None:
        self.sent.update(state["sent"])
        self._certainties.extend(state["certainties"])
        self._items, self._credit, self._cutoff = state["numbers"]


def certainty(scores: Array) -> Array:
    """Return how many times likelier each item's best label is than its second.

    Their difference would pick the items that no label fits, which teach less.
    """
    ordered = np.sort(scores.astype(np.float64), axis=1) + _LEAST_SCORE
    return ordered[:, -1] / ordered[:, -2]
