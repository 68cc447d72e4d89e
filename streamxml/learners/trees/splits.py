"""A sparse hyperplane that parts examples with different labels.

As in CRAFTML (Siblini et al. 2018), a sample is first parted by its labels alone, starting from a
random projection of them. The hyperplane then keeps the few features that best tell the sides
apart, as the L1 penalty of FastXML (Prabhu and Varma 2014) does.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.hashing import random_below, random_unit
from streamxml.kernels.jit import routine
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.types import Floats, Keys, Longs, Record, Records, f32, i64, record, u64
from streamxml.learners.base import Space
from streamxml.learners.shared import examples
from streamxml.learners.shared.examples import Examples, features_of, labels_of

TERMS = 32
"""Features in a hyperplane."""
PLANE = record(features=(np.uint32, TERMS), weights=(np.float32, TERMS), threshold=np.float32)

_SUMS = record(pull=np.float32, mass=np.float32, amount=np.float32)
_SAMPLE = 256
_ROUNDS = 2
_RIDGE = f32(1)
_AHEAD = 4


class Splitter(NamedTuple):
    sides: Floats
    """By sampled example."""
    by_label: Floats
    by_feature: Floats
    sums: Records
    packed: Longs
    random: Keys


def make_splitter(space: Space) -> Splitter:
    return Splitter(
        space.scratch(np.float32, _SAMPLE),
        space.scratch(np.float32, per=space.labels),
        space.scratch(np.float32, per=space.features),
        space.scratch(_SUMS, per=space.features),
        space.scratch(np.int64, 2, per=space.features).reshape(-1),
        space.random(),
    )


@routine
def is_above(plane: Record, by_feature: Floats) -> bool:
    total = f32(0)
    for j in range(TERMS):
        total += plane.weights[j] * by_feature[plane.features[j]]
    return total > plane.threshold


@routine
def split(splitter: Splitter, store: Examples, ids: Longs, plane: Record, refits: int) -> int:
    """Fit a hyperplane, and move the examples that are not above it to the front. Count them.

    Each refit starts from the sides that the hyperplane gives, and so turns it towards labels that
    the features can tell apart, as partial least squares does.
    """
    size = min(len(ids), _SAMPLE)
    if size < len(ids):
        for j in range(size):
            other = j + random_below(splitter.random, len(ids) - j)
            ids[j], ids[other] = ids[other], ids[j]
    sample = ids[:size]
    for j in range(size):
        examples.prefetch_example(store, sample[j])
        splitter.sides[j] = random_unit(splitter.random)
    _take_sides(splitter, store, sample, _ROUNDS)
    _fit(splitter, store, sample, plane)
    for _ in range(refits):
        _spread(plane, splitter.by_feature)
        for j in range(size):
            splitter.sides[j] = examples.project(store, sample[j], splitter.by_feature)
        _unspread(plane, splitter.by_feature)
        _take_sides(splitter, store, sample, 1)
        _fit(splitter, store, sample, plane)

    _spread(plane, splitter.by_feature)
    below = i64(0)
    for j in range(len(ids)):
        example = ids[j]
        examples.prefetch_example(store, ids[min(j + _AHEAD, len(ids) - 1)])
        ids[j] = ids[u64(below)]
        ids[u64(below)] = example
        below += examples.project(store, example, splitter.by_feature) <= plane.threshold
    _unspread(plane, splitter.by_feature)
    return below


@routine
def _spread(plane: Record, by_feature: Floats) -> None:
    for j in range(TERMS):
        by_feature[plane.features[j]] += plane.weights[j]


@routine
def _unspread(plane: Record, by_feature: Floats) -> None:
    for j in range(TERMS):
        by_feature[plane.features[j]] = 0


@routine
def _take_sides(splitter: Splitter, store: Examples, sample: Longs, rounds: int) -> None:
    """Turn each example's side into 0 or 1, by a few rounds of power iteration on the labels.

    More rounds would reach the principal component, and make every tree the same.
    """
    sides, by_label = splitter.sides, splitter.by_label
    mean = f32(0)
    for j in range(len(sample)):
        mean += sides[j] / f32(len(sample))
    for _ in range(rounds):
        for j in range(len(sample)):
            labels = labels_of(store, sample[j])
            pull = (sides[j] - mean) / np.sqrt(f32(len(labels)))
            for cell in labels:
                by_label[cell.number] += pull * cell.value
        mean = f32(0)
        for j in range(len(sample)):
            labels, total = labels_of(store, sample[j]), f32(0)
            for cell in labels:
                total += by_label[cell.number] * cell.value
            sides[j] = total / np.sqrt(f32(len(labels)))
            mean += sides[j] / f32(len(sample))
        for example in sample:
            for cell in labels_of(store, example):
                by_label[cell.number] = 0
    for j in range(len(sample)):
        sides[j] = sides[j] > mean


@routine
def _fit(splitter: Splitter, store: Examples, sample: Longs, plane: Record) -> None:
    """Regress the side on each feature alone, keep the best, and cut at the sample's mean."""
    mean = f32(0)
    for side in splitter.sides[: len(sample)]:
        mean += side
    mean /= f32(len(sample))
    count = u64(0)
    for j in range(len(sample)):
        side = splitter.sides[j] - mean
        for cell in features_of(store, sample[j]):
            sums = splitter.sums[cell.number]
            splitter.packed[count] = cell.number
            count += u64(sums.mass == 0)
            sums.pull += side * cell.value
            sums.amount += cell.value
            sums.mass += cell.value * cell.value + f32(1e-12)
    for j in range(count):
        sums = splitter.sums[u64(splitter.packed[j])]
        gain = sums.pull * sums.pull / (sums.mass + _RIDGE)
        splitter.packed[j] = pack(gain, splitter.packed[j])

    kept = select(splitter.packed, i64(count), TERMS)
    for j in range(TERMS):
        feature = item_of(splitter.packed[j]) if j < kept else 0
        sums = splitter.sums[feature]
        plane.features[j] = feature
        plane.weights[j] = sums.pull / (sums.mass + _RIDGE) if j < kept else f32(0)
    total = f32(0)
    for j in range(kept):
        total += plane.weights[j] * splitter.sums[plane.features[j]].amount
    plane.threshold = total / f32(len(sample))
    for entry in splitter.packed[:count]:
        sums = splitter.sums[item_of(entry)]
        sums.pull = sums.mass = sums.amount = f32(0)
