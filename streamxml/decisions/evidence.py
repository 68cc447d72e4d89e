"""The scores that a model gave the latest labelled items, beside each item's latest verdict."""

import numpy as np

from streamxml.kernels.jit import kernel
from streamxml.kernels.types import Array, Flags, Longs, Records
from streamxml.labels.sets import NOT_FOUND, LabelSets, find_label

ITEMS = 4096


class Evidence:
    """A ring, in which the nth item that was scored has the row n % ITEMS."""

    def __init__(self, k: int) -> None:
        self.scores = np.zeros((ITEMS, k), np.float32)
        """0 where there was no label."""
        self.hits = np.zeros((ITEMS, k), np.bool_)
        self.weights = np.zeros(ITEMS, np.float32)
        """0 for an item that says nothing of how often a score is right."""
        self.revised = np.zeros(ITEMS, np.bool_)
        """Whether a correction changed which of the item's labels were right."""

    def record(
        self, numbers: Longs, corrects: Flags, scores: Array, hits: Flags, weights: Array
    ) -> None:
        rows = numbers % ITEMS
        changed = self.revised[rows] | (self.hits[rows] != hits).any(axis=1)
        self.revised[rows] = corrects & changed
        self.scores[rows], self.hits[rows], self.weights[rows] = scores, hits, weights

    def labels(self) -> tuple[Array, Flags, Array]:
        """Return the score, the outcome and the weight of every label that counts."""
        weights = self.weights[:, np.newaxis] * (self.scores > 0)
        counted = weights > 0
        return self.scores[counted], self.hits[counted], weights[counted].astype(np.float64)

    def state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in vars(self).items()}

    def restore(self, state: dict[str, Array]) -> None:
        """Rankings that were saved under another `top_k` are cut or padded."""
        for name, saved in state.items():
            array = getattr(self, name)
            width = min(array.shape[-1], saved.shape[-1])
            array[..., :width] = saved[..., :width]


def find_hits(truth: LabelSets, rankings: Records) -> Flags:
    """Return which labels of `rankings`, of shape [events, models, k], are true."""
    hits = np.zeros(rankings.shape, np.bool_)
    _find_hits(truth, rankings, hits)
    return hits


@kernel
def _find_hits(truth: LabelSets, rankings: Records, hits: Flags) -> None:
    """Fill `hits` from `rankings`. Both are [events, models, k]."""
    for event, model, rank in np.ndindex(rankings.shape):
        key = rankings[event, model, rank]["key"]
        hits[event, model, rank] = find_label(truth, event, key) != NOT_FOUND
