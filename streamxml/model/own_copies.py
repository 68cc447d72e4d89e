"""A copy of the blender for each large tenant.

Tenants share one blender at first, which gives a new one sensible scores from its first labels. One
that has had enough events goes on with a copy. So no tenant, however busy or noisy, teaches the
shared one for long, and each large one gets scores that fit its own data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.types import Flags, Floats, Ids, Longs, Record
from streamxml.learners.base import Space
from streamxml.learners.minibatch import is_counted

_SHARED_EVENTS = 500
_MEMORY_SHARE = 0.4


class OwnCopies(NamedTuple):
    shared: tuple[Floats, ...]
    """The blender's arrays, flat."""
    copies: Floats
    """[copy, all their numbers]"""
    holders: Ids
    """By copy: its tenant, or 0 if it is free."""
    used: Longs
    places: Ids
    """By tenant: its copy plus one, or 0. Empty without tenants."""


def make_own_copies(space: Space, arrays: Sequence[Floats]) -> OwnCopies:
    shared, size = tuple(a.reshape(-1) for a in arrays), sum(a.size for a in arrays)
    places = space.tenancy.extra(f"{space.name}.places", np.uint32)
    if not space.tenancy.extent:
        return OwnCopies(
            shared, np.zeros((0, size), np.float32), places, np.zeros(1, np.int64), places
        )
    pool = space.extent("copies", _MEMORY_SHARE)
    copies = space.array("copies", np.float32, size, per=pool)
    holders = space.array("holders", np.uint32, per=pool)

    def free(gone: Flags) -> None:
        pool.clear(gone[holders[: pool.used[0]]])

    space.tenancy.extent.on_clear(free)
    return OwnCopies(shared, copies, holders, pool.used, places)


@routine
def swap_in(own: OwnCopies, row: Record) -> None:
    """Exchange the shared arrays' numbers with those of the row's tenant, if it has a copy."""
    if len(own.places) == 0 or own.places[row.tenant] == 0:
        return
    copy, start = own.copies[own.places[row.tenant] - 1], 0
    for array in own.shared:
        part = copy[start:]
        for j in range(len(array)):
            array[j], part[j] = part[j], array[j]
        start += len(array)


@routine
def swap_out(own: OwnCopies, row: Record) -> None:
    """Undo `swap_in`. Then give the row's tenant a copy if one is due, and there is room."""
    swap_in(own, row)
    is_due = is_counted(row) and (row.events + 1) % _SHARED_EVENTS == 0
    if not (len(own.places) and is_due) or own.places[row.tenant]:
        return
    place = 0
    while place < own.used[0] and own.holders[place]:
        place += 1
    if place == len(own.holders):
        return
    own.used[0] = max(own.used[0], place + 1)
    own.holders[place], own.places[row.tenant] = row.tenant, place + 1
    at = 0
    for array in own.shared:
        for value in array:
            own.copies[place, at] = value
            at += 1
