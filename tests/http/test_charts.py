from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from streamxml.evaluation.report import MIN_BIN, merge_thin_bins
from streamxml.metrics.quality import Bin
from streamxml.service.http.chart import counts_to

quick = settings(derandomize=True, max_examples=60, deadline=None)


@quick
@given(st.floats(0, 1e11))
def test_an_axis_holds_the_largest_value_and_repeats_no_tick(largest):
    axis = counts_to(largest)
    assert axis.position(largest) <= 100
    assert len(set(axis.ticks().values())) == 5


@quick
@given(st.lists(st.builds(Bin, st.integers(1, 50), st.floats(0, 1), st.floats(0, 1)), max_size=10))
def test_merging_bins_loses_nothing_and_leaves_none_thin(bins):
    merged = merge_thin_bins(bins)
    assert sum(b.count for b in merged) == sum(b.count for b in bins)
    assert sum(b.count * b.accuracy for b in merged) == approx(
        sum(b.count * b.accuracy for b in bins)
    )
    assert len(merged) == 1 or all(b.count >= MIN_BIN for b in merged)
