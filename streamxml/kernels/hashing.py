"""Hashes that are the same in every process, and random numbers with explicit state."""

from collections.abc import Sequence

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Bytes, Keys, f32, i64, u64

EMPTY_HASH = u64(0xCBF29CE484222325)
_FNV_PRIME = u64(0x100000001B3)
_GOLDEN = u64(0x9E3779B97F4A7C15)


@routine
def absorb(state: int, byte: int) -> int:
    """Add a byte to a running FNV-1a hash, which starts as `EMPTY_HASH`."""
    return (state ^ u64(byte)) * _FNV_PRIME


@routine
def mix(value: int) -> int:
    """Spread a number over all 64 bits, with SplitMix64's finaliser."""
    z = u64(value) + _GOLDEN
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@routine
def combine(first: int, second: int) -> int:
    """Return the hash of an ordered pair."""
    return mix(u64(first) * _FNV_PRIME + u64(second))


@routine
def hash_bytes(data: Bytes, start: int, stop: int) -> int:
    """Return the key of `data[start:stop]`, which is never 0."""
    state = EMPTY_HASH
    for at in range(start, stop):
        state = absorb(state, data[u64(at)])
    return max(mix(state), u64(1))


@routine
def end_of_string(data: Bytes, start: int) -> int:
    """Return the position of the NUL that ends a string packed by `pack_strings`."""
    while data[u64(start)]:
        start += 1
    return start


@routine
def random_bits(state: Keys) -> int:
    """Return 64 random bits, and advance the generator in `state[0]`."""
    state[0] += _GOLDEN
    return mix(state[0])


@routine
def random_below(state: Keys, bound: int) -> int:
    return i64(((random_bits(state) >> u64(32)) * u64(bound)) >> u64(32))


@routine
def random_unit(state: Keys) -> float:
    return f32(random_bits(state) >> u64(40)) * f32(2.0**-24)


def as_bytes(text: str) -> Bytes:
    return np.frombuffer(text.encode(), np.uint8)


def pack_strings(strings: Sequence[str]) -> Bytes:
    """Return strings that hold no NUL as UTF-8, each followed by one."""
    return as_bytes("\0".join(strings) + "\0")


def label_keys(names: Sequence[str]) -> Keys:
    """Return the 64-bit key of each label. Keys are stable, and never 0."""
    keys = np.empty(len(names), np.uint64)
    _hash_strings(pack_strings(names), keys)
    return keys


@kernel
def _hash_strings(packed: Bytes, keys: Keys) -> None:
    """Write the key of each NUL-terminated string in `packed` to `keys`, of shape [strings]."""
    start = 0
    for i in range(len(keys)):
        stop = end_of_string(packed, start)
        keys[i] = hash_bytes(packed, start, stop)
        start = stop + 1
