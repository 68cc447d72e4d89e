"""Many sparse linear models in one hash table, which starts small and evicts when it is full.

A weight belongs to a feature and an owner, such as a label or a node. Its bucket holds a few
weights, and when that is full the weakest gives way. The table doubles before that is common.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.arena import Extent
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.simd import bits_float, float_bits, prefetch
from streamxml.kernels.types import Flags, Longs, Record, Records, f32, i64, record, u32, u64
from streamxml.learners.base import Space
from streamxml.learners.minibatch import SparseVector

_WAYS = 8
_BUCKET = record(keys=(np.uint64, _WAYS), values=(np.float32, _WAYS), squares=(np.float32, _WAYS))
"""A key has the owner plus one in its high half and the feature in its low half. 0 is free."""
_MEAN_LOAD = 3
"""Weights to a bucket at which the table grows."""
_HALF = u64(32)
_SCATTER = u64(0x9E3779B97F4A7C15)
_EPSILON = f32(0.05)


class Weights(NamedTuple):
    buckets: Records
    used: Longs
    size: Longs
    evicted: Longs


def make_weights(space: Space, name: str, share: float, owners: Extent) -> Weights:
    pool = space.extent(name, share)
    if space.arena.fresh:
        pool.used[0] = 1
    buckets = space.array(f"{name}.buckets", _BUCKET, per=pool)
    weights = Weights(buckets, pool.used, space.array(f"{name}.size", np.int64, 1), space.evicted)
    owners.on_clear(lambda gone: _forget(weights, np.append(False, gone), _HALF))
    space.features.on_clear(lambda gone: _forget(weights, gone, u64(0)))
    return weights


@kernel
def _forget(weights: Weights, gone: Flags, shift: int) -> None:
    """Free each weight whose key, shifted right by `shift`, has its low half flagged in `gone`.

    gone: [features] with a shift of 0, or [owners + 1] with a shift of 32.
    """
    for bucket in weights.buckets[: weights.used[0]]:
        for way in range(_WAYS):
            if bucket.keys[way] and gone[u32(bucket.keys[way] >> shift)]:
                bucket.keys[way], bucket.values[way] = 0, f32(0)
                weights.size[0] -= 1


@routine
def _key(owner: int, feature: int) -> int:
    return u64(owner + 1) << _HALF | u64(feature)


@routine
def _home(weights: Weights, key: int) -> int:
    """Return a key's bucket, which can only move up as the table grows."""
    return (key * _SCATTER >> _HALF) * u64(weights.used[0]) >> _HALF


@routine
def margin(weights: Weights, owner: int, vector: SparseVector) -> float:
    """Return the dot product of an owner's weights with a vector."""
    features, values = vector
    for feature in features:
        bucket = weights.buckets[_home(weights, _key(owner, feature))]
        prefetch(bucket.keys, 0)
        prefetch(bucket.values, 0)
    total = f32(0)
    for j in range(len(features)):
        key = _key(owner, features[j])
        bucket, bits = weights.buckets[_home(weights, key)], 0
        # At most one key matches. Merging bits, and not branching, lets this use vectors.
        for way in range(_WAYS):
            bits |= float_bits(bucket.values[way]) & -i64(bucket.keys[way] == key)
        total += values[j] * bits_float(np.int32(bits))
    return total


@routine
def update(
    weights: Weights, owner: int, vector: SparseVector, error: float, rate: float, add: bool
) -> float:
    """Take an AdaGrad step, with `add` also on missing weights. Return the margin's change."""
    if weights.size[0] > _MEAN_LOAD * weights.used[0] and weights.used[0] < len(weights.buckets):
        _grow(weights)
    features, values = vector
    change = f32(0)
    for j in range(len(features)):
        key, gradient = _key(owner, features[j]), error * values[j]
        bucket, way = weights.buckets[_home(weights, key)], -1
        for other in range(_WAYS):
            way += (other + 1) * (bucket.keys[other] == key)
        if way < 0 and add:
            way = _claim(weights, bucket, key)
        if way >= 0:
            bucket.squares[way] += gradient * gradient
            step = adagrad.scaled(rate, gradient, bucket.squares[way], _EPSILON)
            bucket.values[way] += step
            change += step * values[j]
    return change


@routine
def _claim(weights: Weights, bucket: Record, key: int) -> int:
    """Give a key a free way of its bucket, or else that of the weakest weight."""
    way, weakest = 0, f32(np.inf)
    for other in range(_WAYS):
        strength = abs(bucket.values[other]) if bucket.keys[other] else f32(-1)
        way = other if strength < weakest else way
        weakest = min(weakest, strength)
    weights.size[0] += weakest < 0
    weights.evicted[0] += weakest >= 0 and weights.used[0] == len(weights.buckets)
    bucket.keys[way], bucket.values[way], bucket.squares[way] = key, f32(0), f32(0)
    return way


@routine
def _grow(weights: Weights) -> None:
    """Spread the weights over more buckets, in place, from the last bucket down."""
    before = weights.used[0]
    weights.used[0] = min(2 * before, len(weights.buckets))
    for number in range(before - 1, -1, -1):
        bucket = weights.buckets[number]
        for way in range(_WAYS):
            key, value, squares = bucket.keys[way], bucket.values[way], bucket.squares[way]
            if key:
                bucket.keys[way], bucket.values[way] = 0, f32(0)
                weights.size[0] -= 1
                home = weights.buckets[_home(weights, key)]
                place = _claim(weights, home, key)
                home.values[place], home.squares[place] = value, squares
