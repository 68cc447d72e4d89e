"""Which items have the content of one that was learned before."""

import hashlib
import struct

import msgspec

from streamxml.events.event import Event

BITS = 1 << 28
"""32 MiB. After ten million items, 4 new ones in 10,000 are taken for repeats."""

_encode = msgspec.msgpack.Encoder(order="sorted").encode
_four_hashes = struct.Struct("4I").unpack


def fingerprint(item: Event) -> bytes:
    """Return a hash of an item's content. Case and spacing make no difference, as to a model."""
    words = (item.text or "").casefold().split()
    content = _encode([words, item.features or {}, item.vector, str(item.tenant)])
    return hashlib.blake2b(content, digest_size=16).digest()


class Repeats:
    """A Bloom filter of fingerprints."""

    def __init__(self) -> None:
        self._bits = bytearray(BITS // 8)

    def add(self, content: bytes) -> None:
        for hashed in _four_hashes(content):
            self._bits[hashed % BITS // 8] |= 1 << hashed % 8

    def __contains__(self, content: bytes) -> bool:
        return all(self._bits[x % BITS // 8] >> x % 8 & 1 for x in _four_hashes(content))
