"""Labels that are paths, such as `Home > Kitchen > Kettles`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from streamxml.events import namespaces


def ancestors(label: str, separator: str) -> list[str]:
    """Return the nodes above a label, from the top down. Spaces around a separator are optional."""
    parts = label.split(separator)
    paths = (separator.join(parts[:depth]).rstrip() for depth in range(1, len(parts)))
    return list(dict.fromkeys(path for path in paths if path.strip(namespaces.DIGITS)))


class Hierarchy:
    """The tree of the labels that have been seen."""

    def __init__(self, separator: str, labels: Iterable[str] = ()) -> None:
        self.separator = separator
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._labels: set[str] = set()
        self.add(labels)

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, labels: Iterable[str]) -> None:
        for label in labels:
            if label not in self._labels:
                self._labels.add(label)
                path = [*ancestors(label, self.separator), label]
                for parent, child in pairwise(path):
                    self._children[parent].add(child)

    def above(self, labels: Iterable[str]) -> set[str]:
        return {node for label in labels for node in ancestors(label, self.separator)}

    def below(self, node: str) -> Iterator[str]:
        for child in sorted(self._children.get(node, ())):
            yield child
            yield from self.below(child)

    def unstated(self, labels: list[str]) -> list[str]:
        """Return the nodes under those labels at which the verdict stops short of a leaf."""
        inner = [label for label in labels if label in self._children]
        passed = self.above(labels) if inner else ()
        return [node for label in inner if label not in passed for node in self.below(label)]
