"""What a threshold chooses among: an item's best labels, and in a hierarchy their ancestors too."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamxml.events.predictions import Rankings, ScoredLabel
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.types import Array, Flags, Keys, Records
from streamxml.labels.hierarchy import ancestors

CANDIDATE = np.dtype([("key", "<u8"), ("score", "<f4"), ("floor", "<f4"), ("depth", "u1")])
"""A candidate as it is held for feedback, with the model's own score."""

MAX_DEPTH = 255


class Candidates(NamedTuple):
    rankings: Rankings
    floors: Array
    """[n, width]: the best score among each candidate's children, or 0."""
    depths: Array

    @classmethod
    def flat(cls, labels: Rankings) -> "Candidates":
        return cls(labels, np.zeros(labels.keys.shape), np.ones(labels.keys.shape, np.uint8))

    @classmethod
    def with_ancestors(cls, labels: Rankings, separator: str, width: int) -> "Candidates":
        """Return each item's `width` likeliest nodes. None is less likely than a child."""
        items = [_nodes(scored, separator)[:width] for scored in labels.labels()]
        padded = [node for nodes in items for node in nodes + [_NO_NODE] * (width - len(nodes))]
        shape, names = (len(items), width), [node.name for node in padded]
        scores, floors, depths = np.array([node[1:] for node in padded]).T.reshape(3, *shape)
        rankings = Rankings(
            counts=np.array(list(map(len, items)), np.int64),
            scores=scores,
            keys=label_keys(names).reshape(shape) * (depths > 0),
            places=np.arange(len(names)).reshape(shape),
            spelled="\0".join([*names, ""]).encode(),
        )
        return cls(rankings, floors, depths.astype(np.uint8))

    def copy_to(self, held: Records) -> None:
        held["key"], held["score"] = self.rankings.keys, self.rankings.scores
        held["floor"], held["depth"] = self.floors, self.depths


def best_labels(held: Records) -> Keys:
    """Return the key of each item's first candidate that has no child, from [items, width]."""
    return held["key"][np.arange(len(held)), (held["floor"] == 0).argmax(axis=1)]


def is_chosen(scores: Array, floors: Array, threshold: Array | float) -> Flags:
    """Return which candidates reach the threshold while none of their children does."""
    return (scores >= threshold) & ((floors < threshold) | (floors == 0))


class _Node(NamedTuple):
    name: str
    score: float
    floor: float
    depth: int


_NO_NODE = _Node("", 0.0, 0.0, 0)


def _nodes(labels: list[ScoredLabel], separator: str) -> list[_Node]:
    """Return the labels and all that is above them, the likeliest first.

    If an item has one label, a node's chance is the sum of its labels'. If labels are independent,
    it is one less the chance that all are wrong. The scores' total tells the two apart: divided by
    it, the sum is the larger in the first case and the smaller in the second.
    """
    total = max(sum(scored.score for scored in labels), 1.0)
    sums: defaultdict[str, float] = defaultdict(float)
    all_wrong: defaultdict[str, float] = defaultdict(lambda: 1.0)
    paths = [[*ancestors(scored.label, separator), scored.label] for scored in labels]
    for path, scored in zip(paths, labels, strict=True):
        for node in path:
            sums[node] += scored.score
            all_wrong[node] *= 1 - scored.score
    scores = {node: max(sums[node] / total, 1 - all_wrong[node]) for node in sums}
    floors = dict.fromkeys(scores, 0.0)
    depths: dict[str, int] = {}
    for path in paths:
        depths |= {node: min(depth, MAX_DEPTH) for depth, node in enumerate(path, 1)}
        for parent, child in pairwise(path):
            floors[parent] = max(floors[parent], scores[child])
    # A node that is no likelier than one of its children is chosen at no threshold.
    nodes = [_Node(n, scores[n], floors[n], depths[n]) for n in scores if scores[n] > floors[n]]
    return sorted(nodes, key=lambda node: -node.score)
