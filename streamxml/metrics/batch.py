"""Rankings, true labels and the receipts for scoring them, in the form that the kernels read."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.types import Flags, Longs, Records, record
from streamxml.labels.sets import NO_SETS, LabelSets, no_labels
from streamxml.metrics.quality import BANDS, DEPTH

RANKED = np.dtype([("key", "<u8"), ("score", "<f4")])
"""One place in a ranking. Rankings have the shape (events, models, k), and end in keys of 0."""

UNRANKED = -1.0
"""The first score of a model that never saw the item, and so is not scored on it."""

WRONG, RIGHT, UNKNOWN = range(3)
"""The grades of a predicted label."""

RECEIPT = record(
    number=np.int64,  # the item's place among all that were scored, from 1
    bucket=np.int64,  # the window's bucket that it went into
    scores=(np.float32, DEPTH),
    hit_weights=(np.float32, DEPTH),  # a right label's inverse propensity, or 0
    heaviest=(np.float32, DEPTH),  # the true labels' largest inverse propensities, falling
    true=(np.uint16, len(BANDS)),
    in_tail=(np.uint8, DEPTH),
    grades=(np.int8, DEPTH),
    published=np.uint8,
    unknown=np.uint8,
    correct=np.uint8,
    partial=np.bool_,
    ranked=np.bool_,
    unused=np.uint8,  # NumPy does not copy padding, which would leave stray bytes
)
"""All that one model's ranking of one event adds to the sums, so that it can be taken back."""


class Truth(NamedTuple):
    labels: LabelSets
    partial: Flags
    """By event: whether other labels may be true as well."""
    ancestors: LabelSets = NO_SETS
    """In a hierarchy, the nodes above the labels. They are right, though no P@k counts them."""
    unstated: LabelSets = NO_SETS
    """The nodes under a label that is no leaf, which are neither right nor wrong."""


class Revisions(NamedTuple):
    """For each event that is scored, the earlier verdict that it corrects, if any."""

    labels: LabelSets
    receipts: Records
    """[events, models]. Zeros for an item that was not scored before."""
    earlier: Longs
    """The number of each item among all that were scored, or 0 for one that was not."""

    @classmethod
    def none(cls, events: int, models: int) -> "Revisions":
        receipts = np.zeros((events, models), RECEIPT)
        return cls(no_labels(events), receipts, np.zeros(events, np.int64))

    def numbers(self, scored: int) -> Longs:
        """Return each item's place among all that were scored, if `scored` came before these."""
        is_new = self.earlier == 0
        return np.where(is_new, is_new.cumsum() + scored, self.earlier)

    def corrects(self) -> Flags:
        return self.earlier > 0
