"""A batch of events with every word, feature name and label hashed, for any number of models."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from streamxml.events.event import EventBatch, is_given
from streamxml.events.namespaces import tenant_numbers
from streamxml.features.texts import Texts
from streamxml.kernels.arguments import typed_as_first
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Array, Bytes, Flags, Ids, Keys, Longs
from streamxml.labels.sets import LabelSets, hash_labels
from streamxml.learners.minibatch import ALLOWED, DENIED, FORMER, KNOWN, REJECTED, UNSTATED
from streamxml.model.vectors import Vectors, read_vectors

_KINDS = REJECTED, KNOWN, ALLOWED, DENIED
_NO_KEYS = np.empty(0, np.uint64)


class Tokenised(NamedTuple):
    """Ragged columns: event i has the part of each from `x_starts[i]` to `x_starts[i + 1]`."""

    texts: Any
    """`Texts`, or after `for_kernels` the `Words` that one analyser reads in them."""
    feature_keys: Keys
    feature_values: Array
    feature_starts: Longs
    labels: LabelSets
    annotation_keys: Keys
    """The labels that are rejected, known, allowed, denied, former or unstated."""
    annotation_kinds: Bytes
    annotation_starts: Longs
    vectors: Vectors
    learn: Flags
    """By event, as are the next four."""
    tenants: Ids
    corrects: Flags
    partial: Flags
    restricted: Flags
    """Whether the event has a list of allowed labels."""
    any_restricted: bool
    longest: int
    """No event has more features and labels than this."""

    def for_kernels(self, analyser: int) -> "Tokenised":
        """Return the batch with one analyser's `Words` as its `texts`."""
        words = self.texts.words(analyser)
        return typed_as_first(Tokenised(words, *self[1:-1], self.longest + words.longest))


def tokenise(
    events: EventBatch,
    learn: bool = True,
    replaced: Mapping[int, Sequence[str]] | None = None,
    unstated: Mapping[int, Sequence[str]] | None = None,
) -> Tokenised:
    """Hash a batch. Without `learn`, its labels are there to be scored alone.

    `replaced` has, for each row that corrects an earlier verdict, the labels of that verdict.
    `unstated` has, by row, the labels that its verdict makes neither right nor wrong.
    """
    size = len(events)
    learned = is_given(events.labels) if learn else np.zeros(size, np.bool_)
    corrects = np.zeros(size, np.bool_)
    former = {row: names for row, names in replaced.items() if learned[row]} if replaced else {}
    if former:
        corrects[list(former)] = True
    features, annotations = _features(events), _annotations(events, former, unstated or {})
    feature_keys, feature_values, feature_starts = _ragged(features, size, np.float64)
    annotation_keys, annotation_kinds, annotation_starts = _ragged(annotations, size, np.uint8)
    labels = hash_labels(events.labels)
    longest = 2
    for groups in features.values(), annotations.values(), events.labels:
        if any(groups):
            longest += max([len(group) for group in groups if group])
    return Tokenised(
        texts=Texts([text or "" for text in events.text], labels.names, labels.name_starts),
        feature_keys=feature_keys,
        feature_values=feature_values,
        feature_starts=feature_starts,
        labels=labels,
        annotation_keys=annotation_keys,
        annotation_kinds=annotation_kinds,
        annotation_starts=annotation_starts,
        vectors=read_vectors(events, len(labels.keys)),
        learn=learned,
        tenants=tenant_numbers(events.tenant),
        corrects=corrects,
        partial=np.frombuffer(bytearray(events.partial), np.bool_),
        restricted=is_given(events.allow),
        any_restricted=events.allow.count(None) < size,
        longest=longest,
    )


def _features(events: EventBatch) -> dict[int, dict[str, float]]:
    """Return the named features by row. A known label is one too."""
    features = {row: events.features[row] or {} for row in _rows_with(events.features)}
    for row in _rows_with(events.known):
        known = {f"\x01{name}": 1.0 for name in events.known[row] or ()}
        features[row] = features.get(row, {}) | known
    return features


def _annotations(
    events: EventBatch, former: Mapping[int, Sequence[str]], unstated: Mapping[int, Sequence[str]]
) -> dict[int, dict[str, int]]:
    """Return by row the labels that it names other than as true, each with its kinds."""
    lists = events.rejected, events.known, events.allow, events.deny
    if not (former or unstated or any(map(any, lists))):
        return {}
    annotations: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for kind, column in zip(_KINDS, lists, strict=True):
        for row in _rows_with(column):
            _annotate(annotations[row], column[row] or (), kind)
    for kind, by_row in (FORMER | REJECTED, former), (UNSTATED, unstated):
        for row, names in by_row.items():
            _annotate(annotations[row], names, kind)
    return annotations


def _rows_with(column: Sequence[object]) -> Iterable[int]:
    """Return the rows whose value is not empty. Most columns have none, which is quick to see."""
    return compress(range(len(column)), column) if any(column) else ()


def _annotate(kinds: dict[str, int], names: Sequence[str], kind: int) -> None:
    for name in names:
        kinds[name] = kinds.get(name, 0) | kind


def _ragged(
    by_row: Mapping[int, Mapping[str, float]], size: int, dtype: type
) -> tuple[Keys, Array, Longs]:
    """Return the hashed names and the values of some rows' mappings, and where each row starts."""
    starts = np.zeros(size + 1, np.int64)
    if not by_row:
        return _NO_KEYS, np.empty(0, dtype), starts
    rows = sorted(by_row)
    mappings = [by_row[row] for row in rows]
    starts[1:][rows] = list(map(len, mappings))
    values: Array = np.fromiter(chain.from_iterable(each.values() for each in mappings), dtype)
    return label_keys(list(chain.from_iterable(mappings))), values, starts.cumsum()
