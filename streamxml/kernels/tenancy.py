"""State that each tenant has for itself, in a model that many share.

Tenants are numbered from 1. Number 0 is the only one in a model without tenants. In a model with
them it is anyone whom the model does not know, and it never learns.
"""

import numpy as np
from numpy.typing import DTypeLike

from streamxml.kernels.arena import Arena, Extent
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Array, Ids, Longs, i64

_MEMORY_SHARE = 0.2
_LONGEST_LIST = 64


class Tenancy:
    """Hands out arrays by tenant. Without tenants they have one row, and are saved as that row."""

    def __init__(self, arena: Arena, has_tenants: bool) -> None:
        self._arena = arena
        self.extent = arena.extent("tenants", _MEMORY_SHARE) if has_tenants else None
        if self.extent and arena.fresh:
            self.extent.used[0] = 1

    def array(self, name: str, dtype: DTypeLike, *shape: int, per: Extent | None = None) -> Array:
        """Return state of shape [tenant, *shape], or with a row for each member of `per`."""
        if self.extent:
            return self._arena.array(name, dtype, *shape, per=per or self.extent)
        return self._arena.array(name, dtype, *(shape or (1,))).reshape(1, *shape)

    def extra(self, name: str, dtype: DTypeLike, per: Extent | None = None) -> Array:
        """Return a number for each tenant, or each member of `per`, and none without tenants."""
        return self.array(name, dtype, per=per) if self.extent else np.zeros(0, dtype)

    def scratch(self, dtype: DTypeLike) -> Array:
        """Return a number of working space for each tenant, and none without tenants."""
        return self._arena.scratch(dtype, per=self.extent) if self.extent else np.zeros(0, dtype)

    def listed(self, size: int) -> int:
        """Return the length for a list of labels, of which each tenant gets a shorter one."""
        return min(size, _LONGEST_LIST) if self.extent else size


@routine
def owner_of(owners: Ids, member: int) -> int:
    """Return the tenant of a feature or a label. Without tenants, `owners` is empty."""
    return i64(owners[member]) if len(owners) else i64(0)


@routine
def fair_share(held: Longs, surplus: int) -> int:
    """Return the most that any tenant may keep, if `surplus` is to be taken from the largest.

    This is max-min fairness: whoever holds no more than that loses nothing.
    """
    low, high = 0, 0
    for amount in held:
        high = max(high, amount)
    while low < high:
        middle, excess = (low + high + 1) // 2, 0
        for amount in held:
            excess += max(amount - middle, 0)
        if excess >= surplus:
            low = middle
        else:
            high = middle - 1
    return low
