"""Counts of labels: ones that fade with time, and a few counters that many labels compete for.

A tally is a record with `recent`, a label's decayed count as of the clock `seen`, and `rank`, its
place in a list of frequent labels plus one, or 0 if it is not listed.
"""

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import exp
from streamxml.kernels.types import Flags, Ids, Record, Records, f32, record

COUNTER = record(label=np.uint32, count=np.float32)
OWN = f32(-1)
"""What `find_counter` gives as the count to displace when the label has a counter already."""


@routine
def decayed(tally: Record, clock: int, decay: float) -> float:
    """Return a tally's count now. It loses the share `decay` at each event."""
    return tally["recent"] * exp(f32(tally["seen"] - clock) * decay)


@routine
def add(tally: Record, examples: float, clock: int, decay: float) -> None:
    tally["recent"] = max(decayed(tally, clock, decay) + examples, f32(0))
    tally["seen"] = clock


def unlist(frequent: Ids, tallies: Records, gone: Flags) -> int:
    """Close the gaps that flagged labels leave in a list of frequent ones. Return its new size."""
    kept = frequent[~gone[frequent]]
    frequent[: len(kept)] = kept
    tallies["rank"][kept] = np.arange(1, len(kept) + 1)
    return len(kept)


@routine
def find_counter(counters: Records, size: int, label: int) -> tuple[int, float]:
    """Return the place of a label's counter and `OWN`, or else the least counter and its count."""
    place, least = 0, f32(np.inf)
    for j in range(size):
        count = OWN if counters[j].label == label else counters[j].count
        place = j if count < least else place
        least = min(least, count)
    return place, least
