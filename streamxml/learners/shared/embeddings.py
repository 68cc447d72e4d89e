"""A dense row of weights for each feature: a linear map from events to short vectors."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, clear
from streamxml.kernels.simd import LANES, prefetch
from streamxml.kernels.types import Floats, Ids, Keys, Longs, Records, f32, record, u32
from streamxml.learners.base import GRACE, Space

_HEAD = record(row=np.uint32, squares=np.float32, count=np.uint32, seen=np.uint32)
"""A feature's row plus one, its AdaGrad sum, and how often and when it was last learned."""

_SAMPLED = 4
"""Rows that compete for being taken over when all are in use."""


class Embeddings(NamedTuple):
    heads: Records
    rows: Floats
    owners: Ids
    used: Longs
    random: Keys
    evicted: Longs
    patience: int
    """A feature gets a row once it has been learned more often than this."""


def padded(width: int) -> int:
    """Return the length of a row that holds `width` numbers."""
    return -(-width // LANES) * LANES


def make_embeddings(space: Space, width: int, share: float, patience: int = 0) -> Embeddings:
    pool = space.extent("rows", share)
    return Embeddings(
        space.array("heads", _HEAD, per=space.features),
        space.array("rows", np.float32, padded(width), per=pool),
        space.array("owners", np.uint32, per=pool),
        pool.used,
        space.random("rows.random"),
        space.evicted,
        patience,
    )


@routine
def embed(embeddings: Embeddings, features: Ids, values: Floats, out: Floats) -> None:
    """Set `out` to the sum of the features' rows, each times its value."""
    for feature in features:
        prefetch(embeddings.rows, embeddings.heads[feature].row - 1)
    clear(out)
    for j in range(len(features)):
        row = embeddings.heads[features[j]].row
        if row:
            add_scaled(out, values[j], embeddings.rows[u32(row - 1)])


@routine
def move(
    embeddings: Embeddings,
    features: Ids,
    values: Floats,
    direction: Floats,
    rate: float,
    energy: float,
    clock: int,
) -> None:
    """Move the event's embedding along `direction`, by AdaGrad with one sum per feature.

    That sum grows by `energy` times the feature's squared value.
    """
    for j in range(len(features)):
        head, x = embeddings.heads[features[j]], values[j]
        head.count += 1
        head.seen = u32(clock)
        if head.row == 0 and head.count > embeddings.patience:
            head.row = _claim(embeddings, features[j], clock) + 1
            head.squares = 0
        if head.row:
            head.squares += energy * x * x
            step = rate * x / np.sqrt(head.squares + f32(0.5))
            add_scaled(embeddings.rows[u32(head.row - 1)], step, direction)


@routine
def _claim(embeddings: Embeddings, feature: int, clock: int) -> int:
    """Return a zeroed row: a new one, or the least useful of a few."""
    row = embeddings.used[0]
    if row < len(embeddings.rows):
        embeddings.used[0] += 1
    else:
        least = f32(np.inf)
        for _ in range(_SAMPLED):
            other = random_below(embeddings.random, len(embeddings.rows))
            head = embeddings.heads[embeddings.owners[other]]
            # A row whose feature was evicted is no longer that feature's, and has no merit.
            merit = f32(head.row == other + 1) * head.count / (f32(u32(clock - head.seen)) + GRACE)
            if merit < least:
                row, least = other, f32(merit)
        if least > 0:
            embeddings.heads[embeddings.owners[row]].row = 0
            embeddings.evicted[0] += 1
        clear(embeddings.rows[row])
    embeddings.owners[row] = feature
    return row
