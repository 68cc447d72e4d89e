"""The engine's figures, as plain data for Prometheus, the status page and the commands."""

import msgspec

from streamxml.decisions.depths import Depth
from streamxml.metrics.quality import Quality

EVENT_OUTCOMES = ("labelled", "unlabelled", "feedback", "tombstone", "command", "served", "empty")
JOIN_OUTCOMES = (
    "joined",
    "corrected",
    "repeated",
    "expired",
    "evicted",
    "unmatched",
    "forgotten",
    "confirmed",
    "overruled",
    "unchanged",
)
DELAY_BOUNDS = (1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0, 259_200.0, 604_800.0)
"""The upper bounds, in seconds, of the buckets of feedback delay."""


class ModelReport(msgspec.Struct, frozen=True):
    name: str
    window: Quality
    """Over the rolling window."""
    total: Quality
    """Over every scored event. Like the window, it follows each item's latest verdict."""
    added: Quality
    """Over every verdict, corrections included. Its sums never fall."""
    retracted: Quality
    """Over the verdicts that corrections replaced: `total` is `added` less this."""
    labels: int
    memory: dict[str, int]
    """Bytes by part."""
    evictions: dict[str, int]


class TenantReport(msgspec.Struct, frozen=True):
    """One tenant's part of the published model. It encodes to what HTTP and `inspect` give."""

    tenant: str
    learned: int
    labels: int
    scored: int
    quality: dict[str, float]
    """Over its latest scored events."""
    total_quality: dict[str, float]
    threshold: float | None
    abstaining: str | None
    estimated_precision: float | None


class Report(msgspec.Struct, frozen=True):
    models: list[ModelReport]
    """The published model, then its challengers."""
    learned: int
    """The `model_version` of the next prediction."""
    events: dict[str, int]
    """Inputs by each of EVENT_OUTCOMES."""
    empty_labels: int
    """Labelled items and feedback that said that no label is true."""
    abstained: int
    """Predictions that held no label."""
    threshold: float | None
    """The one in force, or None while a target precision lets nothing be published, or is held
    by each tenant with a threshold of its own."""
    abstaining: str | None
    """Why, in that case."""
    target_precision: float | None
    estimated_precision: float | None
    """Of what the threshold lets through, with a target precision or an audit."""
    reviews: dict[str, int]
    """Items sent to a person, by reason."""
    depths: list[Depth]
    """In a hierarchy with a threshold, how the latest labelled items would be answered."""
    joins: dict[str, int]
    """Held items and feedback by each of JOIN_OUTCOMES."""
    held: int
    """Ids that are held now."""
    held_by_state: dict[str, int]
    """The same, as `waiting` items, `joined` items, and `orphan` feedback without its item."""
    held_disk_bytes: int
    held_disk_budget: int
    delay_counts: list[int]
    """Joins by bucket of DELAY_BOUNDS, not cumulative, and then the later ones."""
    delay_seconds: float
    """The sum of their delays."""
    last_label_time: float
    """The `now` at which labels were last processed, or 0."""
    drifts: int
    """How often the published model's P@1 has fallen by more than chance explains."""
    propensity: tuple[float, float, int]
    """A, B, and the number of events that the label counts cover."""
    retired: int
    tenants: int
    most_tenants: int
    """How many `--memory` has room for, or 0 in a state without tenants."""
    memory: dict[str, int]
    """Bytes of `models`, `held items`, `metrics` and any `tenants`."""
    memory_budget: int

    @property
    def published(self) -> ModelReport:
        return self.models[0]
