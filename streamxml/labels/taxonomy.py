"""Which labels are retired, and which go by another name."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from streamxml.events.event import EventBatch
from streamxml.kernels.hashing import label_keys
from streamxml.labels.hierarchy import ancestors
from streamxml.labels.registry import LabelRegistry

_MAX_MOVES = 16
"""Bounds the renames of nodes above it that a label follows."""


@dataclass
class _Names:
    """All that one label has been called."""

    present: str
    former: set[str] = field(default_factory=set)


class Taxonomy:
    """The outcome of the label commands, by name. It keeps each model's registry in step."""

    def __init__(
        self,
        retired: Iterable[str] = (),
        aliases: Mapping[str, str] = {},
        separator: str | None = None,
    ) -> None:
        self.separator = separator
        """Of a hierarchy, in which a new label shares the fate of the nodes above it."""
        self.retired = set(retired)
        self._names: dict[str, _Names] = {}
        """By each present and former name of the labels that were renamed or merged."""
        self._key_changes: dict[int, int] | None = None
        for old, new in aliases.items():
            self._alias(old, new)

    def __bool__(self) -> bool:
        return bool(self.retired or self._names)

    def present_name(self, label: str) -> str:
        for _ in range(_MAX_MOVES):
            path = ancestors(label, self.separator) if self.separator else []
            node = next((name for name in (label, *path[::-1]) if name in self._names), None)
            if node is None or self._names[node].present == node:
                break
            label = self._names[node].present + label.removeprefix(node)
        return label

    def names_of(self, label: str) -> tuple[str, ...]:
        """Return a label's present name, and every name that it has had."""
        return (label, *self._names[label].former) if label in self._names else (label,)

    def is_retired(self, label: str) -> bool:
        path = ancestors(label, self.separator) if self.separator else []
        return not self.retired.isdisjoint([label, *path])

    def aliases(self) -> dict[str, str]:
        """Return the present name for each former one."""
        return {old: x.present for old, x in self._names.items() if old != x.present}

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
        undoes = rename and new != old and new in self._names and self._names[new].present == old
        if undoes:
            self._names.pop(new).former.remove(new)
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
        self._alias(old, new)
        return new

    def _alias(self, old: str, new: str) -> None:
        """Unite two labels' names. The fewer names move, which keeps any number of calls cheap."""
        pair = (self._names.setdefault(name, _Names(name)) for name in (old, new))
        fewer, more = sorted(pair, key=lambda names: len(names.former))
        self._names |= dict.fromkeys([fewer.present, *fewer.former], more)
        more.former |= {old, *fewer.former}
        more.present = new

    def forget(self, prefix: str) -> None:
        """Take back every command on the labels whose names begin so."""
        self._key_changes = None
        self.retired = {label for label in self.retired if not label.startswith(prefix)}
        self._names = {old: x for old, x in self._names.items() if not old.startswith(prefix)}

    def current(self, labels: Iterable[str]) -> list[str]:
        """Return these labels by their present names, less the retired ones."""
        return [label for label in map(self.present_name, labels) if not self.is_retired(label)]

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
        if not self:
            return {}
        if self._key_changes is None:
            aliases = self.aliases()
            moved = {old: new for old, new in aliases.items() if new not in self.retired}
            old, new = label_keys(list(moved)).tolist(), label_keys(list(moved.values())).tolist()
            gone = dict.fromkeys(label_keys([*self.retired, *aliases]).tolist(), 0)
            self._key_changes = gone | dict(zip(old, new, strict=True))
        return self._key_changes
