"""Matrices in and out. Features and labels go by their columns' numbers, as in an XC file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from scipy import sparse

from streamxml.api.inputs import BATCH
from streamxml.codecs import convert, vectors
from streamxml.errors import InputError
from streamxml.events import limits
from streamxml.events.event import EventBatch
from streamxml.events.predictions import ScoredLabel


def to_matrix(name: str, matrix: Any) -> sparse.csr_array:
    """Return a copy with sorted columns and no stored zeros."""
    try:
        rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers: {error}") from None
    if rows.ndim != 2:
        raise InputError(f"{name} must have two dimensions, not {rows.ndim}")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not np.isfinite(rows.data).all():
        raise InputError(f"{name} holds NaN or infinity")
    return rows


def column_names(columns: int | Sequence[str | int]) -> list[str]:
    """Return the label of each column: its number, unless names are given."""
    if isinstance(columns, int | np.integer):
        return list(map(str, range(columns)))
    names = [convert.to_label("labels", convert.plain(column)) for column in columns]
    if len(set(names)) != len(names):
        raise InputError("two columns have the same label")
    return names


def matrix_labels(name: str, y: sparse.csr_array, labels: Sequence[str]) -> list[list[str]]:
    """Return the labels of the columns that each row has a value in."""
    limits.check_size(f"a row of {name}", _longest_row(y), limits.MAX_LABELS, "ones")
    return [[labels[at] for at in y.indices[start:stop]] for start, stop in pairwise(y.indptr)]


def matrix_batches(x: sparse.csr_array) -> Iterator[EventBatch]:
    """Yield the rows as items without labels."""
    limits.check_size("a row of X", _longest_row(x), limits.MAX_FEATURES, "values")
    for first in range(0, x.shape[0], BATCH):
        spans = starmap(slice, pairwise(x.indptr[first : first + BATCH + 1]))
        features = [
            dict(zip(map(str, x.indices[span].tolist()), x.data[span].tolist(), strict=True))
            for span in spans
        ]
        yield EventBatch.from_columns(len(features), features=features)


def vector_batches(x: sparse.csr_array) -> Iterator[EventBatch]:
    """Yield the rows as items that have only an embedding. A row of zeros has not even that."""
    for first in range(0, x.shape[0], BATCH):
        rows = list(map(vectors.to_vector, x[first : first + BATCH].toarray()))
        yield EventBatch.from_columns(len(rows), vector=rows, text=[""] * len(rows))


def _longest_row(matrix: sparse.csr_array) -> int:
    return int(np.diff(matrix.indptr).max(initial=0))


def scores_matrix(rankings: Iterable[list[ScoredLabel]], labels: Sequence[str]) -> sparse.csr_array:
    """Return a row for each ranking and a column for each of `labels`. Others are left out."""
    columns = {name: column for column, name in enumerate(labels)}
    scores, indices, starts = [], [], [0]
    for ranking in rankings:
        found = [x for x in ranking if x.label in columns]
        scores += [x.score for x in found]
        indices += [columns[x.label] for x in found]
        starts.append(len(scores))
    return sparse.csr_array((scores, indices, starts), (len(starts) - 1, len(columns)))
