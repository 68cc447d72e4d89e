"""How many waiting items each tenant has, so that a flood from one displaces only its own."""

from collections import Counter
from collections.abc import Mapping

from streamxml.events.namespaces import namespace_of


class Shares:
    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = Counter(counts)
        self._total = self._counts.total()
        self._squares = sum(count * count for count in counts.values())

    def add(self, id: str, change: int) -> None:
        tenant = namespace_of(id)
        before = self._counts.pop(tenant, 0)
        if after := before + change:
            self._counts[tenant] = after
        self._total += change
        self._squares += after * after - before * before

    def is_small(self, id: str) -> bool:
        """Whether its tenant has under half as many as the tenant of the average item has.

        The largest tenant is never small.
        """
        return 2 * (self._counts[namespace_of(id)] + 1) * self._total < self._squares

    def state(self) -> dict[str, int]:
        return dict(sorted(self._counts.items()))
