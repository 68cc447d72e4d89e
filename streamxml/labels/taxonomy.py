"""Which labels are retired, and which go by another name."""

from collections.abc import Collection
from functools import cached_property

from msgspec.structs import replace

from streamxml.events.event import Event
from streamxml.events.predictions import LabelCommand
from streamxml.kernels.hashing import label_keys
from streamxml.model.model import Model


class Taxonomy:
    def __init__(self) -> None:
        self.retired: set[str] = set()
        self.aliases: dict[str, str] = {}
        """Former name to present name. A present name is never itself a former one."""

    def __bool__(self) -> bool:
        return bool(self.retired or self.aliases)

    def apply(self, command: LabelCommand, models: Collection[Model]) -> tuple[str, str | None]:
        """Carry out a command. Return the label that it affected, and its new name if it moved."""
        self.__dict__.pop("key_changes", None)
        label = self.aliases.get(command.label, command.label)
        if command.to is not None:
            return label, self._move(label, command.to, command.action == "rename", models)
        if command.action == "retire":
            self.retired.add(label)
        elif command.action == "restore":
            self.retired.discard(label)
        for model in models:
            if command.text is not None:
                model.describe(label, command.text)
            if label in self.retired:
                model.retire(label)
            elif command.action == "restore":
                model.restore(label)
        return label, None

    def _move(self, old: str, new: str, rename: bool, models: Collection[Model]) -> str | None:
        if rename and self.aliases.get(new) == old:
            del self.aliases[new]
        new = self.aliases.get(new, new)
        if new == old:
            return None
        if old in self.retired:
            self.retired.remove(old)
            if rename and not any(new in model for model in models):
                self.retired.add(new)
        for model in models:
            model.restore(old)
            (model.merge if new in model else model.rename)(old, new)
            if new in self.retired:
                model.retire(new)
        self.aliases = {name: new if to == old else to for name, to in self.aliases.items()}
        self.aliases[old] = new
        return new

    def commands(self) -> list[LabelCommand]:
        return [
            *(LabelCommand("rename", old, to=new) for old, new in sorted(self.aliases.items())),
            *(LabelCommand("retire", label) for label in sorted(self.retired)),
        ]

    def current(self, labels: list[str]) -> list[str]:
        """Return these labels by their present names, less the retired ones."""
        renamed = (self.aliases.get(label, label) for label in labels)
        return [label for label in renamed if label not in self.retired]

    def translate(self, event: Event) -> Event:
        if not self:
            return event
        return replace(
            event,
            labels=event.labels and self.current(event.labels),
            rejected=event.rejected and self.current(event.rejected),
            known=event.known and self.current(event.known),
            allow=event.allow and [self.aliases.get(label, label) for label in event.allow],
            deny=event.deny and self.current(event.deny),
        )

    @cached_property
    def key_changes(self) -> dict[int, int]:
        """What `current` does to names, for keys: a retired label's becomes 0."""
        moved = {old: new for old, new in self.aliases.items() if new not in self.retired}
        changes = dict.fromkeys(label_keys([*self.retired, *self.aliases]).tolist(), 0)
        old, new = label_keys(list(moved)).tolist(), label_keys(list(moved.values())).tolist()
        return changes | dict(zip(old, new, strict=True))
