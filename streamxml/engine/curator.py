"""Carries out label commands, on the taxonomy, every model and the metrics."""

from collections.abc import Iterable

from streamxml.encoders.encoder import Encoder
from streamxml.engine.runner import Runner
from streamxml.engine.tenants import Tenants
from streamxml.events.commands import LabelCommand
from streamxml.labels.hierarchy import ancestors


class Curator:
    """In a hierarchy, a command on a node applies to all that is under it."""

    def __init__(self, runner: Runner, tenants: Tenants, encoder: Encoder | None) -> None:
        self._encoder = encoder
        self._tenants = tenants
        self._taxonomy = runner.taxonomy
        self._runner = runner
        self._registries = [model.labels for model in runner.models.values()]

    def apply(self, commands: Iterable[LabelCommand]) -> dict[int, str]:
        moves: list[tuple[str, str]] = []
        refusals = {}
        for place, command in enumerate(commands):
            if reason := self._tenants.why_refused(command.tenant, admit=True):
                refusals[place] = reason
                continue
            space = self._tenants.admit(command.tenant)
            label = self._taxonomy.present_name(space + command.label)
            if command.to is not None:
                moves += self._move(label, space + command.to, command.action == "rename")
            elif command.text is not None:
                self._describe(label, command.text)
            elif command.action == "retire":
                self._retire(label)
            else:
                self._restore(label)
        if moves:
            self._runner.scoreboard.rename(moves)
        return refusals

    def commands(self) -> list[LabelCommand]:
        """Return commands that give another engine the same renamed and retired labels."""
        local, owner = self._tenants.local, self._tenants.name_of
        renames = [
            LabelCommand("rename", local(old), to=local(new), tenant=owner(old))
            for old, new in sorted(self._taxonomy.aliases().items())
        ]
        retired = sorted(self._taxonomy.retired)
        return renames + [LabelCommand("retire", local(x), tenant=owner(x)) for x in retired]

    def _move(self, label: str, to: str, rename: bool) -> list[tuple[str, str]]:
        under = self._under(label)
        new = self._taxonomy.move(label, to, rename, self._registries)
        moves = [(label, new)]
        for old in under:
            if not old.startswith(new):  # A node may move down into its own subtree.
                wanted = new + old.removeprefix(label)
                moves.append((old, self._taxonomy.move(old, wanted, rename, self._registries)))
        self._runner.note_labels(name for _, name in moves)
        return [(old, name) for old, name in moves if old != name]

    def _describe(self, label: str, text: str) -> None:
        if label not in self._runner.share:
            return
        vector = self._encoder.encode_description(label, text) if self._encoder else None
        name_vector = self._encoder.encode_name(label) if self._encoder else None
        for model in self._runner.models.values():
            model.describe(label, text, vector, name_vector)
        self._runner.note_labels([label])
        if self._taxonomy.is_retired(label):  # The description may have just registered it.
            self._taxonomy.retire(label, self._registries)

    def _retire(self, label: str) -> None:
        for name in (label, *self._under(label)):
            self._taxonomy.retire(name, self._registries)
            self._runner.scoreboard.labels.forget(name)

    def _restore(self, label: str) -> None:
        taxonomy, names = self._taxonomy, [label]
        if separator := taxonomy.separator:
            if any(map(taxonomy.is_retired, ancestors(label, separator))):
                return
            names += [name for name in taxonomy.retired if label in ancestors(name, separator)]
        for name in names:
            taxonomy.restore(name, self._registries)

    def _under(self, node: str) -> list[str]:
        """Return the labels under a node that some model knows by their present names."""
        below = self._runner.hierarchy.below(node) if self._runner.hierarchy is not None else ()
        known = (name for name in below if any(name in labels for labels in self._registries))
        return [name for name in known if self._taxonomy.present_name(name) == name]
