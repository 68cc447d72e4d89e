"""The labels that an engine's models learn: all of them, or those of its shard."""

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamxml.engine.settings import EngineSettings
from streamxml.events import namespaces
from streamxml.events.event import EventBatch
from streamxml.events.predictions import Rankings
from streamxml.kernels.hashing import label_keys
from streamxml.labels.taxonomy import Taxonomy
from streamxml.model.model import Model
from streamxml.model.settings import MAX_TOP_K
from streamxml.model.tokenised import Tokenised

SURVEYED = 1000
"""Guests are chosen from this many verdicts, the shard's first."""
_LEAST_GUEST_SHARE = 0.05
_MOST_GUESTS = 8


class LabelShare:
    """A shard owns a label if any name that the label has had hashes to it.

    So what was learned survives a rename or a merge, with no word between the shards. Several may
    then own one label, and their merged ranking takes its best score.

    A shard also learns a few guests: very common labels of other shards, which it never publishes.
    They are its own labels' likeliest rivals and partners. Tenants have no label in common.
    """

    def __init__(self, settings: EngineSettings, taxonomy: Taxonomy) -> None:
        self._shard = settings.label_shard
        self._taxonomy = taxonomy
        # Shards may meet their tenants in different orders, and so number them differently.
        self._name_start = namespaces.WIDTH if settings.tenant_field else 0
        self._takes_guests = self._shard is not None and not settings.tenant_field
        self._surveyed = 0
        self._counts: Counter[str] = Counter()
        self._guests: list[str] = []

    def __contains__(self, label: str) -> bool:
        if self._shard is None:
            return True
        names = self._taxonomy.names_of(label)
        return any(self._shard.is_home_of(name[self._name_start :]) for name in names)

    def guests(self) -> set[str]:
        """Return the guests by their present names, less any that a command has made its own."""
        return {x for x in map(self._taxonomy.present_name, self._guests) if x not in self}

    def of(self, events: EventBatch) -> EventBatch:
        """Return the next events with only its own labels and its guests as true.

        One that is left with none teaches that they are all wrong. The other lists stay whole: a
        known label is evidence in every shard, and a model passes over names that it never learned.
        """
        if self._shard is None:
            return events
        labels, guests = [], self.guests()
        for true in events.labels:
            labels.append(true and [x for x in true if x in guests or x in self])
            if true and self._takes_guests and self._surveyed < SURVEYED:
                self._survey(true)
                guests = self.guests()
        return replace(events, labels=labels)

    def _survey(self, labels: list[str]) -> None:
        self._counts.update(label for label in dict.fromkeys(labels) if label not in self)
        self._surveyed += 1
        if self._surveyed == SURVEYED:
            commonest = self._counts.most_common(_MOST_GUESTS)
            self._guests = [x for x, count in commonest if count >= _LEAST_GUEST_SHARE * SURVEYED]
            self._counts.clear()

    def step(self, model: Model, events: Tokenised, k: int) -> Rankings:
        """Do as `Model.step`, and leave the guests out of the rankings."""
        if not self._takes_guests:
            return model.step(events, k)
        rankings = model.step(events, max(k, min(k + _MOST_GUESTS, MAX_TOP_K)))
        is_guest = np.isin(rankings.keys, label_keys(list(self.guests())))
        return rankings.keep(~is_guest).first(k)

    def state(self) -> dict[str, Any]:
        counts = list(self._counts.items())
        return {"surveyed": self._surveyed, "counts": counts, "guests": self._guests}

    def restore(self, state: dict[str, Any]) -> None:
        self._surveyed, self._guests = state["surveyed"], list(state["guests"])
        self._counts = Counter(dict(state["counts"]))
