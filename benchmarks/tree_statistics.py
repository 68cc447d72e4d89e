"""How a recall tree has done."""

from collections.abc import Mapping
from typing import NamedTuple

from streamxml.kernels.types import Array
from streamxml.learners.trees.recall_tree import USAGE


class Statistics(NamedTuple):
    """Means over the learned events, each as it was predicted."""

    recall: float
    """The share of true labels that were among the tree's candidates."""
    depth: float
    """Of the node that gave the candidates."""
    work: float
    """Routers and scorers evaluated."""


def statistics(arrays: Mapping[str, Array]) -> Statistics:
    """Return how the recall tree of a model has done, given the model's `arrays()`."""
    events, depth, work, true, recalled = arrays["recall-tree.usage"].view(USAGE).item()
    return Statistics(recalled / max(true, 1), depth / max(events, 1), work / max(events, 1))
