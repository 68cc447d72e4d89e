"""Rankings and true labels, in the form that the kernels read."""

from typing import NamedTuple

import numpy as np

from streamxml.kernels.types import Flags
from streamxml.labels.sets import LabelSets

RANKED = np.dtype([("key", "<u8"), ("score", "<f4")])
"""One place in a ranking. Rankings have the shape (events, models, k), and end in keys of 0."""

UNRANKED = -1.0
"""The first score of a model that never saw the item, and so is not scored on it."""


class Truth(NamedTuple):
    labels: LabelSets
    partial: Flags
    """By event: whether other labels may be true as well."""
