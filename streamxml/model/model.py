"""The model: events in, rankings out, learning as it goes."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from streamxml.errors import SettingsError, StateError
from streamxml.events.event import Event
from streamxml.kernels.arena import Arena
from streamxml.kernels.types import Array
from streamxml.model import featurise
from streamxml.model.packing import RESTRICTED, TRUTHS, UNLABELLED, pack
from streamxml.model.pipeline import Pipeline
from streamxml.model.ranking import Ranking, rank
from streamxml.model.settings import MAX_TOP_K, ModelSettings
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
        self._arena, self._parts = Arena.plan(
            lambda arena: Pipeline(arena, settings), settings.memory, arrays, adopt=frozen
        )
        self.settings = self._parts.settings
        self._labels = self._parts.labels
        self._workspace = Workspace(self._parts)
        self._hiding = self._hides_labels()

    @classmethod
    def from_arrays(
        cls, settings: ModelSettings, arrays: Mapping[str, Array], frozen: bool = False
    ) -> Self:
        """Continue from `arrays()`. A frozen model uses them in place, and only predicts."""
        return cls(settings, arrays, frozen)

    def arrays(self) -> dict[str, Array]:
        """Return the whole state, as views that the next step changes."""
        return self._arena.state()

    def step(self, events: Sequence[Event], k: int) -> Ranking:
        """Rank the best `k` labels of each event, and then learn it if it has labels."""
        if not 1 <= k <= MAX_TOP_K:
            raise SettingsError(f"top_k must be from 1 to {MAX_TOP_K}, not {k}")
        shape = len(events), k
        ranking = Ranking(
            np.zeros(len(events), np.int32),
            np.zeros(shape, np.float32),
            np.zeros(shape, np.uint64),
            [],
        )
        if not events:
            return ranking
        packed = pack(events)
        if self._frozen and (packed.counts[:, TRUTHS] != UNLABELLED).any():
            raise StateError("this model was opened to predict only, and cannot learn")

        parts, workspace = self._parts, self._workspace
        workspace.fit(packed, k)
        numbers = np.empty(shape, np.int32)
        cursor = np.zeros(1, featurise.CURSOR)
        restricted = packed.counts[:, RESTRICTED].any()
        done = spelled = 0
        while done < len(events):
            size, shortage = featurise.read_rows(
                parts.intake, workspace.bench, packed, cursor, workspace.incoming, self._hiding
            )
            if size:
                batch = workspace.with_rehearsals(size)
                if restricted:
                    featurise.propose_allowed(batch)
                parts.score(batch)
                results: tuple[Array, ...] = ranking.counts, numbers, ranking.scores, ranking.keys
                rank(parts.ranker, self._labels.arrays, batch, *(r[done:] for r in results))
                done += size
            # Names are looked up before an eviction can give their numbers to other labels.
            if done > spelled and (shortage or done == len(events)):
                ranking.spelled.append(self._labels.spell(numbers[spelled:done].reshape(-1)))
                spelled = done
            if shortage == featurise.FEW_FEATURES:
                parts.evict_features()
            elif shortage == featurise.FEW_LABELS:
                parts.evict_labels()
        return ranking

    def compile_learners(self) -> None:
        """Put the learners' kernels in the cache, for a process that is taking its first step.

        That one compiles its intake first. So the first learner, and then the rest from last to
        first, leaves the two processes the least work in common.
        """
        self._workspace.fit(pack([Event(text="")]), 1)
        empty = self._workspace.incoming._replace(size=0)
        first, *others = self._parts.learners
        first.step(empty, 0)
        self._parts.head.step(empty)
        for learner in reversed(others):
            learner.step(empty, 0)

    def __contains__(self, name: str) -> bool:
        return self._labels.number(name) is not None

    def retire(self, name: str) -> None:
        """Hide a label from every ranking. What was learned of it stays."""
        self._set_retired(name, True)

    def restore(self, name: str) -> None:
        self._set_retired(name, False)

    def rename(self, old: str, new: str) -> None:
        """Carry what was learned of a label over to a new name. An existing one is merged into."""
        if new in self:
            self.merge(old, new)
            return
        self._parts.make_room_for_name(new)
        if (number := self._labels.number(old)) is not None:
            self._labels.rename(number, new)

    def merge(self, source: str, target: str) -> None:
        """Predict `target` wherever `source` would have been."""
        old, new = self._labels.number(source), self._labels.number(target)
        if old is None or old == new:
            return
        if new is None:
            self.rename(source, target)
            return
        merged_into = self._labels.entries["merged_into"]
        merged_into[merged_into == old + 1] = new + 1
        merged_into[old], merged_into[new] = new + 1, 0
        self._hiding = True

    def describe(self, name: str, text: str) -> None:
        """Teach a label from its name and a description, so that it needs no first example."""
        self.step([Event(text=f"{name} {text}", labels=[name], partial=True)], 1)
        self._parts.described[0] += 1

    def prune(self, threshold: float) -> None:
        """Drop small weights and the replay memory, to make a compact copy for predicting."""
        self._parts.replay.clear()
        for learner in self._parts.learners:
            learner.prune(threshold)

    @property
    def learned(self) -> int:
        return int(self._parts.intake.learned[0] - self._parts.described[0])

    @property
    def label_count(self) -> int:
        return len(self._labels)

    def memory(self) -> dict[str, int]:
        """Return the bytes of state in each part."""
        sizes: dict[str, int] = {}
        for name, array in self.arrays().items():
            part = name.partition(".")[0]
            sizes[part] = sizes.get(part, 0) + array.nbytes
        return sizes

    def evictions(self) -> dict[str, int]:
        """Return how many things of each kind were dropped for lack of memory."""
        return {kind: int(count[0]) for kind, count in self._parts.evicted.items()}

    def _set_retired(self, name: str, retired: bool) -> None:
        if (number := self._labels.number(name)) is not None:
            self._labels.arrays.retired[number] = retired
            self._hiding = retired or self._hides_labels()

    def _hides_labels(self) -> bool:
        entries = self._labels.entries
        return bool(
            self._labels.arrays.retired[: len(entries)].any() or entries["merged_into"].any()
        )
