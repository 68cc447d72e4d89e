"""The published model's quality for each tenant."""

import numpy as np

from streamxml.kernels.arena import lazy_zeros
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Ids, Record, Records, record
from streamxml.metrics.quality import COLUMNS, EVENTS, Quality, summarise
from streamxml.metrics.scoring import add_receipt

_TOTAL, _NEWER, _OLDER = range(3)
_TENANT = record(
    sums=(np.float64, (3, COLUMNS)),  # of all its items, and of the two halves of its window
    firsts=(np.int64, 3),  # the number of the first item in each
)
BYTES_PER_TENANT = _TENANT.itemsize
_ROUNDING = 1e-9


class TenantScores:
    """A tenant's window has two halves, and so holds from half to all of `window` events."""

    def __init__(self, tenants: int, window: int) -> None:
        self._rows = lazy_zeros((tenants + 1,), _TENANT)
        self._used = 0
        self._half = max(window // 2, 1)

    @property
    def nbytes(self) -> int:
        return self._used * BYTES_PER_TENANT

    def add(self, tenants: Ids, receipts: Records, earlier: Records) -> None:
        """Count each event's receipt, in place of its earlier one. Both are [events, models]."""
        self._used = max(self._used, int(tenants.max(initial=0)) + 1)
        _add(self._rows, tenants, receipts, earlier, self._half, np.zeros(COLUMNS))

    def recent(self, tenant: int) -> Quality:
        return _quality(self._rows[tenant]["sums"][_NEWER:].sum(axis=0))

    def total(self, tenant: int) -> Quality:
        return _quality(self._rows[tenant]["sums"][_TOTAL])

    def forget(self, tenant: int) -> None:
        self._rows[tenant] = 0

    def state(self) -> Array:
        return self._rows[: self._used].view(np.uint8).copy()

    def restore(self, state: Array) -> None:
        saved = state.view(_TENANT)
        self._rows[: len(saved)], self._used = saved, len(saved)


def _quality(sums: Array) -> Quality:
    """A sum that was wholly taken back is 0, whatever rounding left of it."""
    return summarise(np.where(sums < _ROUNDING, 0.0, sums).tolist())


@kernel
def _add(
    rows: Records, tenants: Ids, receipts: Records, earlier: Records, half: int, taken: Array
) -> None:
    """Add the first model's receipts to their tenants' rows. taken: [COLUMNS], working space."""
    for event in range(len(tenants)):
        row, receipt, before = rows[tenants[event]], receipts[event, 0], earlier[event, 0]
        if not receipt.ranked:
            continue
        if not before.ranked and row.sums[_NEWER, EVENTS] >= half:
            _turn(row, receipt.number)
        for column in range(COLUMNS if before.ranked else 0):
            taken[column] = 0
        if before.ranked:
            add_receipt(taken, before)
        half_of_item = _NEWER if receipt.number >= row.firsts[_NEWER] else _OLDER
        for part in (_TOTAL, half_of_item):
            if receipt.number >= row.firsts[part]:
                add_receipt(row.sums[part], receipt)
                for column in range(COLUMNS if before.ranked else 0):
                    row.sums[part, column] -= taken[column]


@routine
def _turn(row: Record, number: int) -> None:
    """Drop the older half of a window, and begin a new one with the item of this number."""
    for column in range(COLUMNS):
        row["sums"][_OLDER, column], row["sums"][_NEWER, column] = row["sums"][_NEWER, column], 0
    row["firsts"][_OLDER], row["firsts"][_NEWER] = row["firsts"][_NEWER], number
