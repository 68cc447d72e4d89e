"""Picking the best few of many scored items.

A score and an item's number are packed in one integer that sorts by score, and among equal scores
puts the lower number first. Selection then needs no branch that a processor could mispredict.
"""

import numpy as np

from streamxml.compiled.jit import routine
from streamxml.compiled.machine import bits_float, float_bits
from streamxml.compiled.types import Longs, f32, i64, u32, u64

_LOW = 0xFFFFFFFF
_MAGNITUDE = 0x7FFFFFFF


@routine
def pack(score: float, item: int) -> int:
    bits = i64(float_bits(f32(score)))
    return (bits ^ ((bits >> 31) & _MAGNITUDE)) << 32 | (_LOW - i64(item))


@routine
def item_of(packed: int) -> int:
    return u32(_LOW - (packed & _LOW))


@routine
def score_of(packed: int) -> float:
    bits = packed >> 32
    return bits_float(np.int32(bits ^ ((bits >> 31) & _MAGNITUDE)))


@routine
def select(packed: Longs, size: int, wanted: int) -> int:
    """Move the best `wanted` of `packed[:size]`, all distinct, to the front. Return how many."""
    low, high = i64(0), i64(size)
    while low < wanted < high:
        a, b, c = packed[u64(low)], packed[u64((low + high) >> 1)], packed[u64(high - 1)]
        # Few are usually wanted, so lean towards a high pivot while there is much to discard.
        lean = high - low > 4 * (wanted - low)
        pivot = max(a, b, c) if lean else max(min(a, b), min(max(a, b), c))
        split = low
        for at in range(low, high):
            value = packed[u64(at)]
            packed[u64(at)] = packed[u64(split)]
            packed[u64(split)] = value
            split += value >= pivot
        if split == high:
            sort(packed[low:], high - low)
            break
        if split > wanted:
            high = split
        else:
            low = split
    return min(i64(size), i64(wanted))


@routine
def sort(packed: Longs, size: int) -> None:
    """Order a short `packed[:size]`, best first."""
    for i in range(1, size):
        value, at = packed[u64(i)], i
        while at and packed[u64(at - 1)] < value:
            packed[u64(at)] = packed[u64(at - 1)]
            at -= 1
        packed[u64(at)] = value
