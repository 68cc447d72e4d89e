"""Which features or labels go when their table is full."""

import numpy as np

from streamxml.kernels import table
from streamxml.kernels.jit import kernel
from streamxml.kernels.tenancy import fair_share
from streamxml.kernels.types import Array, Flags, Ids, Longs, Records
from streamxml.learners.base import GRACE

_EVICTED_SHARE = 8


def least_useful(
    known: table.Table, usage: Records, owners: Ids, clock: int, tenant_events: Longs
) -> Flags:
    """Flag the members with the fewest examples for the time since their last one.

    Only the tenants that hold the most lose any, and time passes for each at its own pace.
    """
    usage = usage[: known.used[0]]
    may_go = known.keys[: len(usage)] != 0
    count = -(-int(table.population(known)) // _EVICTED_SHARE)
    if not count:
        return np.zeros(len(usage), np.bool_)
    idle = (clock - usage["seen"]).astype(np.float32)
    if len(owners):
        owners = owners[: len(usage)]
        held = np.bincount(owners[may_go], minlength=len(tenant_events))
        may_go &= (held > _fair_share(held, count))[owners]
        idle *= (tenant_events / clock).astype(np.float32)[owners]
    merit: Array = np.where(may_go, usage["count"] / (idle + GRACE), np.inf)
    limit = np.partition(merit, count - 1)[count - 1]
    gone: Flags = merit < limit
    gone[np.flatnonzero(merit == limit)[: count - np.count_nonzero(gone)]] = True
    return gone


@kernel
def _fair_share(held: Longs, surplus: int) -> int:
    """Return what each tenant may keep of `held`, which has the shape [tenants]."""
    return fair_share(held, surplus)
