"""What a file holds, counted as it is read."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise, starmap

from streamxml.events.event import Event, EventBatch

SAMPLE = 2000
_SHUFFLES = 4


class Census:
    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.items = 0
        self.unlabelled = 0
        """Items whose own row has no labels."""
        self.verdicts = 0
        """Rows with labels: items, and feedback."""
        self.empty = 0
        """Verdicts that no label applies."""
        self.labels: Counter[str] = Counter()
        self.tenant_labels: Counter[tuple[str, str]] = Counter()
        self.order = Order()

    @property
    def feedback(self) -> int:
        return self.verdicts - (self.items - self.unlabelled)

    def count(self, batches: Iterable[EventBatch]) -> Iterator[EventBatch]:
        """Pass the batches on."""
        for batch in batches:
            for row in batch:
                self._count(row)
            yield batch

    def _count(self, row: Event) -> None:
        self.rows += 1
        self.items += row.has_content
        if row.labels is None:
            self.unlabelled += row.has_content
            return
        self.verdicts += 1
        self.empty += not (row.labels or row.partial)
        self.labels.update(dict.fromkeys(row.labels, 1))
        if row.tenant is not None:
            self.tenant_labels.update({(str(row.tenant), label): 1 for label in row.labels})
        self.order.see(row)


class Order:
    """How alike the labels of neighbouring rows are, beside how alike they would be by chance."""

    def __init__(self) -> None:
        self.rows = 0
        self._alike = 0.0
        self._before = Event()
        self._sample: list[frozenset[str]] = []
        self._random = random.Random(0)

    def see(self, row: Event) -> None:
        before, labels = self._before, frozenset(row.labels or ())
        if row.has_content and (row.text, row.features) == (before.text, before.features):
            return  # That is a repeat, which no shuffle would mend.
        self.rows += 1
        self._alike += _jaccard(labels, frozenset(before.labels or ()))
        self._before = row
        if len(self._sample) < SAMPLE:
            self._sample.append(labels)
        elif (place := int(self._random.random() * self.rows)) < SAMPLE:
            self._sample[place] = labels

    @property
    def observed(self) -> float:
        return self._alike / max(self.rows - 1, 1)

    def by_chance(self) -> float:
        shuffler, sample, alike = random.Random(0), list(self._sample), 0.0
        for _ in range(_SHUFFLES):
            shuffler.shuffle(sample)
            alike += sum(starmap(_jaccard, pairwise(sample)))
        return alike / max(_SHUFFLES * (len(sample) - 1), 1)


def _jaccard(first: frozenset[str], second: frozenset[str]) -> float:
    shared = len(first & second)
    return shared / max(len(first) + len(second) - shared, 1)
