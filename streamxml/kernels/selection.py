"""Picking the best few of many scored items.

A score and an item's number are packed in one integer that sorts by score, and among equal scores
puts the lower number first.
"""

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.simd import bits_float, float_bits, lowest_bit
from streamxml.kernels.types import Longs, f32, i64, u32, u64

_SCORE_ROUNDS = 12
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
    """Move the best `wanted` of `packed[:size]`, all distinct, to the front. Return how many.

    It bisects for the threshold that `wanted` items reach. Counting them is vector work, and
    several times cheaper than the data-dependent moves of quickselect.
    """
    size, wanted = i64(size), i64(wanted)
    if size <= wanted or wanted == 0:
        return min(size, wanted)
    low = high = packed[0]
    for at in range(size):
        low, high = min(low, packed[u64(at)]), max(high, packed[u64(at)])
    high, rounds = high + 1, 0
    while size > wanted:
        # Halve the range of scores at first, and then that of the integers, which settles ties.
        middle = pack(f32(0.5) * (score_of(low) + score_of(high)), 0)
        if rounds >= _SCORE_ROUNDS or not low < middle < high:
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
        count = 0
        for at in range(size):
            count += packed[u64(at)] >= middle
        low, high = (middle, high) if count >= wanted else (low, middle)
        if count == wanted or wanted < count <= min(size // 4, 2 * wanted):
            _move_forward(packed, size, middle)
            size = count
        rounds += 1
    return wanted


@routine
def _move_forward(packed: Longs, size: int, threshold: int) -> None:
    front = u64(0)
    for start in range(0, size, 64):
        mask = u64(0)
        for j in range(min(64, size - start)):
            mask |= u64(packed[u64(start + j)] >= threshold) << u64(j)
        while mask:
            at = u64(start) + lowest_bit(mask)
            packed[front], packed[at] = packed[at], packed[front]
            front += u64(1)
            mask &= mask - u64(1)


@routine
def sort(packed: Longs, size: int) -> None:
    """Order a short `packed[:size]`, best first."""
    for i in range(1, size):
        value, at = packed[u64(i)], i
        while at and packed[u64(at - 1)] < value:
            packed[u64(at)] = packed[u64(at - 1)]
            at -= 1
        packed[u64(at)] = value
