"""A hash table that gives 64-bit keys small dense numbers, and takes numbers back for reuse.

Each tenant has keys of its own: they are salted for the tenant that was last entered.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.arena import Arena, Extent
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.simd import prefetch
from streamxml.kernels.types import Array, Ids, Keys, Longs, i64, u64

MISSING = -1

# A slot holds a number plus one, under the key's low 36 bits. The key's high bits choose the
# slot, so a probe tells keys apart without touching a second cache line.
_NUMBER_BITS = u64(28)
_NUMBER_MASK = u64((1 << 28) - 1)
_SLOTS_PER_KEY = 3
_SIZE, _FREE = range(2)
_TENANT, _SALT = range(2)
_SALT_STEP = u64(0xD1B54A32D192ED03)
"""Odd, so that no two tenants' salts agree in the bits that a slot holds."""
_NO_OWNERS = np.zeros(0, np.uint32)


class Table(NamedTuple):
    slots: Keys
    """Open addressing with linear probing, over the first `sizes[_SIZE]`."""
    keys: Keys
    """By number; 0 for a number that is free."""
    free: Ids
    used: Longs
    sizes: Longs
    """How many slots are in use, and how many numbers are in `free`."""
    owners: Ids
    """By number: the tenant that added it. Empty where nobody asks."""
    scope: Keys
    """The present tenant, and its salt. Both are 0 without tenants."""


def make_table(arena: Arena, name: str, extent: Extent, owners: Ids = _NO_OWNERS) -> Table:
    return Table(
        arena.array(f"{name}.slots", np.uint64, _SLOTS_PER_KEY, per=extent).reshape(-1),
        arena.array(f"{name}.keys", np.uint64, per=extent),
        arena.array(f"{name}.free", np.uint32, per=extent),
        extent.used,
        arena.array(f"{name}.sizes", np.int64, 2),
        owners,
        np.zeros(2, np.uint64),
    )


@routine
def enter(table: Table, tenant: int) -> None:
    """Make `find` and `add` work on this tenant's keys."""
    table.scope[_TENANT], table.scope[_SALT] = tenant, u64(tenant) * _SALT_STEP


@routine
def entered(table: Table) -> int:
    return i64(table.scope[_TENANT])


@routine
def population(table: Table) -> int:
    return table.used[0] - table.sizes[_FREE]


@routine
def room(table: Table) -> int:
    return len(table.keys) - population(table)


@routine
def _home(table: Table, key: int) -> int:
    return ((key >> u64(32)) * u64(table.sizes[_SIZE])) >> u64(32)


@routine
def _next(table: Table, slot: int) -> int:
    return slot + u64(1) if i64(slot) + 1 < table.sizes[_SIZE] else u64(0)


@routine
def prefetch_slot(table: Table, key: int) -> None:
    """Hint that this key is about to be looked up."""
    prefetch(table.slots, _home(table, key ^ table.scope[_SALT]))


@routine
def find(table: Table, key: int) -> int:
    """Return the key's number, or `MISSING`."""
    if table.sizes[_SIZE] == 0:
        return MISSING
    key ^= table.scope[_SALT]
    slot = _home(table, key)
    while table.slots[slot]:
        if table.slots[slot] & ~_NUMBER_MASK == key << _NUMBER_BITS:
            return i64(table.slots[slot] & _NUMBER_MASK) - 1
        slot = _next(table, slot)
    return MISSING


@routine
def add(table: Table, key: int) -> int:
    """Return a number for a key that is not in the table, or `MISSING` if the table is full."""
    if table.sizes[_FREE]:
        table.sizes[_FREE] -= 1
        number = i64(table.free[table.sizes[_FREE]])
    elif table.used[0] < len(table.keys):
        number = table.used[0]
        table.used[0] += 1
    else:
        return MISSING
    table.keys[number] = key ^ table.scope[_SALT]
    if len(table.owners):
        table.owners[number] = entered(table)
    if 3 * table.used[0] > 2 * table.sizes[_SIZE]:
        _reindex(table)
    else:
        _place(table, number)
    return number


@routine
def _place(table: Table, number: int) -> None:
    key = table.keys[number]
    slot = _home(table, key)
    while table.slots[slot]:
        slot = _next(table, slot)
    table.slots[slot] = key << _NUMBER_BITS | u64(number + 1)


@routine
def _reindex(table: Table) -> None:
    table.sizes[_SIZE] = _SLOTS_PER_KEY * table.used[0]
    table.sizes[_FREE] = 0
    for slot in range(table.sizes[_SIZE]):
        table.slots[slot] = 0
    for number in range(table.used[0]):
        if table.keys[number]:
            _place(table, number)
        else:
            table.free[table.sizes[_FREE]] = number
            table.sizes[_FREE] += 1


@kernel
def reindex(table: Table) -> None:
    """Rebuild `slots` and `free` from `keys`, of shape [numbers], after some were cleared."""
    _reindex(table)


@kernel
def rekey(table: Table, number: int, key: int) -> None:
    """Set `keys[number]` to a key that is not in the table, and mend `slots`, in constant time."""
    hole, size = _home(table, table.keys[number]), table.sizes[_SIZE]
    while i64(table.slots[hole] & _NUMBER_MASK) != number + 1:
        hole = _next(table, hole)
    # Keys that probed past the emptied slot move back, so that a search still reaches them.
    slot = _next(table, hole)
    while table.slots[slot]:
        home = _home(table, table.keys[i64(table.slots[slot] & _NUMBER_MASK) - 1])
        if (i64(slot) - i64(home)) % size >= (i64(slot) - i64(hole)) % size:
            table.slots[hole], hole = table.slots[slot], slot
        slot = _next(table, slot)
    table.slots[hole], table.keys[number] = 0, key
    _place(table, number)


@kernel
def find_all(table: Table, keys: Keys, numbers: Array) -> None:
    """Write the number of each of `keys`, or `MISSING`, to `numbers`. Both have shape [n]."""
    for i in range(len(keys)):
        numbers[i] = find(table, keys[i])
