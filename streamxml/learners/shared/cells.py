"""How every store of past events keeps one: as a run of cells, each a number and its value."""

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.types import Records, i64, record
from streamxml.learners.minibatch import SparseVector

CELL = record(number=np.uint32, value=np.float32)


@routine
def write_example(cells: Records, labels: Records, vector: SparseVector) -> int:
    """Write label annotations and then features, as far as `cells` has room. Count the cells."""
    for j in range(len(labels)):
        cells[j].number, cells[j].value = labels[j].label, labels[j].weight
    size = min(len(labels) + len(vector.features), len(cells))
    for j, cell in enumerate(cells[len(labels) : size]):
        cell.number, cell.value = vector.features[j], vector.values[j]
    return i64(size)
