"""What a threshold chooses among: an item's best labels, and in a hierarchy their ancestors too."""

import functools
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamxml.events.predictions import SCORE_DECIMALS, Rankings, ScoredLabel
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Flags, Keys, Longs, Records
from streamxml.labels.hierarchy import ancestors

CANDIDATE = np.dtype([("key", "<u8"), ("score", "<f4"), ("floor", "<f4"), ("depth", "u1")])
"""A candidate as it is held for feedback, with the model's own score."""

MAX_DEPTH = 255
_ONE = 10.0**SCORE_DECIMALS


class Candidates(NamedTuple):
    rankings: Rankings
    floors: Array
    """[n, width]: the best score among each candidate's children, or 0."""
    depths: Array

    @classmethod
    def flat(cls, labels: Rankings) -> "Candidates":
        return cls(labels, *_without_children(labels.keys.shape))

    @classmethod
    def with_ancestors(cls, labels: Rankings, separator: str, width: int) -> "Candidates":
        """Return each item's `width` likeliest nodes. None is less likely than a child."""
        items = [_nodes(scored, separator)[:width] for scored in labels.labels()]
        padded = [node for nodes in items for node in nodes + [_NO_NODE] * (width - len(nodes))]
        shape, names = (len(items), width), [node.name for node in padded]
        scores, floors, depths = np.array([node[1:] for node in padded]).T.reshape(3, *shape).copy()
        rankings = Rankings(
            counts=np.array(list(map(len, items)), np.int64),
            scores=scores,
            keys=label_keys(names).reshape(shape) * (depths > 0),
            places=np.arange(len(names)).reshape(shape),
            spelled="\0".join([*names, ""]).encode(),
        )
        return cls(rankings, floors, depths.astype(np.uint8))

    def choose(self, scores: Array, floors: Array, thresholds: Array, k: int) -> Rankings:
        """Return the first k of each item's that are chosen, given their calibrated scores."""
        keys, places, shape = self.rankings.keys, self.rankings.places, (len(scores), k)
        chosen = (
            np.zeros(len(scores), np.int64),
            np.zeros(shape),
            np.zeros(shape, np.uint64),
            np.zeros(shape, np.int64),
        )
        _choose(scores, floors, keys, places, thresholds, *chosen)
        return Rankings(*chosen, self.rankings.spelled)

    def copy_to(self, held: Records) -> None:
        held["key"], held["score"] = self.rankings.keys, self.rankings.scores
        held["floor"], held["depth"] = self.floors, self.depths


@functools.lru_cache(maxsize=4)
def _without_children(shape: tuple[int, ...]) -> tuple[Array, Array]:
    return np.zeros(shape), np.ones(shape, np.uint8)


def best_labels(held: Records) -> Keys:
    """Return the key of each item's first candidate that has no child, from [items, width]."""
    return held["key"][np.arange(len(held)), (held["floor"] == 0).argmax(axis=1)]


@routine
def is_chosen(scores: Array, floors: Array, threshold: Array | float) -> Flags:
    """Return which candidates reach the threshold while none of their children does."""
    return (scores >= threshold) & ((floors < threshold) | (floors == 0))


@kernel
def round_scores(scores: Array) -> None:
    """Round scores of shape [items, width] in place, as they are published."""
    for item in range(len(scores)):
        for j in range(scores.shape[1]):
            scores[item, j] = _rounded(scores[item, j])


@routine
def _rounded(score: float) -> Any:
    return np.rint(score * _ONE) / _ONE


@kernel
def _choose(
    scores: Array,
    floors: Array,
    keys: Keys,
    places: Longs,
    thresholds: Array,
    counts: Longs,
    chosen_scores: Array,
    chosen_keys: Keys,
    chosen_places: Longs,
) -> None:
    """Copy the chosen candidates, of [items, width], to the last three arrays, of [items, k].

    thresholds: [items, 1]. counts: [items], zeros that come to say how many each item has.
    """
    for item in range(len(scores)):
        for j in range(scores.shape[1]):
            score, floor, rank = _rounded(scores[item, j]), _rounded(floors[item, j]), counts[item]
            has_room = rank < chosen_keys.shape[1]
            if has_room and keys[item, j] and is_chosen(score, floor, thresholds[item, 0]):
                chosen_scores[item, rank] = score
                chosen_keys[item, rank], chosen_places[item, rank] = keys[item, j], places[item, j]
                counts[item] += 1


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
