"""A sum of weights for each label, in time that follows the votes cast and not the labels known."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.maths import log
from streamxml.kernels.types import Floats, Ids, Longs, f32, i64, u64
from streamxml.learners.base import Space
from streamxml.learners.minibatch import Minibatch, consider, propose_best


class Votes(NamedTuple):
    totals: Floats
    """[label], and 0 between rows."""
    voted: Ids
    """The labels that have votes. The caller keeps their count, `size`."""
    packed: Longs


def make_votes(space: Space) -> Votes:
    return Votes(
        space.scratch(np.float32, per=space.labels),
        space.scratch(np.uint32, 2, per=space.labels).reshape(-1),
        space.scratch(np.int64, per=space.labels),
    )


@routine
def cast(votes: Votes, size: int, label: int, weight: float) -> int:
    """Add a positive weight to a label's total. Return the new size."""
    votes.voted[u64(size)] = label
    size += i64(votes.totals[label] == 0)
    votes.totals[label] += weight
    return size


@routine
def propose_most_voted(votes: Votes, size: int, batch: Minibatch, i: int, wanted: int) -> int:
    """Propose the labels with the largest totals, and list them first in `packed`. Count them."""
    count = 0
    for label in votes.voted[:size]:
        count = consider(batch, batch.rows[i], votes.packed, count, label, votes.totals[label])
    return propose_best(batch, i, votes.packed, count, max(wanted, batch.depth))


@routine
def reset(votes: Votes, size: int) -> None:
    for label in votes.voted[:size]:
        votes.totals[label] = 0


@routine
def log_odds(share: float) -> float:
    """Return the log odds of a share, kept finite at both ends."""
    return log((share + f32(0.001)) / (f32(1.05) - share))
