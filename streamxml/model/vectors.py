"""The vectors of a batch's events and of their labels' names, as one matrix."""

from typing import NamedTuple

import numpy as np

from streamxml.errors import InputError
from streamxml.events.event import EventBatch
from streamxml.kernels.types import Floats, Ints

NO_VECTORS = np.zeros((0, 0), np.float32)


class Vectors(NamedTuple):
    matrix: Floats
    """[distinct vectors, length]"""
    of_events: Ints
    """By event: its row of the matrix plus one, or 0."""
    of_names: Ints
    """The same for each of the events' distinct labels, end to end."""


def read_vectors(events: EventBatch, labels: int) -> Vectors:
    """Gather the vectors of a batch whose events have this many distinct labels in all."""
    of_events, of_names = np.zeros(len(events), np.int32), np.zeros(labels, np.int32)
    if not any(events.vector):
        return Vectors(NO_VECTORS, of_events, of_names)
    rows: dict[bytes, int] = {}

    def row_of(vector: bytes | None) -> int:
        return rows.setdefault(vector, len(rows) + 1) if vector else 0

    of_events[:] = list(map(row_of, events.vector))
    of_names[:] = [
        row_of(named.get(label)) if named else 0
        for true, named in zip(events.labels, events.label_vectors, strict=True)
        for label in dict.fromkeys(true or ())
    ]
    sizes = sorted(set(map(len, rows)))
    if len(sizes) > 1:
        raise InputError(f"vectors differ in length: {sizes[0] // 4} and {sizes[-1] // 4} numbers")
    matrix = np.frombuffer(bytearray().join(rows), "<f4").reshape(len(rows), -1)
    if not np.isfinite(matrix).all():
        raise InputError("a vector has a value that is not finite")
    return Vectors(matrix, of_events, of_names)
