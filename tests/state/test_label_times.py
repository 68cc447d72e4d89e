from hypothesis import given, settings
from hypothesis import strategies as st

from streamxml.events.event import Event, EventBatch
from streamxml.state.label_times import MAX_SPANS, LabelTimes


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 500), max_size=90), max_size=4))
def test_a_few_spans_cover_every_label_through_restarts(runs):
    spans = []
    for times in runs:
        tracked = LabelTimes(spans)
        tracked.add(EventBatch.of([Event(ts=900), *(Event(labels=[], ts=x) for x in times)]))
        spans = tracked.spans()
    everything = {time for times in runs for time in times}
    assert len(spans) <= MAX_SPANS
    assert all(any(first <= time <= last for first, last in spans) for time in everything)
    assert {edge for span in spans for edge in span} <= everything
