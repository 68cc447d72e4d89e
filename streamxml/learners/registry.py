"""Every learner and model by name. Importing this loads none of them."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from streamxml.learners.base import Learner

LEARNERS = {
    "recall-tree": "trees.recall_tree:RecallTree",
    "forest": "trees.forest:Forest",
    "boosting": "trees.boosting:Boosting",
    "neighbors": "embedding.neighbors:Neighbors",
    "partition": "embedding.partition:Partition",
    "sparse-index": "linear.sparse_index:SparseIndex",
    "related-labels": "priors.related_labels:RelatedLabels",
    "label-names": "priors.label_names:LabelNames",
    "popularity": "priors.popularity:Popularity",
    "compressed": "embedding.compressed.learner:Compressed",
    "label-selection": "embedding.label_selection:LabelSelection",
    "trellis": "trees.trellis:Trellis",
    "low-rank": "embedding.low_rank:LowRank",
    "autoencoder": "embedding.autoencoder:Autoencoder",
    "residual-index": "linear.sparse_index:ResidualIndex",
    "dense-neighbors": "dense.neighbors:DenseNeighbors",
    "dense-linear": "dense.linear:DenseLinear",
}
"""In the order that they run as sources: a learner can score only what earlier ones proposed."""

DENSE = ("dense-neighbors", "dense-linear")
"""The sources that any model gains when it takes vectors."""
_SOURCES_ONLY = {"related-labels", "label-names", "residual-index", *DENSE}


class Preset(NamedTuple):
    sources: tuple[str, ...]
    options: Mapping[str, Any] = {}


_ENSEMBLE = Preset(
    ("sparse-index", "related-labels", "label-names", "popularity", "low-rank"),
    {
        "features.settled": 16_000,
        "sparse-index.settled": 16_000,
        "related-labels.proposals": 4,
        "popularity.proposals": 1,
        "low-rank.proposals": 0,
        "low-rank.rank": 64,
        "low-rank.rate": 0.6,
        "low-rank.patience": 3,
    },
)

MODELS = {
    "ensemble": _ENSEMBLE,
    "fast": Preset(
        ("sparse-index", "label-names"),
        {
            "features.prefixes": 0,
            "features.signatures": 0,
            "features.spelling": 0,
            "sparse-index.row_size": 16,
            "sparse-index.admit": 0.4,
            "sparse-index.bias_rate": 0.15,
            "sparse-index.faint": 0.45,
            "sparse-index.proposals": 6,
            "sparse-index.per_label": 1,
            "label-names.proposals": 3,
        },
    ),
    "accurate": Preset(
        (*_ENSEMBLE.sources, "forest", "compressed"),
        {
            "sparse-index.row_size": 128,
            "sparse-index.proposals": 24,
            "low-rank.patience": 1,
            "low-rank.proposals": 8,
            "forest.trees": 8,
            "compressed.proposals": 0,
        },
    ),
    "compressed-tree": Preset(
        ("recall-tree", "compressed"),
        {
            "recall-tree.proposals": 64,
            "recall-tree.rate": 0.7,
            "compressed.decoder": "omp",
            "compressed.proposals": 8,
            "compressed.shortlist": 512,
        },
    ),
    **{name: Preset((name,)) for name in LEARNERS if name not in _SOURCES_ONLY},
}


def load(name: str) -> type["Learner"]:
    learner: type[Learner] = pkgutil.resolve_name(f"streamxml.learners.{LEARNERS[name]}")
    return learner
