"""Which items have the content of one that was learned before."""

import hashlib
import struct

import msgspec

from streamxml.events.event import Event

BITS = 1 << 28
"""32 MiB. After ten million items, 4 new ones in 10,000 are taken for repeats."""

_encode = msgspec.msgpack.Encoder(order="sorted").encode
_four_hashes = struct.Struct("4I").unpack


class Repeats:
    """A Bloom filter of contents. Case and spacing make no difference to it, as to a model."""

    def __init__(self) -> None:
        self._bits = bytearray(BITS // 8)

    def see(self, item: Event, learn: bool) -> bool:
        """Return whether the item is a repeat, and remember it if it is to be learned."""
        content = _encode([(item.text or "").casefold().split(), item.features or {}, item.vector])
        is_repeat = True
        for hashed in _four_hashes(hashlib.blake2b(content, digest_size=16).digest()):
            byte, bit = divmod(hashed % BITS, 8)
            if not self._bits[byte] >> bit & 1:
                is_repeat = False
                self._bits[byte] |= learn << bit
        return is_repeat
