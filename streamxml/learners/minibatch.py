"""A few events as learners see them: vectors, annotations, and candidate labels.

A model passes a batch through its learners in turn. Each one scores the candidates that a row has
so far, may add its own, and learns, an event at a time:

    for i in range(batch.size):
        row = open_row(batch, i)
        ...  # propose(batch, i, label), and write batch.signals[i, position, column]
        if row.mode != PREDICT:
            ...  # learn from row's labels
        close_row(batch, i)
"""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.jit import routine, view
from streamxml.kernels.selection import item_of, pack, select
from streamxml.kernels.simd import prefetch
from streamxml.kernels.tenancy import owner_of
from streamxml.kernels.types import Bytes, Floats, Ids, Longs, Record, Records, f32, record, u64

PREDICT, LEARN, REHEARSE, CORRECT = range(4)
"""What a row is for. A rehearsed event was learned before: it moves weights, and no count. So was a
corrected one, but with other labels: their counts change, and those of its features do not."""

TRUE, REJECTED, KNOWN, ALLOWED, DENIED, FORMER, UNSTATED = (1 << bit for bit in range(7))
"""What an event says about a label. A former one was true in the verdict that a correction
replaces. Unless it is still true it is withdrawn, and then it is rejected too. An unstated one
is neither right nor wrong, as every unlisted label is in a partial event."""

NOWHERE = -1
_NUMBERS_IN_LINE = 16
_UNSCORED = f32(-6)
"""The anchor's logit for a label that is proposed after its turn."""

ROW = record(
    # features[start:stop] is the vector, and its part before `plain` is single words and features.
    start=np.uint64,
    plain=np.uint64,
    stop=np.uint64,
    # stems[first_stem:last_stem] are the text's words.
    first_stem=np.uint64,
    last_stem=np.uint64,
    # annotations[first:last] are the labels that the event names. The true ones end at `truths`.
    first=np.uint64,
    truths=np.uint64,
    last=np.uint64,
    clock=np.int64,  # events learned before this one
    events=np.int64,  # those of them that were its tenant's
    tenant=np.uint32,
    uniform_value=np.float32,  # what each plain value would be if all were equal
    vector=np.uint32,  # where its dense vector is in `vectors`
    size=np.int32,  # how many candidates it has
    mode=np.uint8,
    has_vector=np.bool_,
    partial=np.bool_,
    restricted=np.bool_,  # only labels annotated as ALLOWED may be predicted
    filtered=np.bool_,  # some label may not be predicted
    blank=np.bool_,  # the event has no word, feature or vector
    trains_blender=np.bool_,  # it is a sample of the stream, not part of a sorted run
)
ANNOTATION = record(label=np.uint32, weight=np.float32, name_vector=np.uint32, kind=np.uint8)
"""`name_vector` is the row of `name_vectors` for a true label's name plus one, or 0."""
NOTE = record(weight=np.float32, place=np.int16, kinds=np.uint8)


class SparseVector(NamedTuple):
    features: Ids
    values: Floats


class Minibatch(NamedTuple):
    size: int
    rows: Records
    """[row]. Each says which stretch of the next four flat arrays is its own."""
    features: Ids
    values: Floats
    """Positive. The plain part of a vector has at most unit length."""
    stems: Ids
    annotations: Records
    vectors: Floats
    """[vector, width], at unit length. The width is 0 in a model that takes no vectors."""
    name_vectors: Floats
    """[vector, length], as they were given."""
    candidates: Ids
    """[row, position]"""
    signals: Floats
    """[row, position, column]. Apart from the anchor, a column is 0 where nothing was written."""
    notes: Records
    """By label, for the open row only: its annotations, and its position plus one."""
    retired: Bytes
    """By label."""
    owners: Ids
    """By label: its tenant. Empty in a model without tenants."""
    depth: int
    """How many labels the caller wants. A learner proposes at least this many if it can."""
    anchor: int
    """The column with the best logit that the next blender will correct."""
    softness: float
    """How far an unlisted label that scores high is taken as missing, and not as wrong."""


@routine
def open_row(batch: Minibatch, i: int) -> Record:
    """Copy a row's annotations and its candidates' positions to `notes`, and return the row."""
    row = batch.rows[i]
    _prefetch_following(batch, i)
    for annotation in batch.annotations[row.first : row.last]:
        note = batch.notes[annotation.label]
        note.kinds |= annotation.kind
        note.weight = max(note.weight, annotation.weight)
    for position in range(row.size):
        batch.notes[batch.candidates[i, position]].place = position + 1
    return row


@routine
def _prefetch_following(batch: Minibatch, i: int) -> None:
    """Fetch the next row's candidates and signals, which another core may have written.

    Before the first source it has none, and will get about as many as the row before this one.
    """
    following = min(i + 1, batch.size - 1)
    size = max(batch.rows[following].size, batch.rows[max(i - 1, 0)].size)
    for position in range(0, size, _NUMBERS_IN_LINE):
        prefetch(batch.candidates[following], position)
    signals = batch.signals[following, 0]
    for at in range(0, size * len(signals), _NUMBERS_IN_LINE):
        prefetch(signals, at)


@routine
def close_row(batch: Minibatch, i: int) -> None:
    """Clear what `open_row` and `propose` wrote to `notes`."""
    row = batch.rows[i]
    for annotation in batch.annotations[row.first : row.last]:
        note = batch.notes[annotation.label]
        note.kinds = 0
        note.weight = 0
    for position in range(row.size):
        batch.notes[batch.candidates[i, position]].place = 0


@routine
def vector_of(batch: Minibatch, row: Record) -> SparseVector:
    return SparseVector(batch.features[row.start : row.stop], batch.values[row.start : row.stop])


@routine
def plain_vector_of(batch: Minibatch, row: Record) -> SparseVector:
    """Return a row's single words and named features, without pairs, prefixes and the like."""
    return SparseVector(batch.features[row.start : row.plain], batch.values[row.start : row.plain])


@view
def truths(batch: Minibatch, row: Record) -> Records:
    """Return the annotations of the row's true labels, each label once."""
    return batch.annotations[row.first : row.truths]


@view
def recounted(batch: Minibatch, row: Record) -> Records:
    """Return the annotations whose `change` a learner's counts should follow."""
    stop = row.last if row.mode == CORRECT else row.truths if row.mode == LEARN else row.first
    return batch.annotations[row.first : stop]


@routine
def change(kind: int) -> float:
    """Return what an annotation of this kind adds to its label's count: 1, 0 or -1.

    For the count of a pair of labels, pass the bits that both kinds have.
    """
    return f32(kind & TRUE != 0) - f32(kind & FORMER != 0)


@routine
def change_of(batch: Minibatch, label: int) -> float:
    """Return what the open row adds to a label's count."""
    return change(batch.notes[label].kinds)


@routine
def is_counted(row: Record) -> bool:
    """Return whether a row brings a verdict that is new, as opposed to rehearsed or absent."""
    return row.mode == LEARN or row.mode == CORRECT


@routine
def is_true(batch: Minibatch, label: int) -> bool:
    return batch.notes[label].kinds & TRUE != 0


@routine
def position_of(batch: Minibatch, label: int) -> int:
    """Return where a label is among the open row's candidates, or `NOWHERE`."""
    return batch.notes[label].place - 1


@routine
def is_own(batch: Minibatch, row: Record, label: int) -> bool:
    """Return whether a label belongs to the row's tenant."""
    return owner_of(batch.owners, label) == row.tenant


@routine
def eligible(batch: Minibatch, row: Record, label: int) -> bool:
    """Return whether the label may be predicted for the open row."""
    if not row.filtered:
        return True
    kinds = batch.notes[label].kinds
    barred = batch.retired[label] or kinds & (KNOWN | DENIED) or not is_own(batch, row, label)
    return not barred and (kinds & ALLOWED != 0 or not row.restricted)


@routine
def propose(batch: Minibatch, i: int, label: int) -> int:
    """Make a label a candidate of the open row. Return its position, or `NOWHERE` if barred."""
    row, note = batch.rows[i], batch.notes[label]
    if note.place == 0 and row.size < batch.candidates.shape[1] and eligible(batch, row, label):
        batch.candidates[i, u64(row.size)] = label
        for column in range(batch.signals.shape[2]):
            batch.signals[i, u64(row.size), column] = 0
        batch.signals[i, u64(row.size), batch.anchor] = _UNSCORED
        row.size += 1
        note.place = row.size
    return note.place - 1


@routine
def consider(
    batch: Minibatch, row: Record, packed: Longs, size: int, label: int, score: float
) -> int:
    """Append an eligible label to a list for `propose_best`. Return the list's new size."""
    packed[u64(size)] = pack(score, label)
    return size + eligible(batch, row, label)


@routine
def propose_best(batch: Minibatch, i: int, packed: Longs, size: int, wanted: int) -> int:
    """Propose the best of a list of distinct labels, and move them to its front. Count them."""
    count = select(packed, size, wanted)
    for entry in packed[:count]:
        propose(batch, i, item_of(entry))
    return count


@routine
def write_gaps(batch: Minibatch, i: int, column: int, best: float) -> None:
    """Fill the column after this one with its gaps to the row's best, which is at least `best`."""
    for position in range(batch.rows[i].size):
        best = max(best, batch.signals[i, position, column])
    for position in range(batch.rows[i].size):
        batch.signals[i, position, column + 1] = batch.signals[i, position, column] - best


@routine
def is_fair_sample(batch: Minibatch, row: Record) -> bool:
    """Return whether a row is unbiased evidence of how often candidates are right."""
    if not row.trains_blender:
        return False
    has_negatives = not row.partial
    for annotation in batch.annotations[row.truths : row.last]:
        has_negatives |= annotation.kind & REJECTED != 0
    return has_negatives


@routine
def residual(batch: Minibatch, row: Record, label: int, probability: float) -> float:
    """Return the weighted truth minus the probability: log loss falls along it, per logit.

    A withdrawn label was taught 1 - p where -p was due. The difference is -1, whatever p was.
    """
    note = batch.notes[label]
    if change(note.kinds) < 0:
        return f32(-1)
    if note.kinds & TRUE:
        return (f32(1) - probability) * note.weight
    if note.kinds & REJECTED:
        return -probability
    if row.partial or note.kinds & (KNOWN | UNSTATED):
        return f32(0)
    # The likelier an unlisted label is, the likelier that it is missing and not wrong.
    return -probability * (f32(1) - batch.softness * probability)


@routine
def training_labels(batch: Minibatch, i: int, labels: Ids) -> int:
    """List the open row's candidates, then its other true and rejected labels. Count them."""
    row = batch.rows[i]
    size = 0
    for label in batch.candidates[i, : row.size]:
        labels[size] = label
        size += 1
    for annotation in batch.annotations[row.first : row.last]:
        if annotation.kind & (TRUE | REJECTED) and position_of(batch, annotation.label) == NOWHERE:
            labels[size] = annotation.label
            size += 1
    return size
