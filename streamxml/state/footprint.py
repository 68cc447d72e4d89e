"""What a sharded task tells the others through its snapshots, so that they can notice overlaps."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import msgspec

from streamxml.items.entry import ORPHAN

if TYPE_CHECKING:  # Manifests are read without the engine, which is slow to import.
    from streamxml.engine.engine import Engine

ORPHANS_TOLD = 50

Orphan = tuple[str | None, str]
"""The tenant and the id of feedback that waits for its item."""


class Footprint(msgspec.Struct, frozen=True):
    tenants: list[str] = []
    """Those that have had events since the task was loaded."""
    orphans: list[Orphan] = []
    """The latest few."""


def footprint_of(engine: "Engine") -> Footprint:
    tenants, keys = engine.tenants, engine.items.newest(ORPHAN, ORPHANS_TOLD)
    orphans = [(tenants.name_of(key), tenants.local(key)) for key in keys]
    return Footprint(sorted(tenants.active), orphans)


def items_among(engine: "Engine", orphans: Collection[Orphan]) -> list[Orphan]:
    """Return the orphans whose item this engine holds."""
    tenants = engine.tenants
    keys = {
        tenants.namespace(tenant) + id: (tenant, id)
        for tenant, id in orphans
        if (tenant in tenants if tenants.field else tenant is None)
    }
    return [keys[key] for key, entry in engine.items.peek(set(keys)).items() if entry.content]
