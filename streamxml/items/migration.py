"""The held items of release 0.1.0, which were all in memory, as the store saves its own."""

from typing import Any

import msgspec
import numpy as np

from streamxml.items.entry import STAGES, Entry
from streamxml.kernels.types import Array


class _Held(msgspec.Struct, array_like=True):
    ts: float | None
    content: bytes
    rankings: bytes
    served: bytes
    feedback: tuple[bytes, ...]
    truth: bytes
    scored: bool
    touched: float


def upgrade(meta: dict[str, Any], held: Array) -> tuple[dict[str, Any], Array]:
    """Return what `ItemStore.restore` takes. An item that was scored has no receipt."""
    old = msgspec.msgpack.decode(held.data, type=dict[str, _Held])
    entries = msgspec.msgpack.encode([(id, _entry(one)) for id, one in old.items()])
    disk = {"pages": [[] for _ in STAGES], "last_page": 0, "bytes": 0}
    return meta | {"disk": disk}, np.frombuffer(entries, np.uint8)


def _entry(held: _Held) -> Entry:
    return Entry(
        ts=held.ts,
        content=held.content,
        verdict=held.feedback[-1] if held.content and held.feedback else b"",
        early=() if held.content else held.feedback,
        rankings=held.rankings,
        weight=0.0,  # Its candidates are not known.
        served=held.served,
        scored=held.scored,
        touched=held.touched,
    )
