"""The latest learned events, kept in a ring.

An example is a run of cells: a header, its labels, and its features. Rejected labels come before
true ones, and have the value -1. A cell's value is 0 once its label or feature has been evicted.

An example's id has the ring's lap in its high half and the header's place in its low half. Ids only
grow, so one below the oldest refers to an example that has been overwritten, and those who hold ids
can check that for themselves.
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import kernel, routine, view
from streamxml.kernels.simd import prefetch
from streamxml.kernels.types import Flags, Floats, Longs, Record, Records, f32, i64, record, u64
from streamxml.learners.base import Space
from streamxml.learners.minibatch import FORMER, REJECTED, TRUE, Minibatch, SparseVector
from streamxml.learners.shared.cells import CELL, write_example

_HEADER = record(labels=np.uint16, size=np.uint16, ends_lap=np.uint16, partial=np.uint16)
_RING = record(oldest=np.int64, next=np.int64, count=np.int64, in_lap=np.int64)

_LAP = 1 << 32
_LONGEST = 256
"""Cells in an example. A longer event loses its last features."""
_MAX_LABELS = 64
_CELLS_PER_LINE = 8
SAME_EVENT = f32(0.5)
"""An event's cosine with its own stored example stays above this, though weights drift."""


class Examples(NamedTuple):
    cells: Records
    headers: Records
    """The same memory as `cells`."""
    used: Longs
    ring: Records
    evicted: Longs
    limit: int


def make_examples(space: Space, limit: int, share: float) -> Examples:
    pool = space.extent("cells", share)
    cells = space.array("cells", CELL, per=pool)
    ring = space.array("ring", _RING, 1)
    examples = Examples(cells, cells.view(_HEADER), pool.used, ring, space.evicted, limit)
    space.labels.on_clear(lambda gone: _forget(examples, gone, True))
    space.features.on_clear(lambda gone: _forget(examples, gone, False))
    return examples


def make_scratch(space: Space, limit: int, share: float) -> Examples:
    """Return a ring that is not saved, for work that begins with `clear` and ends within a row."""
    cells = space.scratch(CELL, per=space.extent("scratch", share))
    used, evicted = space.scratch(np.int64, 1), space.scratch(np.int64, 1)
    return Examples(cells, cells.view(_HEADER), used, space.scratch(_RING, 1), evicted, limit)


@routine
def clear(examples: Examples) -> None:
    ring = examples.ring[0]
    ring.oldest = ring.next = ring.count = ring.in_lap = 0


@routine
def _place(example: int) -> int:
    return u64(example & (_LAP - 1))


@routine
def is_kept(examples: Examples, example: int) -> bool:
    return example >= examples.ring[0].oldest


@routine
def following(examples: Examples, example: int) -> int:
    header = examples.headers[_place(example)]
    return (example | (_LAP - 1)) + 1 if header.ends_lap else example + header.size


@view
def labels_of(examples: Examples, example: int) -> Records:
    at = _place(example)
    return examples.cells[at + u64(1) : at + u64(1) + examples.headers[at].labels]


@view
def features_of(examples: Examples, example: int) -> Records:
    at = _place(example)
    header = examples.headers[at]
    return examples.cells[at + u64(1) + header.labels : at + header.size]


@routine
def prefetch_example(examples: Examples, example: int) -> None:
    """Hint that this example is about to be read."""
    for line in range(4):
        prefetch(examples.cells, _place(example) + u64(line * _CELLS_PER_LINE))


@routine
def project(examples: Examples, example: int, by_feature: Floats) -> float:
    """Return the dot product of an example with a dense vector."""
    total = f32(0)
    for cell in features_of(examples, example):
        total += cell.value * by_feature[cell.number]
    return total


@routine
def is_partial(examples: Examples, example: int) -> bool:
    """Return whether an example was marked as saying nothing of the labels that it leaves out."""
    return examples.headers[_place(example)].partial != 0


@routine
def mark_partial(examples: Examples, example: int) -> None:
    examples.headers[_place(example)].partial = 1


@routine
def has_former_labels(examples: Examples, example: int, batch: Minibatch) -> bool:
    """Return whether an example's true labels are all among those that the open row replaces."""
    labels = labels_of(examples, example)
    for cell in labels:
        if cell.value == 0 or (cell.value > 0 and not batch.notes[cell.number].kinds & FORMER):
            return False
    return labels[len(labels) - 1].value > 0


@routine
def silence(examples: Examples, example: int) -> None:
    for cell in labels_of(examples, example):
        cell.value = 0


@routine
def _is_rejection(annotation: Record) -> bool:
    """A withdrawn label is none, since silencing its example leaves it as if never given."""
    return annotation.kind & (REJECTED | FORMER) == REJECTED


@routine
def is_worth_keeping(annotations: Records) -> bool:
    """Return whether an event with these annotations has a true or a rejected label."""
    for annotation in annotations:  # noqa: SIM110
        if annotation.kind & TRUE or _is_rejection(annotation):
            return True
    return False


@routine
def remember(examples: Examples, annotations: Records, vector: SparseVector) -> int:
    """Keep an event's true and rejected labels and its features. Return the example's id.

    The true labels are first among the annotations.
    """
    true = rejected = i64(0)
    for annotation in annotations:
        true += annotation.kind & TRUE != 0
        rejected += _is_rejection(annotation)
    example = allocate(examples, true + rejected, len(vector.features))
    at = _place(example)
    header = examples.headers[at]
    cells = examples.cells[at + u64(1) : at + header.size]
    true, written = min(true, i64(header.labels)), 0
    for annotation in annotations:
        if _is_rejection(annotation) and written + true < header.labels:
            cells[written].number, cells[written].value = annotation.label, f32(-1)
            written += 1
    write_example(cells[written:], annotations[:true], vector)
    return example


@routine
def allocate(examples: Examples, labels: int, features: int) -> int:
    """Return the id of a new example, which has cells for as many of these as fit."""
    ring, longest = examples.ring[0], min(_LONGEST, len(examples.cells) // 4)
    labels = min(labels, _MAX_LABELS, longest // 2)
    size = min(1 + labels + features, longest)
    example = ring.next
    while ring.count >= examples.limit or ring.oldest < example + size - _LAP:
        examples.evicted[0] += examples.used[0] + longest > len(examples.cells)
        ring.oldest = following(examples, ring.oldest)
        ring.count -= 1

    at = example & (_LAP - 1)
    ring.count += 1
    ring.in_lap += 1
    header = examples.headers[at]
    header.labels, header.size, header.partial = labels, size, 0
    header.ends_lap = ring.in_lap >= examples.limit or at + size + longest > len(examples.cells)
    if header.ends_lap:
        ring.in_lap = 0
    ring.next = following(examples, example)
    # Room for the next example counts as used, so that a smaller budget cannot take it away.
    examples.used[0] = max(examples.used[0], at + size, (ring.next & (_LAP - 1)) + longest)
    return example


@kernel
def _forget(examples: Examples, gone: Flags, labels: bool) -> None:
    """Zero the values of the labels, or else the features, that are flagged in `gone`.

    gone: [labels] or [features].
    """
    example = examples.ring[0].oldest
    for _ in range(examples.ring[0].count):
        for cell in labels_of(examples, example) if labels else features_of(examples, example):
            if gone[cell.number]:
                cell.value = 0
        example = following(examples, example)
