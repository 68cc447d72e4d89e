"""The small compiled routines, against NumPy and dict."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamxml.kernels import maths, selection, table
from streamxml.kernels.arena import Arena
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel


@kernel
def _best(scores, packed, wanted, items):
    for i in range(len(scores)):
        packed[i] = selection.pack(scores[i], i)
    count = selection.select(packed, len(scores), wanted)
    selection.sort(packed, count)
    for i in range(len(scores)):
        items[i] = selection.item_of(packed[i])
    return count


@kernel
def _functions(x, out):
    for i in range(len(x)):
        out[0, i], out[1, i] = maths.exp(x[i]), maths.log(abs(x[i]))
    return maths.dot(x, x)


@kernel
def _add_all(known, keys, numbers):
    for i in range(len(keys)):
        numbers[i] = table.add(known, keys[i])


SCORES = st.floats(width=32, allow_nan=False) | st.sampled_from([0.5, -4.0])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(SCORES.map(lambda score: score + 0.0), max_size=300), st.integers(0, 40))
def test_selection_agrees_with_a_stable_sort(scores, wanted):
    scores = np.array(scores, np.float32)
    items = np.zeros(len(scores), np.int64)
    count = _best(scores, np.zeros_like(items), wanted, items)
    assert items[:count].tolist() == np.argsort(-scores, kind="stable")[:wanted].tolist()
    assert sorted(items) == list(range(len(scores)))


def test_fast_functions_are_as_close_as_they_say():
    x = np.linspace(-39, 39, 640, dtype=np.float32)
    out = np.zeros((2, len(x)), np.float32)
    assert _functions(x, out) == pytest.approx(x @ x, rel=1e-5)
    np.testing.assert_allclose(out[0], np.exp(x), rtol=1e-5)
    np.testing.assert_allclose(out[1], np.log(abs(x)), atol=1e-4)


def test_label_keys_are_stable():
    assert label_keys(["a", "é"]).tolist() == [6857225946766476583, 7936488146098753722]


def test_a_table_fills_up_and_reuses_the_numbers_it_gets_back():
    def build(arena):
        extent = arena.extent("things", share=1)
        return extent, table.make_table(arena, "things", extent)

    _, (extent, known) = Arena.plan(build, 40_000)
    capacity = extent.capacity
    keys = label_keys([str(i) for i in range(capacity + 3)])
    numbers = np.zeros(len(keys), np.int64)
    _add_all(known, keys, numbers)
    assert numbers.tolist() == [*range(capacity), *[table.MISSING] * 3]

    extent.clear(np.arange(capacity) < 3)
    table.reindex(known)
    _add_all(known, keys[capacity:], numbers)
    table.find_all(known, keys, numbers)
    assert numbers[:capacity].tolist() == [*[table.MISSING] * 3, *range(3, capacity)]
    assert sorted(numbers[capacity:]) == [0, 1, 2]
