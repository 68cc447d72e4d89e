"""A second core changes nothing but the time."""

import threading

import numpy as np
import pytest

from streamxml.learners.linear.sparse_index import SparseIndex
from streamxml.model import scheduler
from streamxml.model.workspace import EVENTS
from tests.model.helpers import MIB, make, ranked, stream


@pytest.fixture
def use_cores(monkeypatch):
    return lambda count: monkeypatch.setattr(scheduler, "_cores", lambda: count)


@pytest.mark.parametrize("name", ["ensemble", "fast"])
def test_two_cores_give_the_rankings_and_state_of_one(name, use_cores):
    events = stream(12_000, labels=3000)
    events += sorted(stream(2000, seed=1), key=lambda event: event.labels)
    outcomes = []
    for cores in 1, 2:
        use_cores(cores)
        model = make(name, memory=2 * MIB)
        outcomes.append((ranked(model, events), model.arrays()))
        assert all(model.evictions().values())
    (rankings, arrays), (other_rankings, other_arrays) = outcomes
    assert rankings == other_rankings
    assert [part for part in arrays if not np.array_equal(arrays[part], other_arrays[part])] == []


def test_only_a_large_batch_takes_a_thread_and_that_ends_with_it(use_cores, monkeypatch):
    threads, step = [], SparseIndex.step

    def watched(*arguments):
        threads.append(threading.current_thread())
        step(*arguments)

    monkeypatch.setattr(SparseIndex, "step", watched)
    use_cores(2)
    model = make()
    ranked(model, stream(EVENTS))
    assert threads == [threading.current_thread()]
    ranked(model, stream(EVENTS + 1))
    assert threads[1] is threads[2] is not threading.current_thread()
    assert not threads[1].is_alive()


def test_a_failure_on_the_second_thread_reaches_the_caller(use_cores, monkeypatch):
    monkeypatch.setattr(SparseIndex, "step", lambda *_: [][0])
    use_cores(2)
    with pytest.raises(IndexError):
        ranked(make(), stream(4 * EVENTS))
