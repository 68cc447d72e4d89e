"""An approximate search for the stored vectors nearest to one, in bounded time and memory.

A vector is stored as its sketch: the signs of 512 random projections, in one cache line. Two
sketches differ in a share of their bits that is about the vectors' angle over π.

Sketches lie in cells, as in an inverted file. A search scans the cells' centres, and then the
members of the nearest few. A full cell splits in two, by 2-means. Once there is no room for
another cell, a new member replaces its cell's oldest.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import clear, length
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.simd import LANES, differing_bits, load, positive_lanes, prefetch
from streamxml.kernels.types import Array, Floats, Ids, Longs, Records, f32, i64, record, u64
from streamxml.learners.base import Space
from streamxml.learners.embedding.compressed.codes import add_code, correlate

CELL_SIZE = 128
_BITS = 512
_WORDS = _BITS // LANES
_TERMS = 4
"""Coordinates in one projection."""
_ROUNDS = 3
_CELL = record(size=np.int32, oldest=np.int32)
_SIGN_SCALE = f32(np.sqrt(np.pi / 2))
"""Normal projections have a cosine of 1 over this with their own signs."""


class Index(NamedTuple):
    cells: Records
    centres: Ids
    """[cell, _WORDS]"""
    sketches: Ids
    """[cell, member, _WORDS]"""
    payloads: Longs
    """[cell, member]: the number that each was stored with."""
    used: Longs
    limit: int
    terms: Array
    """[_BITS, _TERMS]: the coordinates that each projection adds and subtracts in turn."""
    projections: Floats
    """[_BITS], of the last vector given to `project`."""
    sketch: Ids
    found: Longs
    """Members, as cell * CELL_SIZE + member, packed with their closeness."""
    nearest: Longs
    sums: Floats
    probes: int


def make_index(space: Space, cells: int, probes: int, share: float) -> Index:
    pool = space.extent("index", share)
    draw = np.random.RandomState(0)
    rounds = [draw.permutation(space.width) for _ in range(-(-_BITS * _TERMS // space.width))]
    return Index(
        cells=space.array("index.cells", _CELL, per=pool),
        centres=space.array("index.centres", np.uint32, _WORDS, per=pool),
        sketches=space.array("index.sketches", np.uint32, CELL_SIZE, _WORDS, per=pool),
        payloads=space.array("index.payloads", np.int64, CELL_SIZE, per=pool),
        used=pool.used,
        limit=min(cells, pool.capacity),
        terms=np.concatenate(rounds)[: _BITS * _TERMS].reshape(_BITS, _TERMS).astype(np.uint16),
        projections=space.scratch(np.float32, _BITS),
        sketch=space.scratch(np.uint32, _WORDS),
        found=space.scratch(np.int64, probes * CELL_SIZE),
        nearest=space.scratch(np.int64, per=pool),
        sums=space.scratch(np.float32, 2, _BITS),
        probes=probes,
    )


@routine
def project(index: Index, vector: Floats) -> None:
    """Make this the vector that `search` looks for and `insert` stores."""
    for bit in range(_BITS):
        a, b = index.terms[bit, 0], index.terms[bit, 1]
        c, d = index.terms[bit, 2], index.terms[bit, 3]
        index.projections[bit] = (vector[a] - vector[b]) + (vector[c] - vector[d])
    _take_signs(index.projections, index.sketch)


@routine
def search(index: Index, wanted: int) -> int:
    """List the nearest members in `found`, packed with estimates of their cosines. Count them."""
    size = 0
    cells = index.nearest[: _nearest_cells(index, index.probes)]
    for j in range(len(cells)):
        cell, ahead = i64(item_of(cells[j])), item_of(cells[min(j + 1, len(cells) - 1)])
        sketches = index.sketches[cell]
        for member in range(index.cells[cell].size):
            prefetch(index.sketches[ahead], member)
            distance = differing_bits(index.sketch, sketches[member])
            index.found[u64(size)] = pack(f32(-distance), cell * CELL_SIZE + member)
            size += 1
    # The projections themselves give a better estimate than their signs, at a higher price.
    size, scale = select(index.found, size, 2 * wanted), _SIGN_SCALE / length(index.projections)
    for j in range(size):
        cell, member = divmod(i64(item_of(index.found[j])), CELL_SIZE)
        cosine = scale * correlate(index.sketches[cell, member], index.projections)
        index.found[j] = pack(cosine, item_of(index.found[j]))
    return select(index.found, size, wanted)


@routine
def payload_of(index: Index, found: int) -> int:
    cell, member = divmod(i64(item_of(found)), CELL_SIZE)
    return index.payloads[cell, member]


@routine
def insert(index: Index, payload: int) -> None:
    index.used[0] = max(index.used[0], 1)
    _nearest_cells(index, 1)
    number = i64(item_of(index.nearest[0]))
    cell = index.cells[number]
    if cell.size < CELL_SIZE:
        member = i64(cell.size)
        cell.size += 1
    else:
        member = i64(cell.oldest)
        cell.oldest = (member + 1) % CELL_SIZE
    _store(index, number, member, index.sketch, payload)
    # A cell whose members were too alike to part tries again once they have all been replaced.
    if cell.size == CELL_SIZE and cell.oldest == 0 and index.used[0] < index.limit:
        _split(index, number)


@routine
def _take_signs(values: Floats, sketch: Ids) -> None:
    for word in range(_WORDS):
        sketch[word] = positive_lanes(load(values, word * LANES))


@routine
def _nearest_cells(index: Index, wanted: int) -> int:
    for cell in range(index.used[0]):
        index.nearest[cell] = pack(f32(-differing_bits(index.sketch, index.centres[cell])), cell)
    return select(index.nearest, index.used[0], wanted)


@routine
def _store(index: Index, cell: int, member: int, sketch: Ids, payload: int) -> None:
    for word in range(_WORDS):
        index.sketches[cell, member, word] = sketch[word]
    index.payloads[cell, member] = payload


@routine
def _split(index: Index, old: int) -> None:
    """Share a full cell's members with a new cell, unless they are too alike to part."""
    new, sketches = index.used[0], index.sketches[old]
    for word in range(_WORDS):
        index.centres[old, word], index.centres[new, word] = sketches[0, word], index.sketch[word]
    for _ in range(_ROUNDS):
        clear(index.sums[0])
        clear(index.sums[1])
        for member in range(CELL_SIZE):
            add_code(index.sums[_side(index, sketches[member], old)], f32(1), sketches[member])
        _take_signs(index.sums[0], index.centres[old])
        _take_signs(index.sums[1], index.centres[new])
    moving = 0
    for member in range(CELL_SIZE):
        moving += _side(index, sketches[member], old)
    if moving == 0 or moving == CELL_SIZE:
        _take_signs(index.projections, index.centres[old])
        return
    index.cells[old].size = 0
    for member in range(CELL_SIZE):
        cell = new if _side(index, sketches[member], old) else old
        _store(index, cell, index.cells[cell].size, sketches[member], index.payloads[old, member])
        index.cells[cell].size += 1
    index.used[0] += 1


@routine
def _side(index: Index, sketch: Ids, old: int) -> int:
    """Return 1 if a sketch is nearer to the centre of the cell being made than to the old one."""
    new = index.centres[index.used[0]]
    return i64(differing_bits(sketch, new) < differing_bits(sketch, index.centres[old]))
