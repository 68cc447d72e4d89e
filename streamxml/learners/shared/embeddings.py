"""A dense row of weights for each feature: a linear map from events to short vectors."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import adagrad
from streamxml.kernels.arena import Extent
from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, clear
from streamxml.kernels.simd import LANES, load, prefetch, splat, store
from streamxml.kernels.types import Flags, Floats, Ids, Keys, Longs, Records, f32, record, u32
from streamxml.learners.base import GRACE, Space
from streamxml.learners.minibatch import SparseVector

_HEADER = record(row=np.uint32, squares=np.float32, count=np.uint32, seen=np.uint32)
"""A feature's row plus one, its AdaGrad sum, and how often and when it was last learned."""

_LINE, _PREFETCHED = 16, 64
"""Numbers in a cache line, and those of a row that are fetched ahead."""
_SAMPLED = 4
"""Rows that compete for being taken over when all are in use."""
_MAX_DRAWS = 8


class Embeddings(NamedTuple):
    headers: Records
    """[feature]"""
    rows: Floats
    """[row, width]"""
    owners: Ids
    """[row]: the feature that has it, or once did."""
    used: Longs
    random: Keys
    evicted: Longs
    rate: float
    patience: int
    """A feature gets a row once it has been learned more often than this."""
    tenants: Ids
    """[feature]. Empty without tenants, as is the next."""
    held: Longs
    """[tenant]: its rows."""


@routine
def padded(width: int) -> int:
    """Return the length of a row that holds `width` numbers."""
    return -(-width // LANES) * LANES


def make_embeddings(
    space: Space,
    width: int,
    rate: float,
    share: float,
    patience: int = 0,
    keys: Extent | None = None,
) -> Embeddings:
    """Return rows for features, or for labels if `keys` is their extent."""
    pool = space.extent("rows", share)
    embeddings = Embeddings(
        space.array("heads", _HEADER, per=keys or space.features),
        space.array("rows", np.float32, padded(width), per=pool),
        space.array("owners", np.uint32, per=pool),
        pool.used,
        space.random("rows.random"),
        space.evicted,
        f32(rate),
        patience,
        space.label_owners if keys else space.feature_owners,
        space.tenancy.extra(f"{space.name}.held", np.int64),
    )
    if space.tenancy.extent:
        (keys or space.features).on_clear(lambda gone: _release(embeddings, gone))
    return embeddings


def _release(embeddings: Embeddings, gone: Flags) -> None:
    """Blank the rows of the flagged features, and stop counting them as their tenants'."""
    features = np.flatnonzero(gone & (embeddings.headers["row"][: len(gone)] != 0))
    embeddings.rows[embeddings.headers["row"][features] - 1] = 0
    np.subtract.at(embeddings.held, embeddings.tenants[features], 1)


@routine
def embed(embeddings: Embeddings, vector: SparseVector, out: Floats) -> None:
    """Set `out` to the sum of the features' rows, each times its value."""
    features, values = vector
    if not embeddings.used[0]:
        clear(out)
        return
    for feature in features:
        prefetch(embeddings.rows, embeddings.headers[feature].row - 1)
    for start in range(0, len(out), LANES):
        sums = splat(0)
        for j in range(len(features)):
            # A feature without a row adds 0 times the first, which is cheaper than a branch.
            row = embeddings.headers[features[j]].row
            sums += values[j] * f32(row > 0) * load(embeddings.rows[u32(max(row, 1) - 1)], start)
        store(out, start, sums)


@routine
def prefetch_headers(embeddings: Embeddings, features: Ids) -> None:
    for feature in features:
        prefetch(embeddings.headers, feature)


@routine
def prefetch_rows(embeddings: Embeddings, features: Ids) -> None:
    """Fetch the starts of the features' rows. The processor goes on from there by itself."""
    if not embeddings.used[0]:
        return
    for feature in features:
        row = embeddings.rows[u32(max(embeddings.headers[feature].row, 1) - 1)]
        for j in range(0, _PREFETCHED, _LINE):
            prefetch(row, j)


@routine
def step(
    embeddings: Embeddings, vector: SparseVector, direction: Floats, energy: float, clock: int
) -> None:
    """Move the event's embedding along `direction`, by AdaGrad with one sum per feature.

    That sum grows by `energy` times the feature's squared value.
    """
    features, values = vector
    for j in range(len(features)):
        header, x = embeddings.headers[features[j]], values[j]
        touch(embeddings, features[j], clock)
        if header.row:
            header.squares += energy * x * x
            scale = adagrad.scaled(embeddings.rate, x, header.squares, f32(0.5))
            add_scaled(embeddings.rows[u32(header.row - 1)], scale, direction)


@routine
def touch(embeddings: Embeddings, feature: int, clock: int) -> None:
    """Count a use of a feature, and give it a row of zeros if it lacks one and has earned it."""
    header = embeddings.headers[feature]
    header.count += 1
    header.seen = u32(clock)
    if header.row == 0 and header.count > embeddings.patience:
        header.row = _claim(embeddings, feature, clock) + 1
        header.squares = 0


@routine
def _claim(embeddings: Embeddings, feature: int, clock: int) -> int:
    """Return a zeroed row: a new one, or the least useful of a few."""
    row = embeddings.used[0]
    if row < len(embeddings.rows):
        embeddings.used[0] += 1
    else:
        least = f32(np.inf)
        for _ in range(_SAMPLED):
            other = _draw(embeddings, feature)
            header = embeddings.headers[embeddings.owners[other]]
            # A row whose feature was evicted is no longer that feature's, and has no merit.
            age = f32(u32(clock - header.seen)) + GRACE
            merit = f32(header.row == other + 1) * header.count / age
            if merit < least:
                row, least = other, f32(merit)
        if least > 0:
            embeddings.headers[embeddings.owners[row]].row = 0
            embeddings.evicted[0] += 1
            _hold(embeddings, embeddings.owners[row], -1)
        clear(embeddings.rows[row])
    embeddings.owners[row] = feature
    _hold(embeddings, feature, 1)
    return row


@routine
def _draw(embeddings: Embeddings, feature: int) -> int:
    """Return a random row, and if one is soon found, none of a smaller tenant than a feature's."""
    held, tenants = embeddings.held, embeddings.tenants
    row = random_below(embeddings.random, len(embeddings.rows))
    for _ in range(_MAX_DRAWS if len(held) else 0):
        holder = embeddings.owners[row]
        is_free = embeddings.headers[holder].row != row + 1
        if is_free or held[tenants[holder]] >= held[tenants[feature]]:
            break
        row = random_below(embeddings.random, len(embeddings.rows))
    return row


@routine
def _hold(embeddings: Embeddings, feature: int, rows: int) -> None:
    if len(embeddings.held):
        embeddings.held[embeddings.tenants[feature]] += rows
