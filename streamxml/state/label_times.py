"""The event times of the labels that an engine has seen, which tell `undo` where to start."""

from array import array
from collections.abc import Sequence

import numpy as np

from streamxml.events.event import EventBatch

MAX_SPANS = 64
BUFFERED_TIMES = 50_000

Span = tuple[float, float]
"""The first and the last of some times."""


def times_of_labels(events: EventBatch) -> list[float | None]:
    """Return each event's time if it brings labels or rejections, and otherwise None."""
    columns = zip(events.ts, events.labels, events.rejected, strict=True)
    return [ts if labels is not None or rejected else None for ts, labels, rejected in columns]


class LabelTimes:
    """Covers the times with a few spans that leave out the widest gaps.

    So neither one wild timestamp nor an import of old data hides the stretches that had no label.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = list(spans)
        self._times = array("d")

    def add(self, events: EventBatch) -> None:
        if events.ts.count(None) == len(events):
            return
        self._times.fromlist([time for time in times_of_labels(events) if time is not None])
        if len(self._times) > BUFFERED_TIMES:
            self._merge()

    def spans(self) -> list[Span]:
        if self._times:
            self._merge()
        return self._spans

    def _merge(self) -> None:
        times = np.array(self._times)
        spans = np.vstack([np.reshape(self._spans, (-1, 2)), np.column_stack([times, times])])
        spans = spans[np.argsort(spans[:, 0], kind="stable")]
        firsts, reach = spans[:, 0], np.maximum.accumulate(spans[:, 1])
        gaps = firsts[1:] - reach[:-1]
        widest = np.sort(np.argsort(gaps)[::-1][: MAX_SPANS - 1])
        cuts = widest[gaps[widest] > 0]
        starts, ends = firsts[np.append(0, cuts + 1)], reach[np.append(cuts, -1)]
        self._spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
        self._times = array("d")
