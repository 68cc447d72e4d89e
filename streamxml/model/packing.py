"""Events to the few flat arrays that compiled code reads them from."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamxml.events.event import Event
from streamxml.features.text import fold
from streamxml.kernels.hashing import as_bytes, pack_strings
from streamxml.kernels.types import Array, Bytes, Ints
from streamxml.learners.minibatch import ALLOWED, DENIED, KNOWN, REJECTED

TRUTHS, FEATURES, MARKS, PARTIAL, RESTRICTED = range(5)
"""Columns of `Packed.counts`. `TRUTHS` is `UNLABELLED` for an event that is only predicted."""
UNLABELLED = -1


class Packed(NamedTuple):
    """Strings are UTF-8, each ends with a NUL, and all are in the events' order."""

    counts: Ints
    texts: Bytes
    feature_names: Bytes
    feature_values: Array
    truths: Bytes
    folded_truths: Bytes
    mark_names: Bytes
    mark_kinds: Bytes
    longest: int
    """No event has more words, features and labels than this."""


def pack(events: Sequence[Event]) -> Packed:
    counts = np.zeros((len(events), 5), np.int32)
    texts = [event.text or "" for event in events]
    text = "".join(texts)
    if not text.isascii():
        texts = [text if text.isascii() else fold(text) for text in texts]
    if "\0" in text:
        texts = [text.replace("\0", " ") for text in texts]
    labels = [event.labels for event in events]
    counts[:, TRUTHS] = [UNLABELLED if true is None else len(true) for true in labels]
    joined = "\0".join(chain.from_iterable(filter(None, labels))) + "\0"
    features = [event.features for event in events]
    mark_names: list[str] = []
    mark_kinds: list[int] = []
    for i, event in enumerate(events):
        if event.partial or event.rejected or event.known or event.deny or event.allow is not None:
            annotations = _marks(event)
            mark_names += annotations
            mark_kinds += annotations.values()
            counts[i, MARKS:] = len(annotations), event.partial, event.allow is not None
            if event.known:
                evidence = {f"\x01{name}": 1.0 for name in event.known}
                features[i] = {**(event.features or {}), **evidence}
    present = list(filter(None, features))
    if present:
        counts[:, FEATURES] = [len(named) if named else 0 for named in features]
    return Packed(
        counts,
        pack_strings(texts),
        pack_strings(["\0".join(named) for named in present]),
        np.fromiter(chain.from_iterable(map(dict.values, present)), np.float64),
        as_bytes(joined),
        as_bytes(fold(joined)),
        pack_strings(mark_names),
        np.array(mark_kinds, np.uint8),
        max(map(len, texts)) + int(counts.sum(axis=1).max()) + 2,
    )


def _marks(event: Event) -> dict[str, int]:
    annotations: dict[str, int] = {}
    lists = event.rejected, event.known, event.allow, event.deny
    for kind, names in zip((REJECTED, KNOWN, ALLOWED, DENIED), lists, strict=True):
        for name in names or ():
            annotations[name] = annotations.get(name, 0) | kind
    return annotations
