"""Packed events to rows of a batch, numbering new features and labels on the way."""

from typing import NamedTuple

import numpy as np

from streamxml.features.text import read_words
from streamxml.features.vocabulary import Vocabulary, Workbench, gather, weigh
from streamxml.kernels import table
from streamxml.kernels.hashing import end_of_string, hash_bytes
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Bytes, Longs, Record, Records, f32, i64, record, u32, u64
from streamxml.labels.registry import LabelTable, propensity_weight, text_room, write_name
from streamxml.learners import minibatch
from streamxml.learners.minibatch import Minibatch
from streamxml.model import packing
from streamxml.model.packing import Packed

CURSOR = record(
    **dict.fromkeys(
        ("event", "text", "feature_name", "feature", "truth", "folded", "mark_name", "annotation"),
        np.int64,
    )
)
"""How far each array of a `Packed` has been read."""

NO_SHORTAGE, FEW_FEATURES, FEW_LABELS = range(3)
MAX_ALLOWED = 128
"""Labels of an allow list that go straight on the sheet. The rest must be proposed."""
HEADROOM = 32
"""An event is learned only when one part in this many of each table is free."""


class Intake(NamedTuple):
    vocabulary: Vocabulary
    labels: LabelTable
    learned: Longs
    dropped: Longs
    """Labels of an event so large that they did not all fit."""
    propensity: float


@kernel
def read_rows(
    intake: Intake,
    bench: Workbench,
    packed: Packed,
    cursors: Records,
    batch: Minibatch,
    hiding: bool,
) -> tuple[int, int]:
    """Fill the batch with up to `batch.size` events. Return how many, and what ran short."""
    cursor = cursors[0]
    features = stems = annotations = u64(0)
    for i in range(min(batch.size, len(packed.counts) - cursor.event)):
        counts, row = packed.counts[cursor.event], batch.rows[i]
        if i and i64(max(features, annotations)) + len(bench.terms) > len(batch.annotations):
            return i, NO_SHORTAGE
        learn = counts[packing.TRUTHS] != packing.UNLABELLED
        if learn and _shortage(intake) != NO_SHORTAGE:
            return i, _shortage(intake)
        row.start, row.first_stem, row.first = features, stems, annotations
        row.mode = minibatch.LEARN if learn else minibatch.PREDICT
        row.clock, row.size, row.trains_blender = intake.learned[0], 0, False
        row.partial, row.restricted = counts[packing.PARTIAL], counts[packing.RESTRICTED]
        row.filtered = hiding or row.restricted or counts[packing.MARKS] > 0
        _read_content(intake, bench, packed, cursor, batch, row)
        _read_labels(intake, bench, packed, cursor, batch, i)
        features, stems, annotations = row.stop, row.last_stem, row.last
        intake.learned[0] += learn
        cursor.event += 1
        if cursor.event == len(packed.counts):
            return i + 1, NO_SHORTAGE
    return batch.size, NO_SHORTAGE


@kernel
def propose_allowed(batch: Minibatch) -> None:
    """Start each sheet with the labels that its event allows, so that all of them get scored."""
    for i in range(batch.size):
        if batch.rows[i].restricted:
            row = minibatch.open_row(batch, i)
            for annotation in batch.annotations[row.truths : row.last]:
                if annotation.kind & minibatch.ALLOWED and row.size < MAX_ALLOWED:
                    minibatch.propose(batch, i, annotation.label)
            minibatch.close_row(batch, i)


@routine
def _shortage(intake: Intake) -> int:
    features, labels = intake.vocabulary.table, intake.labels
    if table.room(features) * HEADROOM < len(features.keys):
        return FEW_FEATURES
    few_numbers = table.room(labels.table) * HEADROOM < len(labels.entries)
    few_bytes = text_room(labels) * HEADROOM < len(labels.text)
    return FEW_LABELS if few_numbers or few_bytes else NO_SHORTAGE


@routine
def _stem(word: Record) -> int:
    return max(u32(word.stem), u32(1))


@routine
def _read_content(
    intake: Intake, bench: Workbench, packed: Packed, cursor: Record, batch: Minibatch, row: Record
) -> None:
    words, cursor.text = read_words(packed.texts, cursor.text, bench.words)
    for j in range(words):
        batch.stems[row.first_stem + u64(j)] = _stem(bench.words[j])
    row.last_stem = row.first_stem + u64(words)

    count = packed.counts[cursor.event, packing.FEATURES]
    values = packed.feature_values[cursor.feature : cursor.feature + count]
    cursor.feature += count
    named, plain, size, cursor.feature_name = gather(
        intake.vocabulary, bench, words, packed.feature_names, cursor.feature_name, values
    )
    row.blank, row.uniform_value = size == 0, f32(1) / np.sqrt(f32(plain + 1))
    plain, size = weigh(
        intake.vocabulary,
        bench.terms[:size],
        named,
        plain,
        row.clock,
        row.mode == minibatch.LEARN,
        batch.features[row.start :],
        batch.values[row.start :],
    )
    row.plain, row.stop = row.start + u64(plain), row.start + u64(size)


@routine
def _read_labels(
    intake: Intake, bench: Workbench, packed: Packed, cursor: Record, batch: Minibatch, i: int
) -> None:
    """Mark the true labels, then the others."""
    row, labels, counts = batch.rows[i], intake.labels, packed.counts[cursor.event]
    row.last = row.first
    for _ in range(counts[packing.TRUTHS]):
        name = packed.truths[cursor.truth : end_of_string(packed.truths, cursor.truth)]
        label = _number(labels, bench, name, packed.folded_truths, cursor.folded)
        cursor.truth += len(name) + 1
        cursor.folded = end_of_string(packed.folded_truths, cursor.folded) + 1
        if label == table.MISSING:
            intake.dropped[0] += 1
        elif not minibatch.is_true(batch, label):
            entry = labels.entries[label]
            weight = propensity_weight(entry.count, row.clock, intake.propensity)
            _annotate(batch, row, label, minibatch.TRUE, weight)
            entry.count += f32(1)
            entry.seen = row.clock
    row.truths = row.last

    for _ in range(counts[packing.MARKS]):
        stop = end_of_string(packed.mark_names, cursor.mark_name)
        label = table.find(labels.table, hash_bytes(packed.mark_names, cursor.mark_name, stop))
        if label != table.MISSING:
            kind, true = packed.mark_kinds[cursor.annotation], minibatch.is_true(batch, label)
            # A label that this very event brings is not known yet, so it cannot be allowed.
            new = true and labels.entries[label].count == 1
            void = true * minibatch.REJECTED | new * minibatch.ALLOWED
            _annotate(batch, row, label, kind & ~void, f32(0))
        cursor.mark_name = stop + 1
        cursor.annotation += 1
    minibatch.close_row(batch, i)


@routine
def _annotate(batch: Minibatch, row: Record, label: int, kind: int, weight: float) -> None:
    annotation = batch.annotations[row.last]
    annotation.label, annotation.kind, annotation.weight = label, kind, weight
    batch.notes[label].kinds |= kind
    row.last += u64(1)


@routine
def _number(labels: LabelTable, bench: Workbench, name: Bytes, folded: Bytes, at: int) -> int:
    """Return the number of a label, which is added if it is new. `folded[at:]` is its name too."""
    key = hash_bytes(name, 0, len(name))
    label = table.find(labels.table, key)
    if label != table.MISSING or len(name) > text_room(labels):
        return label
    label = table.add(labels.table, key)
    if label != table.MISSING:
        write_name(labels, label, name)
        words, _ = read_words(folded, at, bench.words[: minibatch.NAME_WORDS])
        for j in range(words):
            labels.words[label, j] = _stem(bench.words[j])
    return label
