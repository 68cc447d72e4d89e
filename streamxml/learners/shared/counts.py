"""Counts of labels: ones that fade with time, and a few counters that many labels compete for.

A tally is a record with `recent`, a label's decayed count as of the clock `seen`, and `rank`, its
place in a list of frequent labels plus one, or 0 if it is not listed.
"""

import numpy as np

from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import exp
from streamxml.kernels.types import Flags, Ids, Longs, Record, Records, f32, record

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


@kernel
def unlist(frequent: Ids, sizes: Longs, tallies: Records, gone: Flags) -> None:
    """Close the gaps that flagged labels leave in each tenant's list of frequent ones.

    frequent: [tenants, places]. sizes: [tenants]. tallies and gone: [labels].
    """
    for tenant in range(len(frequent)):
        kept = 0
        for label in frequent[tenant, : sizes[tenant]]:
            if not gone[label]:
                frequent[tenant, kept] = label
                kept += 1
                tallies[label]["rank"] = kept
        if kept < sizes[tenant]:
            sizes[tenant] = kept


@routine
def find_counter(counters: Records, size: int, label: int) -> tuple[int, float]:
    """Return the place of a label's counter and `OWN`, or else the least counter and its count."""
    place, least = 0, f32(np.inf)
    for j in range(size):
        count = OWN if counters[j].label == label else counters[j].count
        place = j if count < least else place
        least = min(least, count)
    return place, least
