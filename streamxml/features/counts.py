"""The features that a model has learned, and in how many events."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels import table
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Records, f32, record, u64

USAGE = record(count=np.float32, mean_log=np.float32, seen=np.int64)
"""How many learned events had a feature, the mean log of its magnitude, and when it last came."""


class Counts(NamedTuple):
    table: table.Table
    usage: Records


@routine
def count_of(counts: Counts, key: int) -> float:
    number = table.find(counts.table, key)
    return f32(0) if number == table.MISSING else counts.usage[u64(number)].count


@routine
def count_in(counts: Counts, key: int, clock: int) -> None:
    """Count a key that is no feature of any vector. It is evicted as features are."""
    number = table.find(counts.table, key)
    if number == table.MISSING:
        number = table.add(counts.table, key)
    if number != table.MISSING:
        usage = counts.usage[u64(number)]
        usage.count += f32(1)
        usage.seen = clock
