"""An embedding in which events with shared labels lie close, and online clusters in it.

A label set's place is the sum of its labels' random codes, at unit length, so the dot product of
two places is near the sets' cosine. A linear map learns to send each event to its labels' place.
The clusters come from spherical k-means, and a large one starts another until there are enough.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.kernels.arena import Extent
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import add_scaled, clear, dot, length, normalise
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.simd import LANES
from streamxml.kernels.types import Floats, Ints, Longs, Record, f32, i64
from streamxml.learners.base import Space
from streamxml.learners.embedding.compressed import codes
from streamxml.learners.minibatch import REJECTED, UNSTATED, Minibatch, change, truths, vector_of
from streamxml.learners.shared import embeddings

Width = Annotated[int, msgspec.Meta(ge=LANES, le=1024, multiple_of=LANES)]
"""Numbers in an embedding."""
Limit = Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
"""The most clusters."""

SHARPNESS = f32(20)
"""A neighbour or cluster weighs e to this power times its cosine with the event."""
_MIX = f32(0.15)
"""A learned event is stored this far from its embedding towards its labels' place."""
_SPLIT_SIZE = 48
"""Events after which a cluster starts another."""
_MEMORY = 256
"""Events after which a centre's steps stop shrinking, so that it follows a drift."""


class Clusters(NamedTuple):
    embeddings: embeddings.Embeddings
    codebook: codes.Codebook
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


def make_clusters(space: Space, pool: Extent, limit: int, width: int, rate: float) -> Clusters:
    return Clusters(
        embeddings.make_embeddings(space, width, rate, share=2),
        codes.make_codebook(space, width),
        space.array("centres", np.float32, width, per=pool),
        space.array("sizes", np.int32, per=pool),
        pool.used,
        min(limit, pool.capacity),
        space.scratch(np.float32, width),
        space.scratch(np.float32, width),
        space.scratch(np.float32, width),
        space.scratch(np.int64, per=pool),
    )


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
    embeddings.embed(clusters.embeddings, vector_of(batch, row), clusters.point)
    return _rank(clusters, wanted)


@routine
def learn(clusters: Clusters, batch: Minibatch, row: Record) -> None:
    """Move a located row's embedding towards its labels' place, and away from rejected ones."""
    target, direction = clusters.target, clusters.direction
    clear(target)
    for annotation in truths(batch, row):
        code = clusters.codebook.codes[annotation.label]
        if code[0] == 0:
            codes.assign(clusters.codebook, annotation.label)
        codes.add_code(target, annotation.weight, code)
    normalise(target)
    clear(direction)
    partial = row.partial
    for annotation in batch.annotations[row.truths : row.last]:
        partial |= annotation.kind & UNSTATED != 0
    if partial:
        # Other labels may be true too, so nothing that points elsewhere is taken away.
        add_scaled(direction, max(f32(1) - dot(clusters.point, target), f32(0)), target)
    else:
        add_scaled(direction, f32(1), target)
        add_scaled(direction, f32(-1), clusters.point)
    for annotation in batch.annotations[row.truths : row.last]:
        code = clusters.codebook.codes[annotation.label]
        if change(annotation.kind) < 0:
            codes.add_code(direction, f32(-0.5), code)
        elif partial and annotation.kind & REJECTED:
            codes.add_code(direction, -max(codes.correlate(code, clusters.point), f32(0)), code)
    embeddings.step(clusters.embeddings, vector_of(batch, row), direction, f32(1), row.clock)


@routine
def join(clusters: Clusters) -> int:
    """Return the cluster of a learned row, and leave in `point` the place to store it at."""
    add_scaled(clusters.point, _MIX, clusters.direction)
    normalise(clusters.point)
    cluster = i64(item_of(clusters.nearest[0])) if _rank(clusters, 1) else -1
    count = clusters.used[0]
    if cluster < 0 or (clusters.sizes[cluster] >= _SPLIT_SIZE and count < clusters.limit):
        clusters.sizes[max(cluster, 0)] //= 2
        cluster = count
        clusters.used[0] += 1
    add_scaled(clusters.centres[cluster], f32(1) / f32(clusters.sizes[cluster] + 1), clusters.point)
    normalise(clusters.centres[cluster])
    clusters.sizes[cluster] = min(clusters.sizes[cluster] + 1, _MEMORY)
    return cluster
