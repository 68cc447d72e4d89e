"""The engine's settings, and how it divides its memory."""

import math
from collections import Counter

import msgspec
from msgspec.structs import replace

from streamxml.codecs.settings import FieldMapping
from streamxml.errors import SettingsError
from streamxml.events import namespaces
from streamxml.labels.shard import LabelShard
from streamxml.metrics.settings import MetricSettings
from streamxml.model.settings import MAX_TOP_K, ModelSettings

MIB = 1 << 20
MIN_MODEL_MEMORY = 4 * MIB
HOLD_SHARE = 8
METRICS_SHARE = 16
MAX_METRICS_MEMORY = 32 * MIB
MAX_SHARD_METRICS_MEMORY = 16 * MIB
TENANTS_SHARE, TENANT_POLICIES_SHARE = 16, 4
SUGGESTIONS = 5
VECTORS_SUFFIX = "+vectors"
HIERARCHY_DEPTH = 10
"""A node's score is summed from this many of the best labels."""


class EngineSettings(msgspec.Struct, frozen=True, kw_only=True):
    model: ModelSettings = msgspec.field(default_factory=ModelSettings)
    """The published model. Its own `memory` is replaced by a share of the whole budget."""
    challengers: tuple[ModelSettings, ...] = ()
    """Models that learn and are scored beside it, and are not published."""
    encoder: str | None = None
    """A pretrained encoder, by name or folder, which gives each text a vector."""
    gained_vectors: bool = False
    """Whether the state began without vectors. Models that use them then end in `+vectors`."""
    memory: int = 1024 * MIB
    """Bytes for the models, the held items and the metrics together."""
    top_k: int = 5
    threshold: float = 0.0
    """Labels that score less are not published."""
    precision: float | None = None
    """In place of a fixed threshold: publish all that can be published with this share right."""
    suggestions: bool = False
    hierarchy: str | None = None
    """What separates the levels of a label's path."""
    review_budget: float = 0.0
    """The share of unlabelled items that may go to a person because the model is unsure."""
    audit: float = 0.0
    """The share of the others that goes to a person at random."""
    hold_seconds: float = 7 * 86_400.0
    """How long, in event time, an item and its feedback wait for each other."""
    hold_memory: int | None = None
    """The part of `memory` for held items: an eighth unless set."""
    hold_disk: int = 8192 * MIB
    """Bytes of disk for the held items that memory has no room for."""
    upsert: bool = False
    """Whether an id names a thing that may be sent again, changed or not."""
    confirm_after: float | None = None
    """The event time after which a prediction that got no feedback counts as right."""
    replicas: bool = False
    """Whether replicas publish. The engine then publishes nothing, and scores what they served."""
    tenant_field: str | None = None
    """Where records name their tenant. Without it, all events share one namespace."""
    label_shard: LabelShard | None = None
    """Which labels the models learn, if not all."""
    metrics: MetricSettings = msgspec.field(default_factory=MetricSettings)

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= MAX_TOP_K:
            raise SettingsError(f"top_k must be from 1 to {MAX_TOP_K}, not {self.top_k}")
        if not 0 <= self.threshold <= 1:
            raise SettingsError(f"threshold must be from 0 to 1, not {self.threshold}")
        if self.precision is not None and not 0 < self.precision < 1:
            raise SettingsError(f"precision must be between 0 and 1, not {self.precision}")
        if self.precision and self.threshold:
            raise SettingsError("give either a precision or a threshold: the one sets the other")
        if self.hierarchy is not None and not self.hierarchy.strip("\0"):
            raise SettingsError("the hierarchy's separator is empty")
        if self.tenant_field and not set(self.hierarchy or "").isdisjoint(namespaces.DIGITS):
            raise SettingsError("with tenants, the hierarchy's separator cannot be a control code")
        if self.tenant_field and self.metrics.label_counts:
            raise SettingsError("--label-counts has one table, and each tenant has its own labels")
        for share in "review_budget", "audit":
            if not 0 <= getattr(self, share) <= 1:
                raise SettingsError(f"{share} must be from 0 to 1, not {getattr(self, share)}")
        if not 0 < self.hold_seconds < math.inf:
            raise SettingsError(f"hold_seconds must be above 0, not {self.hold_seconds}")
        if self.hold_memory is not None and self.hold_memory < 0:
            raise SettingsError(f"hold_memory must be 0 or more, not {self.hold_memory}")
        if self.hold_disk < 0:
            raise SettingsError(f"hold_disk must be 0 or more, not {self.hold_disk}")
        if self.confirm_after is not None and not 0 < self.confirm_after <= self.hold_seconds:
            raise SettingsError(
                f"confirm_after must be above 0 and no longer than the hold time of "
                f"{self.hold_seconds:g} s, not {self.confirm_after:g} s"
            )
        if self.label_shard and (flag := self._needs_whole_rankings()):
            raise SettingsError(
                f"{flag} needs an item's whole ranking, and --label-shard has a part"
            )
        if self.model_budget < MIN_MODEL_MEMORY:
            raise SettingsError(
                f"memory of {self.memory / MIB:g} MiB leaves {max(self.model_budget, 0) / MIB:.1f} "
                f"MiB for each model after held items and metrics, and a model needs "
                f"{MIN_MODEL_MEMORY // MIB} MiB"
            )

    def _needs_whole_rankings(self) -> str | None:
        flags = {
            "--precision": self.precision,
            "--review-topic or --review-file": self.reviews,
            "--confirm-after": self.confirm_after,
            "--tail": self.model.tail,
        }
        return next((flag for flag, value in flags.items() if value), None)

    @property
    def reviews(self) -> bool:
        return bool(self.review_budget or self.audit)

    def depth(self, k: int) -> int:
        """Return how many labels a model ranks, for predictions of at most k."""
        if self.hierarchy:
            return max(k, HIERARCHY_DEPTH)
        return max(k, SUGGESTIONS) if self.suggestions or self.reviews else k

    def width(self, k: int) -> int:
        """Return how many candidates a threshold chooses among."""
        return k + HIERARCHY_DEPTH if self.hierarchy and (self.threshold or self.precision) else k

    @property
    def hold_budget(self) -> int:
        return self.memory // HOLD_SHARE if self.hold_memory is None else self.hold_memory

    @property
    def metrics_budget(self) -> int:
        """A label shard scores only a part of the model, unless it scores what replicas served."""
        is_part = self.label_shard and self.label_shard.count > 1 and not self.replicas
        most = MAX_SHARD_METRICS_MEMORY if is_part else MAX_METRICS_MEMORY
        return min(self.memory // METRICS_SHARE, most)

    @property
    def policies_by_tenant(self) -> bool:
        return bool(self.tenant_field and (self.precision or self.audit))

    @property
    def tenants_budget(self) -> int:
        """Bytes for the tenants' names, quality and thresholds."""
        share = TENANT_POLICIES_SHARE if self.policies_by_tenant else TENANTS_SHARE
        return self.memory // share if self.tenant_field else 0

    @property
    def model_budget(self) -> int:
        spare = self.memory - self.hold_budget - self.metrics_budget - self.tenants_budget
        return spare // (1 + len(self.challengers))

    def reading(self, mapping: FieldMapping) -> "EngineSettings":
        """Return these settings for events that have the vectors and tenants that flags name."""
        settings = replace(self, tenant_field=mapping.tenant)
        return settings.with_vectors() if mapping.vector else settings

    def with_vectors(self) -> "EngineSettings":
        """Return these settings with the dense sources added to every model."""
        model, *others = (replace(x, vectors=True) for x in (self.model, *self.challengers))
        return replace(self, model=model, challengers=tuple(others))

    def memory_for(self, model_bytes: int) -> int:
        """Return the least `memory`, in whole MiB, that leaves each model this many bytes."""
        memory = math.ceil(model_bytes * (1 + len(self.challengers)) / MIB) * MIB
        memory = max(memory, self.memory // MIB * MIB + MIB)
        while replace(self, memory=memory).model_budget < model_bytes:
            memory += MIB
        return memory

    def models(self) -> dict[str, ModelSettings]:
        """Return every model with its budget, the published one first.

        A second model of the same kind is named like `ensemble-2`.
        """
        seen: Counter[str] = Counter()
        named = {}
        for model in (self.model, *self.challengers):
            kind = model.name + VECTORS_SUFFIX * (model.vectors and self.gained_vectors)
            seen[kind] += 1
            name = kind if seen[kind] == 1 else f"{kind}-{seen[kind]}"
            named[name] = replace(model, memory=self.model_budget, tenants=bool(self.tenant_field))
        return named
