"""Everything that is measured when true labels meet rankings."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from streamxml.kernels.types import Array, Keys, Records
from streamxml.metrics.advice import SHOWN, Advice, advise
from streamxml.metrics.batch import Revisions, Truth
from streamxml.metrics.confusions import Confusions
from streamxml.metrics.drift import MAX_HISTORY, DriftDetector
from streamxml.metrics.per_label import LabelTracker
from streamxml.metrics.propensities import Propensities, Replaced
from streamxml.metrics.quality import LabelQuality, Quality, summarise
from streamxml.metrics.scoring import judge
from streamxml.metrics.settings import MetricSettings
from streamxml.metrics.window import Window

Naming = Callable[[str], str | None]
"""Gives the name under which a label is shown, or None to leave it out."""


class Scoreboard:
    """Scores several models on the same events. Drift and labels follow the first model."""

    def __init__(self, settings: MetricSettings, models: Sequence[str], memory: int) -> None:
        self._windows = {name: Window(settings) for name in models}
        self.scored = 0
        """The number of items scored, which corrections do not add to."""
        self.drift = DriftDetector()
        self.labels = LabelTracker(memory // 6)
        self._confusions = Confusions(memory // 32)
        parts = self.labels.nbytes, self._confusions.nbytes, MAX_HISTORY
        self._fixed_bytes = sum(parts) + sum(w.nbytes for w in self._windows.values())
        self.propensities = Propensities(settings, memory - self._fixed_bytes)

    @property
    def nbytes(self) -> int:
        return self._fixed_bytes + self.propensities.nbytes

    def score(
        self,
        truth: Truth,
        rankings: Records,
        now: float = math.nan,
        revisions: Revisions | None = None,
        best: Keys | None = None,
    ) -> Records:
        """Score rankings of shape [events, models, k]. Return the receipts, [events, models].

        `best` has the first model's best label for each event, where a threshold may have cut it.
        """
        revisions = revisions or Revisions.none(*rankings.shape[:2])
        numbers, corrects = revisions.numbers(self.scored), revisions.corrects()
        ages = corrects * (self.scored + np.cumsum(~corrects) - numbers + 1)
        self.scored += int(np.count_nonzero(~corrects))
        weights = self.propensities.weigh(truth, rankings, Replaced(revisions.labels, ages))
        receipts = judge(truth, weights, rankings)
        receipts["number"] = numbers[:, np.newaxis]
        for model, window in enumerate(self._windows.values()):
            window.add(receipts, revisions.receipts, model, now)
        self.labels.update(truth, rankings, revisions)
        best = rankings["key"][:, 0, 0] if best is None else best
        self._confusions.update(truth, best, revisions)
        first = receipts[:, 0]
        self.drift.update((first["hit_weights"][first["ranked"] & ~corrects, 0] > 0).tobytes())
        return receipts

    def rename(self, moves: Sequence[tuple[str, str]]) -> None:
        """Count each label's past as that of its new name, in this order."""
        self.propensities.rename(moves)
        self.forget([old for old, _ in moves])

    def forget(self, names: Sequence[str]) -> None:
        """Drop these labels' own results."""
        for name in names:
            self.labels.forget(name)
        self._confusions.forget(names)

    def label_quality(self, naming: Naming = str) -> list[LabelQuality]:
        """Return the tracked labels, the most frequent first."""
        named = ((naming(x.label), x) for x in self.labels.qualities())
        return [replace(quality, label=name) for name, quality in named if name]

    def advice(self, shown: int = SHOWN, naming: Naming = str) -> Advice:
        names = {x.label: name for x in self.labels.qualities() if (name := naming(x.label))}
        counts = self._confusions.counts(list(names))
        confusions = {(names[true], names[guess]): n for (true, guess), n in counts.items()}
        return advise(self.label_quality(naming), confusions, shown)

    def recent(self, model: str, now: float = math.nan) -> Quality:
        return summarise(self._windows[model].recent(now))

    def total(self, model: str) -> Quality:
        return summarise(self._windows[model].total())

    def added(self, model: str) -> Quality:
        return summarise(self._windows[model].added())

    def retracted(self, model: str) -> Quality:
        return summarise(self._windows[model].retracted())

    def _parts(
        self,
    ) -> dict[str, Window | DriftDetector | LabelTracker | Confusions | Propensities]:
        published = next(iter(self._windows))
        return {
            "propensities": self.propensities,
            f"drift.{published}": self.drift,
            f"labels.{published}": self.labels,
            f"confusions.{published}": self._confusions,
            **{f"window.{name}": window for name, window in self._windows.items()},
        }

    def state(self) -> dict[str, Array]:
        return {"scored": np.array([self.scored])} | {
            f"{prefix}.{name}": array
            for prefix, part in self._parts().items()
            for name, array in part.state().items()
        }

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Continue from `state()`. A model that is new since then starts with no figures."""
        self.scored = int(arrays["scored"][0]) if "scored" in arrays else 0
        for prefix, part in self._parts().items():
            if saved := with_prefix(f"{prefix}.", arrays):
                part.restore(saved)


def with_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names have this prefix, named without it."""
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}
