"""The labels worth scoring for an event, for learners that cannot afford to score them all.

While labels are few, that is all of them. Beyond that it is the frequent ones and those most often
seen with the event's features, so the cost does not depend on how many labels there are:

    labels = shortlist.labels[: gather(shortlist, batch, i)]
    ...  # set shortlist.scores[j] for each labels[j]
    propose_scored(shortlist, batch, i, len(labels), column)
    ...
    observe(shortlist, batch, row)
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.kernels.hashing import random_below
from streamxml.kernels.jit import routine
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.simd import prefetch
from streamxml.kernels.types import Flags, Floats, Ids, Keys, Longs, Record, Records, f32, record
from streamxml.learners import minibatch
from streamxml.learners.base import Space
from streamxml.learners.minibatch import NOWHERE, Minibatch
from streamxml.learners.shared import counts

ShortlistSize = Annotated[int, msgspec.Meta(ge=16, le=1 << 16)]

_TALLY = record(recent=np.float32, rank=np.int32, seen=np.int64)
_COMPANIONS = 8
"""Labels that a feature remembers. They fill one cache line."""
_DECAY = f32(1 / 20_000)
_PART = 4
"""Once labels are many, the frequent ones and the companions each get one part in this many."""
_LISTED, _KNOWN = range(2)


class Shortlist(NamedTuple):
    labels: Ids
    scores: Floats
    tallies: Records
    """[label], as in `counts`."""
    frequent: Ids
    """[tenant, place]: labels, roughly by falling decayed count."""
    sizes: Longs
    """[tenant, 2]: how many labels are in `frequent`, and how many have been counted at all."""
    companions: Records
    """[feature, _COMPANIONS]: a Space-Saving summary of the feature's labels."""
    random: Keys
    votes: Floats
    """By label, and 0 between rows."""
    packed: Longs
    proposals: int
    most_companions: int


def make_shortlist(space: Space, size: int, proposals: int) -> Shortlist:
    """Return a list of up to `size` labels beside a row's candidates, or none without proposals."""
    size = size if proposals else 0
    shortlist = Shortlist(
        space.scratch(np.uint32, per=space.labels),
        space.scratch(np.float32, per=space.labels),
        space.array("shortlist.tallies", _TALLY, per=space.labels),
        space.by_tenant("shortlist.frequent", np.uint32, space.tenancy.listed(size)),
        space.by_tenant("shortlist.sizes", np.int64, 2),
        space.array("shortlist.companions", counts.COUNTER, _COMPANIONS, per=space.features)
        if size
        else np.zeros((0, _COMPANIONS), counts.COUNTER),
        space.random("shortlist.random"),
        space.scratch(np.float32, per=space.labels),
        space.scratch(np.int64, per=space.labels),
        proposals,
        size // _PART,
    )
    space.labels.on_clear(lambda gone: _forget(shortlist, gone, space))
    return shortlist


def _forget(shortlist: Shortlist, gone: Flags, space: Space) -> None:
    counts.unlist(shortlist.frequent, shortlist.sizes[:, _LISTED], shortlist.tallies, gone)
    counted = np.flatnonzero(gone & (shortlist.tallies["recent"][: len(gone)] != 0))
    tenants = space.label_owners[counted] if len(space.label_owners) else np.zeros_like(counted)
    np.subtract.at(shortlist.sizes[:, _KNOWN], tenants, 1)
    companions = shortlist.companions[: space.features.used[0]]
    companions[gone[companions["label"]]] = 0


@routine
def gather(shortlist: Shortlist, batch: Minibatch, i: int) -> int:
    """List the open row's candidates in order, and then other distinct labels. Count them."""
    row, size = batch.rows[i], 0
    frequent = shortlist.sizes[row.tenant, _LISTED]
    for label in batch.candidates[i, : row.size]:
        shortlist.labels[size] = label
        size += 1
    if shortlist.sizes[row.tenant, _KNOWN] > frequent:
        frequent = min(frequent, shortlist.most_companions)
        size = _add_companions(shortlist, batch, row, size, frequent)
    for label in shortlist.frequent[row.tenant, :frequent]:
        if minibatch.position_of(batch, label) == NOWHERE:
            shortlist.labels[size] = label
            size += 1
    return size


@routine
def _add_companions(
    shortlist: Shortlist, batch: Minibatch, row: Record, size: int, frequent: int
) -> int:
    """Add the labels that the features vote for most, apart from the first `frequent`."""
    for feature in batch.features[row.start : row.plain]:
        prefetch(shortlist.companions, feature)
    voted = 0
    for j in range(row.start, row.plain):
        companions, total = shortlist.companions[batch.features[j]], f32(1)
        for companion in companions:
            total += companion.count
        for companion in companions:
            label = companion.label
            if companion.count:
                if shortlist.votes[label] == 0:
                    shortlist.packed[voted] = label
                    voted += 1
                shortlist.votes[label] += max(batch.values[j] * companion.count / total, f32(1e-20))
    others = 0
    for label in shortlist.packed[:voted]:
        listed = 0 < shortlist.tallies[label].rank <= frequent
        shortlist.packed[others] = pack(shortlist.votes[label], label)
        others += not listed and minibatch.position_of(batch, label) == NOWHERE
        shortlist.votes[label] = 0
    for j in range(select(shortlist.packed, others, shortlist.most_companions)):
        shortlist.labels[size] = item_of(shortlist.packed[j])
        size += 1
    return size


@routine
def propose_scored(shortlist: Shortlist, batch: Minibatch, i: int, size: int, column: int) -> None:
    """Propose the best of the `size` gathered labels, and write every candidate's score."""
    row, count = batch.rows[i], 0
    for position in range(row.size):
        batch.signals[i, position, column] = shortlist.scores[position]
    if size == row.size:
        return
    for j in range(size):
        shortlist.packed[count] = pack(shortlist.scores[j], j)
        count += minibatch.eligible(batch, row, shortlist.labels[j])
    wanted = max(shortlist.proposals, batch.depth)
    for entry in shortlist.packed[: select(shortlist.packed, count, wanted)]:
        position = minibatch.propose(batch, i, shortlist.labels[item_of(entry)])
        if position != NOWHERE:
            batch.signals[i, position, column] = shortlist.scores[item_of(entry)]


@routine
def observe(shortlist: Shortlist, batch: Minibatch, row: Record) -> None:
    """Count the open row's new true labels. A withdrawn one may stay listed, and will score low."""
    for annotation in minibatch.recounted(batch, row):
        if minibatch.change(annotation.kind) <= 0 or shortlist.frequent.shape[1] == 0:
            continue
        _count(shortlist, annotation.label, row)
        for feature in batch.features[row.start : row.plain]:
            companions = shortlist.companions[feature]
            place, _ = counts.find_counter(companions, _COMPANIONS, annotation.label)
            companions[place].label = annotation.label
            companions[place].count += f32(1)


@routine
def _count(shortlist: Shortlist, label: int, row: Record) -> None:
    """Count an example, and swap its label with a random one above it, if that is now rarer.

    This keeps a long list roughly in order in constant time.
    """
    frequent, sizes, clock = shortlist.frequent[row.tenant], shortlist.sizes[row.tenant], row.events
    tally, listed = shortlist.tallies[label], sizes[_LISTED]
    sizes[_KNOWN] += tally.recent == 0
    counts.add(tally, f32(1), clock, _DECAY)
    if tally.rank == 0 and listed < len(frequent):
        frequent[listed] = label
        sizes[_LISTED] = tally.rank = listed + 1
    above = tally.rank - 1 if tally.rank else listed
    place = above // 2 + random_below(shortlist.random, above - above // 2)
    rival = frequent[place]
    if above and counts.decayed(shortlist.tallies[rival], clock, _DECAY) < tally.recent:
        if tally.rank:
            frequent[tally.rank - 1] = rival
        frequent[place] = label
        shortlist.tallies[rival].rank, tally.rank = tally.rank, place + 1
