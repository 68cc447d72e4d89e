"""A model's parts, built in one arena, and what goes when that is full."""

import functools
from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from streamxml.errors import SettingsError, StateError
from streamxml.features.vocabulary import FeatureSettings, make_vocabulary
from streamxml.kernels import table
from streamxml.kernels.arena import Arena
from streamxml.kernels.arguments import typed
from streamxml.kernels.simd import LANES
from streamxml.kernels.tenancy import Tenancy
from streamxml.kernels.types import Flags, Ids, Records, f32
from streamxml.labels.registry import LabelRegistry
from streamxml.learners import base, registry
from streamxml.learners.minibatch import NOTE
from streamxml.model.blender import Blender
from streamxml.model.calibrator import Calibrator
from streamxml.model.eviction import least_useful
from streamxml.model.featurise import MAX_ALLOWED, Featuriser
from streamxml.model.ranking import RECENT, Ranker
from streamxml.model.rehearsal import Rehearsal
from streamxml.model.settings import MAX_TOP_K, ModelSettings
from streamxml.model.stage import Stage

_TENANTS_FEATURE_SHARE = 2.5
"""Tenants each have their own words, most of which are seen once."""


class TrainingSettings(base.Settings, frozen=True):
    propensity: base.Share = 0.0
    """A true label's errors count its propensity weight to this power."""
    softness: base.Share = 0.0
    """How far an unlisted label that scores high is taken as missing, and not as wrong."""


class VectorSettings(base.Settings, frozen=True):
    width: Annotated[int, msgspec.Meta(ge=LANES, le=4096, multiple_of=LANES)] = 384
    """Numbers kept of a vector. A longer one is folded to this."""


class Pipeline:
    def __init__(self, arena: Arena, settings: ModelSettings) -> None:
        kinds = {name: registry.load(name) for name in settings.learners}
        options = settings.parts(
            {
                "features": FeatureSettings,
                "training": TrainingSettings,
                "replay": Rehearsal.Settings,
                **{name: kind.Settings for name, kind in kinds.items()},
                **({"blender": Blender.Settings} if len(kinds) > 1 else {}),
                **({"vectors": VectorSettings} if settings.vectors else {}),
            }
        )
        resolved = {
            f"{part}.{field}": value
            for part, values in options.items()
            for field, value in msgspec.to_builtins(values).items()
        }
        self.settings = msgspec.structs.replace(settings, sources=tuple(kinds), options=resolved)
        """The settings with every default spelled out, so that a saved model outlives them."""
        seed = arena.array("counters.seed", np.uint64, 1)
        if arena.fresh:
            seed[0] = settings.seed % 2**64
        elif seed[0] != settings.seed % 2**64:
            raise StateError(f"the saved model has seed {seed[0]}, not {settings.seed}")
        self.tenancy = tenancy = Tenancy(arena, settings.tenants)
        self._features = arena.extent("features", _TENANTS_FEATURE_SHARE if settings.tenants else 1)
        self.labels = LabelRegistry(arena, tenancy, self.evict_labels)
        self.evicted = {
            kind: arena.array(f"counters.evicted_{kind}", np.int64, 1)
            for kind in ("features", "labels", "weights")
        }
        self._evicted_first = np.zeros(1, np.int64)
        self.described = arena.array("counters.described", np.int64, 1)
        self.width = options["vectors"].width if settings.vectors else 0
        self.vector_length = (
            arena.array("counters.vector_length", np.int64, 1)
            if self.width
            else np.zeros(1, np.int64)
        )
        featuriser = Featuriser(
            make_vocabulary(arena, tenancy, self._features, options["features"]),
            self.labels.arrays,
            arena.array("counters.learned", np.int64, 1),
            tenancy.extra("counters.tenant_events", np.int64),
            tenancy.extent.used if tenancy.extent else np.ones(1, np.int64),
            self.evicted["labels"],
            f32(options["training"].propensity),
        )
        self.featuriser = typed(featuriser)
        self.softness = f32(options["training"].softness)
        self.notes = arena.scratch(NOTE, per=self.labels.extent)

        def space(name: str) -> base.Space:
            known, is_first = self.labels.arrays, name == settings.learners[0]
            return base.Space(
                arena=arena,
                tenancy=tenancy,
                name=name,
                seed=settings.seed,
                width=self.width,
                features=self._features,
                labels=self.labels.extent,
                feature_owners=self.featuriser.vocabulary.table.owners,
                label_owners=known.owners,
                label_keys=known.table.keys,
                label_words=known.words,
                evicted=self._evicted_first if is_first else self.evicted["weights"],
            )

        def blender(name: str) -> Callable[[int], Blender]:
            return lambda signals: Blender(options["blender"], space(name), signals)

        self.rehearsal = Rehearsal(options["replay"], space("replay"))
        learners = {name: kind(options[name], space(name)) for name, kind in kinds.items()}
        self.learners = list(learners.values())
        dense = [learners.pop(name) for name in registry.DENSE if name in learners]
        if not learners:
            raise SettingsError("the dense sources need another, for events that have no vector")
        if len(kinds) == 1 and not self.learners[0].proposals:
            raise SettingsError(
                f"{settings.learners[0]} proposes no labels, and is the only source"
            )
        calibrator = functools.partial(Calibrator, space("calibrator"))
        combiner = blender("blender") if len(learners) > 1 else calibrator
        self.stages = [Stage(list(learners.values()), 0, combiner)]
        if dense:
            self.stages.append(Stage(dense, self.stages[0].output + 1, blender("dense-blender")))
        ranker = Ranker(
            arena.array("labels.ranked_counts", np.float32, per=self.labels.extent),
            tenancy.array("labels.recent", np.uint32, tenancy.listed(RECENT)),
            tenancy.array("labels.written", np.int64),
            arena.scratch(np.int64, self.most_candidates(MAX_TOP_K)),
            f32(settings.tail),
        )
        self.ranker = typed(ranker)

    def count_evictions(self) -> None:
        """Add the first source's evictions to the others'. It counts apart, on its own thread."""
        if self._evicted_first[0]:
            self.evicted["weights"] += self._evicted_first
            self._evicted_first[0] = 0

    def most_candidates(self, k: int) -> int:
        return MAX_ALLOWED + k + sum(learner.proposals + k for learner in self.learners)

    def evict_features(self) -> None:
        vocabulary = self.featuriser.vocabulary
        gone = self._least_useful(vocabulary.table, vocabulary.usage, vocabulary.table.owners)
        self._drop_features(gone)
        self.evicted["features"] += np.count_nonzero(gone)

    def evict_labels(self) -> None:
        known = self.labels.arrays
        gone = self.labels.with_merged(self._least_useful(known.table, known.entries, known.owners))
        self.labels.drop(gone)
        self.evicted["labels"] += np.count_nonzero(gone)

    def forget(self, tenant: int) -> None:
        """Drop all that a tenant has, so that its number can go to another."""
        tenants, feature_owners = self.tenancy.extent, self.featuriser.vocabulary.table.owners
        assert tenants is not None
        self.labels.drop(self.labels.arrays.owners[: self.labels.extent.used[0]] == tenant)
        self._drop_features(feature_owners[: self._features.used[0]] == tenant)
        tenants.clear(np.arange(tenants.used[0]) == tenant)

    def _drop_features(self, gone: Flags) -> None:
        self._features.clear(gone)
        table.reindex(self.featuriser.vocabulary.table)

    def _least_useful(self, known: table.Table, usage: Records, owners: Ids) -> Flags:
        state = self.featuriser
        tenant_events = state.tenant_events[: state.tenants[0]]
        return least_useful(known, usage, owners, int(state.learned[0]), tenant_events)
