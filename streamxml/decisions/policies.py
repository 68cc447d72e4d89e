"""One model's policy for all events, or one for each tenant."""

from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from streamxml.decisions.candidates import Candidates
from streamxml.decisions.evidence import Outcomes, Sizes
from streamxml.decisions.policy import Policy, Rule
from streamxml.kernels.types import Array, Ids, Longs

TENANT_SIZES = Sizes(labelled=512, recent=128, refit_every=32)

_Saved = dict[int, dict[str, tuple[str, list[int], bytes]]]
"""By tenant and name: an array's type, shape and bytes. A snapshot would give each whole pages."""


def bytes_per_tenant(width: int) -> int:
    labelled, recent, _ = TENANT_SIZES
    return 4096 + labelled * (10 * width + 13) + recent * 8 * width


class Policies:
    """With `by_tenant`, each tenant's own verdicts choose its threshold and calibration."""

    def __init__(self, width: int, threshold: float, target: float | None, by_tenant: bool) -> None:
        self._settings = width, threshold, target
        self._by_tenant = by_tenant
        self._shared = Policy(*self._settings)
        self._own: defaultdict[int, _OwnPolicy] = defaultdict(lambda: _OwnPolicy(*self._settings))

    def of(self, tenant: int) -> Policy:
        """With `by_tenant`, one that has had no events gets a policy that has no evidence."""
        return self._own.get(tenant, self._shared)

    def rules(self, tenants: Ids) -> list[tuple[int, Rule]]:
        """Return the rules that now hold for some steps, each with its first step."""
        if not (self._by_tenant and len(tenants)):
            return [(0, self._shared.rule)]
        return [(step, self.of(tenant).rule) for step, tenant in enumerate(tenants.tolist())]

    def follow(
        self,
        tenants: Ids,
        candidates: Candidates,
        item_steps: Longs,
        verdict_steps: Longs,
        outcomes: Outcomes,
    ) -> list[tuple[int, Rule]]:
        """As `Policy.follow`, given the tenant of each step."""
        if not (self._by_tenant and len(tenants)):
            return self._shared.follow(candidates, item_steps, verdict_steps, outcomes)
        changes: dict[int, list[tuple[int, Rule]]] = {}
        of_items, of_verdicts = tenants[item_steps], tenants[verdict_steps]
        for tenant in np.unique(tenants).tolist():
            items, judged = item_steps[of_items == tenant], of_verdicts == tenant
            own = self._own[tenant]
            verdicts = verdict_steps[judged], own.renumber(outcomes.take(judged))
            changes[tenant] = own.follow(candidates, items, *verdicts)
        rules = []
        for step, tenant in enumerate(tenants.tolist()):
            pending = changes[tenant]
            while len(pending) > 1 and pending[1][0] <= step:
                del pending[0]
            rules.append((step, pending[0][1]))
        return rules

    def forget(self, tenant: int) -> None:
        self._own.pop(tenant, None)

    def state(self) -> dict[str, Array]:
        saved: _Saved = {
            tenant: {n: (a.dtype.str, list(a.shape), a.tobytes()) for n, a in own.state().items()}
            for tenant, own in sorted(self._own.items())
        }
        packed = {"tenants": np.frombuffer(msgspec.msgpack.encode(saved), np.uint8)}
        return self._shared.state() | (packed if saved else {})

    def restore(self, state: dict[str, Array]) -> None:
        self._shared.restore(state)
        if self._by_tenant and "tenants" in state:
            for tenant, parts in msgspec.msgpack.decode(state["tenants"].data, type=_Saved).items():
                self._own[tenant].restore({name: _array(*part) for name, part in parts.items()})


class _OwnPolicy(Policy):
    """Items come numbered among those of all tenants, and its evidence counts its own."""

    def __init__(self, width: int, threshold: float, target: float | None) -> None:
        super().__init__(width, threshold, target, TENANT_SIZES)
        self._numbers = np.zeros(TENANT_SIZES.labelled, np.int64)
        """By row of the evidence: its item's number among all."""

    def renumber(self, outcomes: Outcomes) -> Outcomes:
        latest, size, own = int(self.evidence.counts[0]), len(self._numbers), []
        for number, corrects in zip(outcomes.numbers.tolist(), outcomes.corrects, strict=True):
            if corrects:
                rows = np.flatnonzero(self._numbers == number)
                own.append(latest - ((latest - rows[0]) % size if len(rows) else size))
            else:
                latest += 1
                self._numbers[latest % size] = number
                own.append(latest)
        return outcomes._replace(numbers=np.array(own, np.int64))

    def state(self) -> dict[str, Array]:
        return super().state() | {"items": self._numbers}

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._numbers[:] = state["items"]


def _array(dtype: str, shape: list[int], data: Any) -> Array:
    return np.frombuffer(data, dtype).reshape(shape)
