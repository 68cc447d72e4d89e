"""Which labels are retired, and which go by another name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.kernels.hashing import label_keys
from streamxml.labels.registry import LabelRegistry


class Taxonomy:
    """The outcome of the label commands, by name. It keeps each model's registry in step."""

    def __init__(self, retired: Iterable[str] = (), aliases: Mapping[str, str] = {}) -> None:
        self.retired = set(retired)
        self.aliases = dict(aliases)
        """Former name to present name. A present name is never itself a former one."""
        self._former_names: defaultdict[str, set[str]] = defaultdict(set)
        for old, new in aliases.items():
            self._former_names[new].add(old)
        self._key_changes: dict[int, int] | None = None

    def __bool__(self) -> bool:
        return bool(self.retired or self.aliases)

    def present_name(self, label: str) -> str:
        return self.aliases.get(label, label)

    def retire(self, label: str, registries: Collection[LabelRegistry]) -> None:
        self._key_changes = None
        self.retired.add(label)
        for registry in registries:
            registry.retire(label)

    def restore(self, label: str, registries: Collection[LabelRegistry]) -> None:
        self._key_changes = None
        self.retired.discard(label)
        for registry in registries:
            registry.restore(label)

    def move(self, old: str, new: str, rename: bool, registries: Collection[LabelRegistry]) -> str:
        """Rename or merge the label whose present name is `old`. Return its name afterwards."""
        if rename and self.aliases.get(new) == old:  # An earlier rename is undone.
            self._former_names[self.aliases.pop(new)].remove(new)
        new = self.present_name(new)
        if new == old:
            return old
        is_new = not any(new in registry for registry in registries)
        stays_retired = new in self.retired or (old in self.retired and rename and is_new)
        self.restore(old, registries)
        for registry in registries:
            registry.move(old, new)
        if stays_retired:
            self.retire(new, registries)
        former = self._former_names.pop(old, set()) | {old}
        self._former_names[new] |= former
        self.aliases |= dict.fromkeys(former, new)
        return new

    def commands(self) -> list[LabelCommand]:
        return [
            *(LabelCommand("rename", old, to=new) for old, new in sorted(self.aliases.items())),
            *(LabelCommand("retire", label) for label in sorted(self.retired)),
        ]

    def current(self, labels: Iterable[str]) -> list[str]:
        """Return these labels by their present names, less the retired ones."""
        return [label for label in map(self.present_name, labels) if label not in self.retired]

    def translate(self, events: EventBatch) -> EventBatch:
        """Return the events with every list of labels made current."""
        if not self:
            return events
        columns = {
            name: [labels and self.current(labels) for labels in getattr(events, name)]
            for name in ("labels", "rejected", "known", "allow", "deny")
        }
        return replace(events, **columns)

    def key_changes(self) -> dict[int, int]:
        """Return what `current` does to names, for their hashes: a retired label's becomes 0."""
        if self._key_changes is None:
            moved = {old: new for old, new in self.aliases.items() if new not in self.retired}
            old, new = label_keys(list(moved)).tolist(), label_keys(list(moved.values())).tolist()
            gone = dict.fromkeys(label_keys([*self.retired, *self.aliases]).tolist(), 0)
            self._key_changes = gone | dict(zip(old, new, strict=True))
        return self._key_changes
