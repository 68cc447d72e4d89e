"""The model: events in, rankings out, learning as it goes."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from msgspec.structs import replace

from streamxml.errors import InputError, SettingsError, StateError
from streamxml.events.event import Event, EventBatch
from streamxml.events.namespaces import namespace_of
from streamxml.events.predictions import Rankings
from streamxml.features.vocabulary import saved_analyser
from streamxml.kernels.arena import Arena
from streamxml.kernels.types import Array
from streamxml.model.pipeline import Pipeline
from streamxml.model.scheduler import Scheduler
from streamxml.model.settings import MAX_TOP_K, ModelSettings
from streamxml.model.tokenised import Tokenised, tokenise
from streamxml.model.workspace import Workspace


class Model:
    """Predicts each event's labels, and then learns them. Not thread safe.

    The same events give the same results however they are split into calls.
    """

    def __init__(
        self,
        settings: ModelSettings,
        arrays: Mapping[str, Array] | None = None,
        frozen: bool = False,
    ) -> None:
        self._frozen = frozen
        if arrays is not None:
            kept = {"features.analyser": saved_analyser(arrays), "features.settled": 0}
            # A model that was saved before an option existed must not get it from its preset.
            if "sparse-index" in settings.learners:
                kept["sparse-index.settled"] = 0
            settings = replace(settings, options=kept | settings.options)
        self._arena, self._pipeline = Arena.plan(
            lambda arena: Pipeline(arena, settings), settings.memory, arrays, adopt=frozen
        )
        self.settings = self._pipeline.settings
        self.labels = self._pipeline.labels
        self._scheduler = Scheduler(self._pipeline)

    @classmethod
    def from_arrays(
        cls, settings: ModelSettings, arrays: Mapping[str, Array], frozen: bool = False
    ) -> Self:
        """Continue from `arrays()`. A frozen model uses them in place, and only predicts."""
        return cls(settings, arrays, frozen)

    def arrays(self) -> dict[str, Array]:
        """Return the whole state, as views that the next step changes."""
        return self._arena.state()

    def step(self, events: Tokenised, k: int) -> Rankings:
        """Rank the best `k` labels of each event, and then learn it if it is to be learned."""
        if not 1 <= k <= MAX_TOP_K:
            raise SettingsError(f"top_k must be from 1 to {MAX_TOP_K}, not {k}")
        if self._frozen and events.learn.any():
            raise StateError("this model was opened to predict only, and cannot learn")
        self._check_length(events)
        analyser = self._pipeline.featuriser.vocabulary.analyser.version
        return self._scheduler.run(events.for_kernels(analyser), k)

    def _check_length(self, events: Tokenised) -> None:
        """Refuse vectors of another length than the first that was learned."""
        length = events.vectors.matrix.shape[1] if self._pipeline.width else 0
        if length and self.vector_length not in (0, length):
            raise InputError(
                f"a vector has {length} numbers, and the model's have {self.vector_length}"
            )
        if length and events.vectors.of_events[events.learn].any():
            self._pipeline.vector_length[0] = length

    def compile_learners(self) -> None:
        """Put the learners' kernels in the cache, for a process that is taking its first step.

        That one compiles its featuriser first. So the first learner, and then the rest from last to
        first, leaves the two processes the least work in common.
        """
        empty = Workspace(self._pipeline, self._pipeline.notes).empty()
        first, *others = self._pipeline.learners
        first.step(empty, 0)
        self._pipeline.stages[0].combiner.step(empty, 0)
        for learner in reversed(others):
            learner.step(empty, 0)

    def describe(
        self, name: str, text: str, vector: bytes | None = None, name_vector: bytes | None = None
    ) -> None:
        """Teach a label from its name and a description, so that it needs no first example.

        `vector` embeds the two together, and `name_vector` the name alone.
        """
        example = Event(
            text=f"{name} {text}",
            labels=[name],
            partial=True,
            tenant=namespace_of(name) if self.settings.tenants else None,
            vector=vector or name_vector,
            label_vectors={name: name_vector} if name_vector else None,
        )
        self.step(tokenise(EventBatch.of([example])), 1)
        self._pipeline.described[0] += 1

    def prune(self, threshold: float) -> None:
        """Drop small weights and the rehearsal memory, to make a compact copy for predicting."""
        self._pipeline.rehearsal.clear()
        for learner in self._pipeline.learners:
            learner.prune(threshold)

    def forget(self, tenant: int) -> None:
        """Drop a tenant's features, labels and examples, with all that was learned of them."""
        self._pipeline.forget(tenant)

    def learned_of(self, tenant: int) -> int:
        """Return how many of a tenant's events and label descriptions have been learned."""
        events = self._pipeline.featuriser.tenant_events
        return int(events[tenant]) if tenant < len(events) else 0

    def labels_by_tenant(self) -> Array:
        owners = self.labels.arrays.owners[: len(self.labels.entries)]
        return np.bincount(owners, minlength=self.most_tenants + 1)

    @property
    def most_tenants(self) -> int:
        tenants = self._pipeline.tenancy.extent
        return tenants.capacity - 1 if tenants else 0

    @property
    def vector_length(self) -> int:
        """The numbers in each vector that it has learned, or 0 before the first."""
        return int(self._pipeline.vector_length[0])

    @property
    def learned(self) -> int:
        return int(self._pipeline.featuriser.learned[0] - self._pipeline.described[0])

    def memory(self) -> dict[str, int]:
        """Return the bytes of state in each part."""
        sizes: dict[str, int] = {}
        for name, array in self.arrays().items():
            part = name.partition(".")[0]
            sizes[part] = sizes.get(part, 0) + array.nbytes
        return sizes

    def evictions(self) -> dict[str, int]:
        """Return how many things of each kind were dropped for lack of memory."""
        return {kind: int(count[0]) for kind, count in self._pipeline.evicted.items()}
