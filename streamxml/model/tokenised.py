"""A batch of events with every word, feature name and label hashed, for any number of models."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamxml.events.event import Event, EventBatch
from streamxml.features.text import WORD, fold, read_words
from streamxml.kernels.hashing import as_bytes, label_keys, pack_strings
from streamxml.kernels.jit import kernel
from streamxml.kernels.types import Array, Bytes, Flags, Keys, Longs, Records
from streamxml.labels.sets import LabelSets, hash_labels
from streamxml.learners.minibatch import ALLOWED, DENIED, FORMER, KNOWN, REJECTED, UNSTATED
from streamxml.model.vectors import Vectors, read_vectors


class Tokenised(NamedTuple):
    """Ragged columns: event i has the part of each from `x_starts[i]` to `x_starts[i + 1]`."""

    words: Records
    word_starts: Longs
    feature_keys: Keys
    feature_values: Array
    feature_starts: Longs
    labels: LabelSets
    folded_names: Bytes
    """The labels' names as text to tokenise, which a model does for a label that is new to it."""
    folded_starts: Longs
    """Where each label's begins."""
    annotation_keys: Keys
    """The labels that are rejected, known, allowed, denied, former or unstated."""
    annotation_kinds: Bytes
    annotation_starts: Longs
    vectors: Vectors
    learn: Flags
    """By event, as are the next three."""
    corrects: Flags
    partial: Flags
    restricted: Flags
    """Whether the event has a list of allowed labels."""
    longest: int
    """No event has more words, features and labels than this."""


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
    words, word_starts = _words([text or "" for text in events.text])
    features = [named or {} for named in events.features]
    annotations: list[dict[str, int]] = [{}] * len(events)
    lists = zip(events.rejected, events.known, events.allow, events.deny, strict=True)
    for row in [row for row, named in enumerate(lists) if any(named)]:
        annotations[row] = _annotations(events[row])
        features[row] = features[row] | {f"\x01{name}": 1.0 for name in events.known[row] or ()}
    learned = np.array([learn and true is not None for true in events.labels], np.bool_)
    corrects = np.zeros(len(events), np.bool_)
    for row, names in (replaced or {}).items():
        if learned[row]:
            corrects[row] = True
            annotations[row] = _annotated(annotations[row], names, FORMER | REJECTED)
    for row, names in (unstated or {}).items():
        annotations[row] = _annotated(annotations[row], names, UNSTATED)
    feature_keys, feature_values, feature_starts = _ragged(features, np.float64)
    annotation_keys, annotation_kinds, annotation_starts = _ragged(annotations, np.uint8)
    labels = hash_labels([true or () for true in events.labels])
    folded_names, folded_starts = _folded(labels)
    sizes = np.diff(word_starts + feature_starts + labels.starts + annotation_starts)
    return Tokenised(
        words=words,
        word_starts=word_starts,
        feature_keys=feature_keys,
        feature_values=feature_values,
        feature_starts=feature_starts,
        labels=labels,
        folded_names=folded_names,
        folded_starts=folded_starts,
        annotation_keys=annotation_keys,
        annotation_kinds=annotation_kinds,
        annotation_starts=annotation_starts,
        vectors=read_vectors(events, len(labels.keys)),
        learn=learned,
        corrects=corrects,
        partial=np.array(events.partial, np.bool_),
        restricted=np.array([allow is not None for allow in events.allow], np.bool_),
        longest=int(sizes.max(initial=0)) + 2,
    )


def _words(texts: list[str]) -> tuple[Records, Longs]:
    whole = "".join(texts)
    if not whole.isascii() or "\0" in whole:
        texts = [fold(text).replace("\0", " ") for text in texts]
    packed = pack_strings(texts)
    # A word takes two bytes at least, with what ends it.
    words, starts = np.empty(len(packed) // 2 + 1, WORD), np.zeros(len(texts) + 1, np.int64)
    _read_texts(packed, words, starts)
    return words, starts


@kernel
def _read_texts(texts: Bytes, words: Records, starts: Longs) -> None:
    """Read NUL-terminated texts into `words`, and fill `starts`, of shape [texts + 1]."""
    at = 0
    for i in range(len(starts) - 1):
        count, at = read_words(texts, at, words[starts[i] :])
        starts[i + 1] = starts[i] + count


def _annotations(event: Event) -> dict[str, int]:
    kinds: dict[str, int] = {}
    lists = event.rejected, event.known, event.allow, event.deny
    for kind, names in zip((REJECTED, KNOWN, ALLOWED, DENIED), lists, strict=True):
        kinds = _annotated(kinds, names or (), kind)
    return kinds


def _annotated(kinds: dict[str, int], names: Sequence[str], kind: int) -> dict[str, int]:
    return kinds | {name: kinds.get(name, 0) | kind for name in names}


def _ragged(rows: Sequence[Mapping[str, float]], dtype: type) -> tuple[Keys, Array, Longs]:
    """Return the hashed names and the values of each event's mapping, and where each starts."""
    starts = np.zeros(len(rows) + 1, np.int64)
    np.fromiter(map(len, rows), np.int64, len(rows)).cumsum(out=starts[1:])
    filled = list(filter(None, rows))
    values: Array = np.fromiter(chain.from_iterable(row.values() for row in filled), dtype)
    return label_keys(list(chain.from_iterable(filled))), values, starts


def _folded(labels: LabelSets) -> tuple[Bytes, Longs]:
    names = labels.names.tobytes()
    if names.isascii():
        return labels.names, labels.name_starts
    folded = as_bytes(fold(names.decode()))
    name_numbers = np.searchsorted(np.flatnonzero(labels.names == 0), labels.name_starts)
    return folded, np.concatenate([[0], np.flatnonzero(folded == 0) + 1])[name_numbers]
