"""Everything that is measured when true labels meet rankings."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streamxml.kernels.types import Array, Records
from streamxml.metrics.batch import UNRANKED, Truth
from streamxml.metrics.drift import MAX_HISTORY, DriftDetector
from streamxml.metrics.per_label import LabelTracker
from streamxml.metrics.propensities import Propensities
from streamxml.metrics.quality import DEPTH, Quality, summarise
from streamxml.metrics.scoring import add_scores
from streamxml.metrics.settings import MetricSettings
from streamxml.metrics.window import Window


class Scoreboard:
    """Scores several models on the same events. Drift and labels follow the first model."""

    def __init__(self, settings: MetricSettings, models: Sequence[str], memory: int) -> None:
        self._windows = {name: Window(settings) for name in models}
        self.drift = DriftDetector()
        self.labels = LabelTracker(memory // 6)
        self._fixed_bytes = (
            self.labels.nbytes + MAX_HISTORY + sum(w.nbytes for w in self._windows.values())
        )
        self._propensities = Propensities(settings, memory - self._fixed_bytes)

    @property
    def nbytes(self) -> int:
        return self._fixed_bytes + self._propensities.nbytes

    def score(self, truth: Truth, rankings: Records, now: float = math.nan) -> None:
        """Score rankings of shape (events, models, k) against their true labels."""
        weights = self._propensities.weigh(truth, rankings)
        scratch = np.empty(DEPTH)
        for model, window in enumerate(self._windows.values()):
            done = 0
            while done < len(rankings):
                sums, room = window.open_bucket(now), window.bucket_size
                done = add_scores(sums, room, done, truth, weights, rankings, model, scratch)
        self.labels.update(truth, rankings)
        self.drift.update(_top_hits(truth, rankings))

    def rename(self, moves: Sequence[tuple[str, str]]) -> None:
        """Count each label's past as that of its new name, in this order."""
        self._propensities.rename(moves)
        for old, _ in moves:
            self.labels.forget(old)

    def recent(self, model: str, now: float = math.nan) -> Quality:
        return summarise(self._windows[model].recent(now))

    def total(self, model: str) -> Quality:
        return summarise(self._windows[model].total())

    def _parts(self) -> dict[str, Window | DriftDetector | LabelTracker | Propensities]:
        published = next(iter(self._windows))
        return {
            "propensities": self._propensities,
            f"drift.{published}": self.drift,
            f"labels.{published}": self.labels,
            **{f"window.{name}": window for name, window in self._windows.items()},
        }

    def state(self) -> dict[str, Array]:
        return {
            f"{prefix}.{name}": array
            for prefix, part in self._parts().items()
            for name, array in part.state().items()
        }

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Continue from `state()`. A model that is new since then starts with no figures."""
        for prefix, part in self._parts().items():
            if saved := with_prefix(f"{prefix}.", arrays):
                part.restore(saved)


def with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names have this prefix, named without it."""
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def _top_hits(truth: Truth, rankings: Records) -> bytes:
    """Return, for each event that the first model ranked, whether its best label is true."""
    best = rankings[:, 0, 0]
    event_of = truth.labels.event_numbers()
    hits = np.zeros(len(best), np.uint8)
    hits[event_of[truth.labels.keys == best["key"][event_of]]] = 1
    return hits[best["score"] != UNRANKED].tobytes()
