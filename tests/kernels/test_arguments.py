"""Arguments whose types are worked out once must still reach the code that was made for them."""

from typing import NamedTuple

import numpy as np
import pytest
from numba.core import config

from streamxml.kernels.arguments import typed, typed_as_first
from streamxml.kernels.jit import kernel


class Prefix(NamedTuple):
    numbers: np.ndarray
    size: int


@kernel
def add_up(prefix, start):
    total = 0.0
    for at in range(start, prefix.size):
        total += prefix.numbers[at]
    return total


def test_each_type_of_field_gets_code_of_its_own():
    numbers = np.arange(8, dtype=np.float32)
    first = typed(Prefix(numbers, 4))
    assert add_up(first, 0) == add_up(Prefix(numbers, 4), 0) == 6
    assert add_up(first._replace(size=3), 0) == 3
    assert add_up(first._replace(numbers=numbers[::2]), 0) == 12
    assert add_up(first._replace(numbers=numbers.astype(np.int32)), 0) == 6
    assert add_up(first, np.int64(2)) == 5


def test_bounds_checks_catch_a_class_whose_types_vary(monkeypatch):
    monkeypatch.setattr(config, "BOUNDSCHECK", 1)
    assert typed_as_first(Prefix(np.ones(2), 2)).size == 2
    with pytest.raises(AssertionError):
        typed_as_first(Prefix(np.ones(2, np.int64), 2))
