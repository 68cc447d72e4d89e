"""How quality is measured."""

import math

import msgspec

from streamxml.errors import SettingsError


class LabelCounts(msgspec.Struct, frozen=True):
    """A frozen propensity table: in how many of `events` labelled events each label was true."""

    events: int
    labels: dict[str, int]

    def __post_init__(self) -> None:
        if not 0 <= self.events < 2**53:
            raise SettingsError(f"events must be a count, not {self.events}")
        for name, count in self.labels.items():
            if not 0 <= count <= self.events:
                raise SettingsError(
                    f"the count of label {name!r} must be from 0 to {self.events}, not {count}"
                )


class MetricSettings(msgspec.Struct, frozen=True, kw_only=True):
    window: int = 10_000
    """The rolling window holds at most this many scored events."""
    window_seconds: float = 86_400.0
    """Scored events leave the rolling window this long after they were processed."""
    horizon: int = 100_000
    """Propensities come from the label counts of this many latest labelled events."""
    propensity_a: float = 0.55
    propensity_b: float = 1.5
    label_counts: LabelCounts | None = None
    """Counts to use in place of the horizon's."""

    def __post_init__(self) -> None:
        for field in ("window", "window_seconds", "horizon", "propensity_a", "propensity_b"):
            value = getattr(self, field)
            if not 0 < value < math.inf:
                raise SettingsError(f"{field} must be above 0, not {value}")
