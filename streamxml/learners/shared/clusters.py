"""An embedding in which events with shared labels lie close, and online clusters in it.

A label set's place is the sum of its labels' random codes, at unit length, so the dot product of
two places is near the sets' cosine. A linear map learns to send each event to its labels' place.
The clusters come from spherical k-means, and a busy one buds until there are enough.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.kernels.arena import Extent
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, clear, dot
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.simd import LANES, load, store
from streamxml.kernels.types import Floats, Ints, Keys, Longs, Record, f32, i64
from streamxml.learners.base import Space
from streamxml.learners.embedding.compressed import codes
from streamxml.learners.minibatch import Minibatch, truths
from streamxml.learners.shared import embeddings

Width = Annotated[int, msgspec.Meta(ge=LANES, le=1024, multiple_of=LANES)]
"""Numbers in an embedding."""
Limit = Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
"""The most clusters."""

SHARPNESS = f32(20)
"""A neighbour or cluster weighs e to this power times its cosine with the event."""
_MIX = f32(0.15)
"""How far a learned event's lasting place lies from its embedding towards its labels' place."""
_BUD = 48
"""Events after which a cluster starts another."""
_MEMORY = 256
"""Events after which a centre's steps stop shrinking, so that it follows a drift."""


class Clusters(NamedTuple):
    embeddings: embeddings.Embeddings
    codes: codes.Codes
    """By label. Drawn at its first example and then kept, so that a new name changes nothing."""
    keys: Keys
    salt: int
    centres: Floats
    """Of unit length."""
    sizes: Ints
    used: Longs
    limit: int
    point: Floats
    """The open row's embedding."""
    target: Floats
    direction: Floats
    nearest: Longs
    """Clusters, packed with their closeness to `point`."""
    rate: float


def make_clusters(space: Space, pool: Extent, limit: int, width: int, rate: float) -> Clusters:
    return Clusters(
        embeddings.make_embeddings(space, width, share=2),
        space.array("codes", np.uint32, width // LANES, per=space.labels),
        space.label_keys,
        codes.salt(space.seed),
        space.array("centres", np.float32, width, per=pool),
        space.array("sizes", np.int32, per=pool),
        pool.used,
        min(limit, pool.capacity),
        space.scratch(np.float32, width),
        space.scratch(np.float32, width),
        space.scratch(np.float32, width),
        space.scratch(np.int64, per=pool),
        f32(rate),
    )


@routine
def length(vector: Floats) -> float:
    return np.sqrt(dot(vector, vector) + f32(1e-12))


@routine
def _normalise(vector: Floats) -> None:
    scale = f32(1) / length(vector)
    for j in range(0, len(vector), LANES):
        store(vector, j, scale * load(vector, j))


@routine
def _rank(clusters: Clusters, wanted: int) -> int:
    scale = f32(1) / length(clusters.point)
    for cluster in range(clusters.used[0]):
        closeness = scale * dot(clusters.point, clusters.centres[cluster])
        clusters.nearest[cluster] = pack(closeness, cluster)
    return select(clusters.nearest, clusters.used[0], wanted)


@routine
def locate(clusters: Clusters, batch: Minibatch, row: Record, wanted: int) -> int:
    """Embed a row in `point`, and list the `wanted` clusters that are `nearest`. Count them."""
    features, values = batch.features[row.start : row.stop], batch.values[row.start : row.stop]
    embeddings.embed(clusters.embeddings, features, values, clusters.point)
    return _rank(clusters, wanted)


@routine
def learn(clusters: Clusters, batch: Minibatch, row: Record) -> None:
    """Move a located row's embedding towards its labels' place."""
    target, direction = clusters.target, clusters.direction
    clear(target)
    for annotation in truths(batch, row):
        if clusters.codes[annotation.label, 0] == 0:
            codes.draw(
                clusters.keys[annotation.label], clusters.salt, clusters.codes[annotation.label]
            )
        codes.add_code(target, annotation.weight, clusters.codes[annotation.label])
    _normalise(target)
    clear(direction)
    if row.partial:
        # Other labels may be true too, so nothing that points elsewhere is taken away.
        add_scaled(direction, max(f32(1) - dot(clusters.point, target), f32(0)), target)
    else:
        add_scaled(direction, f32(1), target)
        add_scaled(direction, f32(-1), clusters.point)
    features, values = batch.features[row.start : row.stop], batch.values[row.start : row.stop]
    embeddings.move(
        clusters.embeddings, features, values, direction, clusters.rate, f32(1), row.clock
    )


@routine
def join(clusters: Clusters) -> int:
    """Return the cluster of a learned row, and leave its lasting place in `point`."""
    add_scaled(clusters.point, _MIX, clusters.direction)
    _normalise(clusters.point)
    cluster = i64(item_of(clusters.nearest[0])) if _rank(clusters, 1) else -1
    count = clusters.used[0]
    if cluster < 0 or (clusters.sizes[cluster] >= _BUD and count < clusters.limit):
        clusters.sizes[max(cluster, 0)] //= 2
        cluster = count
        clusters.used[0] += 1
    add_scaled(clusters.centres[cluster], f32(1) / f32(clusters.sizes[cluster] + 1), clusters.point)
    _normalise(clusters.centres[cluster])
    clusters.sizes[cluster] = min(clusters.sizes[cluster] + 1, _MEMORY)
    return cluster
