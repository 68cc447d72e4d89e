"""The labels that an engine's models learn: all of them, or those of its shard."""

from msgspec.structs import replace

from streamxml.engine.settings import EngineSettings
from streamxml.events import namespaces
from streamxml.events.event import EventBatch
from streamxml.labels.taxonomy import Taxonomy


class LabelShare:
    """A shard keeps a label if any name that the label has had hashes to it.

    So what was learned survives a rename or a merge, with no word between the shards. Several may
    then keep one label, and their merged ranking takes its best score.
    """

    def __init__(self, settings: EngineSettings, taxonomy: Taxonomy) -> None:
        self._shard = settings.label_shard
        self._taxonomy = taxonomy
        # Shards may meet their tenants in different orders, and so number them differently.
        self._name_start = namespaces.WIDTH if settings.tenant_field else 0

    def __contains__(self, label: str) -> bool:
        if self._shard is None:
            return True
        names = self._taxonomy.names_of(label)
        return any(self._shard.is_home_of(name[self._name_start :]) for name in names)

    def of(self, events: EventBatch) -> EventBatch:
        """Return the events with only these labels as true.

        One that is left with none teaches that they are all wrong. The other lists stay whole: a
        known label is evidence in every shard, and a model passes over names that it never learned.
        """
        if self._shard is None:
            return events
        labels = [true and [label for label in true if label in self] for true in events.labels]
        return replace(events, labels=labels)
