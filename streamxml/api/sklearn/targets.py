"""The forms of `y`: one label a row, lists of labels, or an indicator matrix."""

import enum
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from streamxml.api.frames import as_frame
from streamxml.api.matrices import column_names, matrix_labels, to_matrix
from streamxml.codecs import convert
from streamxml.errors import InputError
from streamxml.kernels.types import Array


class Form(enum.Enum):
    ONE = "one label a row"
    LISTS = "lists of labels"
    INDICATOR = "an indicator matrix"


class Targets(NamedTuple):
    form: Form
    labels: list[list[str]]
    """By row, under the names that the model knows them by."""
    classes: Array
    """Sorted. For an indicator matrix, the numbers of its columns."""
    names: list[str]
    """The model's name for each class."""
    dtype: np.dtype | None = None
    """Of an indicator matrix, as is the next."""
    is_sparse: bool = False


def read_targets(y: Any) -> Targets:
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    if (frame := as_frame(y)) is not None:
        return _from_array(frame.to_numpy(), frame.columns)
    if sparse.issparse(y):
        return _indicator(y, None)
    rows = y if isinstance(y, Sequence) else np.asarray(y)
    if isinstance(rows, np.ndarray) and (rows.ndim != 1 or rows.dtype != object):
        return _from_array(rows, None)
    if not any(map(_is_collection, rows)):
        return _one_label(rows)
    return _indicator(np.array(list(rows)), None) if _is_indicator(rows) else _lists(rows)


def names_of(classes: Array) -> list[str]:
    return column_names([str(x) if isinstance(x, bool) else x for x in classes.tolist()])


def _from_array(y: Array, columns: Sequence[str] | None) -> Targets:
    return _indicator(y, columns) if y.ndim == 2 and y.shape[1] > 1 else _one_label(y)


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def _is_indicator(rows: Any) -> bool:
    """Lists of labels look like this only if all have one length, and no label is above 1."""
    is_grid = all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    widths = set(map(len, rows)) if is_grid else set()
    return len(widths) == 1 and min(widths) > 1 and set(chain.from_iterable(rows)) <= {0, 1}


def _one_label(y: Any) -> Targets:
    y = column_or_1d(y, warn=True)
    if y.dtype == object and None in (plain := convert.plain(y)):
        raise InputError(f"y has no label in row {plain.index(None)}")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, places = np.unique(y, return_inverse=True)
    names = names_of(classes)
    return Targets(Form.ONE, [[names[place]] for place in places], classes, names)


def _lists(rows: Any) -> Targets:
    labels = []
    for at, row in enumerate(rows):
        if not _is_collection(row):
            raise InputError(f"y has lists of labels, but {row!r} in row {at}: [] means none")
        labels.append(sorted(convert.to_labels("y", convert.plain(row)) or ()))
    try:
        classes = np.array(sorted(set(chain.from_iterable(rows))))
    except TypeError:
        raise InputError("the labels in y must be all strings or all integers") from None
    return Targets(Form.LISTS, labels, classes, names_of(classes))


def _indicator(y: Any, columns: Sequence[str] | None) -> Targets:
    matrix = to_matrix("y", y)
    if (matrix.data != 1).any():
        raise InputError("a y with several columns must hold only 0 and 1")
    names = column_names(columns or matrix.shape[1])
    labels = matrix_labels("y", matrix, names)
    return Targets(
        Form.INDICATOR, labels, np.arange(len(names)), names, y.dtype, sparse.issparse(y)
    )
