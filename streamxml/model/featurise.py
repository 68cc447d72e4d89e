"""Tokenised events to the rows of a minibatch, numbering new features and labels on the way."""

from typing import NamedTuple

import numpy as np

from streamxml.features.analyser import analyse
from streamxml.features.text import read_words
from streamxml.features.tokens import FAINT
from streamxml.features.vocabulary import Vocabulary, Workbench, enter, gather, weigh
from streamxml.kernels import table
from streamxml.kernels.hashing import end_of_string
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Longs, Record, f32, i64, u32, u64
from streamxml.labels.propensity import propensity_weight
from streamxml.labels.registry import LabelTable, text_room, write_name
from streamxml.learners import minibatch
from streamxml.learners.dense import vectors
from streamxml.learners.minibatch import Minibatch
from streamxml.model.tokenised import Tokenised

NO_SHORTAGE, FEW_FEATURES, FEW_LABELS = range(3)
MAX_ALLOWED = 128
"""Labels of an allow list that become candidates at once. The rest must be proposed."""
HEADROOM = 32
"""An event is learned only when one part in this many of each table is free."""


class Featuriser(NamedTuple):
    vocabulary: Vocabulary
    labels: LabelTable
    learned: Longs
    tenant_events: Longs
    """By tenant: its part of `learned`. Empty in a model without tenants."""
    tenants: Longs
    """One number: how many tenants have a row in the model's arrays."""
    dropped: Longs
    """Labels of an event so large that they did not all fit."""
    propensity: float


@kernel
def read_rows(
    state: Featuriser,
    bench: Workbench,
    events: Tokenised,
    first: int,
    batch: Minibatch,
    hiding: bool,
) -> tuple[int, int]:
    """Fill up to `batch.size` rows with the events from `first` on.

    Return how many, and which table needs an eviction before the next. `hiding` says that some
    label is retired, merged or another tenant's.
    """
    features = stems = annotations = u64(0)
    size = min(batch.size, len(events.learn) - first)
    for i in range(size):
        event, row = first + i, batch.rows[i]
        if i and i64(max(features, annotations)) + len(bench.terms) > len(batch.annotations):
            return i, NO_SHORTAGE
        learn = events.learn[event]
        if learn and _shortage(state) != NO_SHORTAGE:
            return i, _shortage(state)
        row.start, row.first_stem, row.first = features, stems, annotations
        row.mode = minibatch.PREDICT
        if learn:
            row.mode = minibatch.CORRECT if events.corrects[event] else minibatch.LEARN
        row.clock, row.size, row.trains_blender = state.learned[0], 0, False
        _enter_tenant(state, i64(events.tenants[event]), row)
        row.partial, row.restricted = events.partial[event], events.restricted[event]
        annotated = events.annotation_starts[event] < events.annotation_starts[event + 1]
        row.filtered = hiding or row.restricted or annotated
        _read_content(state, bench, events, event, batch, row)
        _read_vector(events, event, batch, i)
        row.last = row.first
        if learn:
            _read_true_labels(state, bench, events, event, batch, row)
        row.truths = row.last
        _read_annotations(state.labels, events, event, batch, row)
        minibatch.close_row(batch, i)
        features, stems, annotations = row.stop, row.last_stem, row.last
        state.learned[0] += learn
    return size, NO_SHORTAGE


@kernel
def propose_allowed(batch: Minibatch) -> None:
    """Make the labels that each row allows its first candidates, so that all get scored."""
    for i in range(batch.size):
        if batch.rows[i].restricted:
            row = minibatch.open_row(batch, i)
            for annotation in batch.annotations[row.truths : row.last]:
                if annotation.kind & minibatch.ALLOWED and row.size < MAX_ALLOWED:
                    minibatch.propose(batch, i, annotation.label)
            minibatch.close_row(batch, i)


@routine
def _shortage(state: Featuriser) -> int:
    features, labels = state.vocabulary.table, state.labels
    if table.room(features) * HEADROOM < len(features.keys):
        return FEW_FEATURES
    few_numbers = table.room(labels.table) * HEADROOM < len(labels.entries)
    few_bytes = text_room(labels) * HEADROOM < len(labels.text)
    return FEW_LABELS if few_numbers or few_bytes else NO_SHORTAGE


@routine
def _enter_tenant(state: Featuriser, tenant: int, row: Record) -> None:
    """Count the row as this tenant's, and look words up among that tenant's from now on."""
    row.tenant, row.events = 0, row.clock
    if len(state.tenant_events):
        learn = row.mode != minibatch.PREDICT
        state.tenants[0] = max(state.tenants[0], (tenant + 1) * learn)
        row.tenant = tenant if tenant < state.tenants[0] else 0
        row.events = state.tenant_events[row.tenant]
        if learn:
            state.tenant_events[row.tenant] += 1
        enter(state.vocabulary, row.tenant)


@routine
def _stem(word: Record) -> int:
    return max(u32(word.stem), u32(1))


@routine
def _read_content(
    state: Featuriser,
    bench: Workbench,
    events: Tokenised,
    event: int,
    batch: Minibatch,
    row: Record,
) -> None:
    texts, learn = events.texts, row.mode != minibatch.PREDICT
    words = texts.words[texts.starts[event] : texts.starts[event + 1]]
    analyser = state.vocabulary.analyser
    size = analyse(
        analyser, texts.text, words, bench.tokens, bench.keys, row.clock, row.events, learn
    )
    tokens = bench.tokens[:size]
    row.last_stem = row.first_stem
    for token in tokens:
        batch.stems[row.last_stem] = _stem(token)
        row.last_stem += u64(token.focus >= FAINT)

    start, stop = events.feature_starts[event], events.feature_starts[event + 1]
    names, values = events.feature_keys[start:stop], events.feature_values[start:stop]
    named, plain, size = gather(state.vocabulary, bench, tokens, names, values, row.events)
    row.blank, row.uniform_value = size == 0, f32(1) / np.sqrt(f32(plain + 1))
    plain, size = weigh(
        state.vocabulary,
        bench.terms[:size],
        named,
        plain,
        row.clock,
        row.events,
        row.mode == minibatch.LEARN,
        batch.features[row.start :],
        batch.values[row.start :],
    )
    row.plain, row.stop = row.start + u64(plain), row.start + u64(size)


@routine
def _read_vector(events: Tokenised, event: int, batch: Minibatch, i: int) -> None:
    row, given = batch.rows[i], events.vectors.of_events[event]
    row.vector, row.has_vector = i, False
    if given and batch.vectors.shape[1]:
        row.has_vector = vectors.fit(events.vectors.matrix[given - 1], batch.vectors[i], row.tenant)
        row.blank &= not row.has_vector


@routine
def _read_true_labels(
    state: Featuriser,
    bench: Workbench,
    events: Tokenised,
    event: int,
    batch: Minibatch,
    row: Record,
) -> None:
    for at in range(events.labels.starts[event], events.labels.starts[event + 1]):
        label = table.find(state.labels.table, events.labels.keys[at])
        if label == table.MISSING:
            label = _add_label(state.labels, bench, events, at, row.tenant)
        if label == table.MISSING:
            state.dropped[0] += 1
            continue
        entry = state.labels.entries[label]
        weight = propensity_weight(entry.count, row.events, state.propensity)
        batch.annotations[row.last].name_vector = events.vectors.of_names[at]
        _annotate(batch, row, label, minibatch.TRUE, weight)
        entry.count += f32(1)
        entry.seen = row.clock


@routine
def _read_annotations(
    labels: LabelTable, events: Tokenised, event: int, batch: Minibatch, row: Record
) -> None:
    for at in range(events.annotation_starts[event], events.annotation_starts[event + 1]):
        label = table.find(labels.table, events.annotation_keys[at])
        if label == table.MISSING:
            continue
        kind, true = i64(events.annotation_kinds[at]), minibatch.is_true(batch, label)
        # A label is unknown until an event before this one has it, and so cannot be allowed.
        if labels.entries[label].count == true:
            kind &= ~(minibatch.ALLOWED | minibatch.FORMER)
        if kind & minibatch.FORMER:
            labels.entries[label].count -= f32(1)
            for annotation in minibatch.truths(batch, row):
                if annotation.label == label:
                    annotation.kind |= minibatch.FORMER
        if true:
            kind &= ~(minibatch.REJECTED | minibatch.FORMER)
        _annotate(batch, row, label, kind, f32(0))


@routine
def _annotate(batch: Minibatch, row: Record, label: int, kind: int, weight: float) -> None:
    annotation = batch.annotations[row.last]
    annotation.label, annotation.kind, annotation.weight = label, kind, weight
    batch.notes[label].kinds |= kind
    row.last += u64(1)


@routine
def _add_label(
    labels: LabelTable, bench: Workbench, events: Tokenised, at: int, tenant: int
) -> int:
    """Register the label `events.labels.keys[at]`. Return its number, or `MISSING` if full."""
    start = events.labels.name_starts[at]
    name = events.labels.names[start : end_of_string(events.labels.names, start)]
    if len(name) > text_room(labels):
        return table.MISSING
    label = table.add(labels.table, events.labels.keys[at])
    if label != table.MISSING:
        write_name(labels, label, name)
        if len(labels.owners):
            labels.owners[label] = tenant
        words, _ = read_words(events.texts.names, events.texts.name_starts[at], bench.name_words)
        for j in range(words):
            labels.words[label, j] = _stem(bench.name_words[j])
    return label
