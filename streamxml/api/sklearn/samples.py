"""The forms of `X`: texts, a data frame, or a matrix."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from streamxml.api.frames import Frame, as_frame, rows_of
from streamxml.api.inputs import to_batch
from streamxml.api.matrices import matrix_batches, to_matrix, vector_batches
from streamxml.codecs import convert
from streamxml.errors import InputError
from streamxml.events.event import EventBatch


class Kind(enum.Enum):
    TEXTS = "texts"
    FRAME = "a data frame with text or categories"
    MATRIX = "numbers"


def read_samples(estimator: Any, X: Any, fitted: Kind | None) -> tuple[Kind, EventBatch]:
    """Return the rows of X as items. Unless it is the first, X must be like the `fitted` one."""
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and _has_text(X[:, 0]):
        X = X[:, 0]  # As transformers pass a column of text on.
    frame = as_frame(X)
    kind = _kind_of(X, frame)
    if fitted not in (None, kind):
        raise InputError(f"the estimator was fitted on {fitted.value}, and X is {kind.value}")
    if estimator.vectors and kind is not Kind.MATRIX:
        raise InputError(f"with vectors=True, X must be numbers, and is {kind.value}")
    if kind is Kind.TEXTS:
        return kind, to_batch(convert.to_text("X", convert.plain(text)) or "" for text in X)
    if frame is not None and kind is Kind.FRAME:
        validate_data(estimator, X, reset=fitted is None, skip_check_array=True)
        return kind, to_batch(_frame_events(frame))
    matrix = validate_data(
        estimator, X, reset=fitted is None, accept_sparse="csr", ensure_all_finite="allow-nan"
    )
    rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    if estimator.vectors:
        return kind, EventBatch.of(chain.from_iterable(vector_batches(to_matrix("X", rows))))
    rows.data[np.isnan(rows.data)] = 0  # A missing value is a feature that the row lacks.
    return kind, EventBatch.of(chain.from_iterable(matrix_batches(to_matrix("X", rows))))


def _kind_of(X: Any, frame: Frame | None) -> Kind:
    if isinstance(X, str):
        raise InputError("X must hold a text for each row, and is one string")
    if frame is not None:
        is_numeric = all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.values())
        return Kind.MATRIX if is_numeric else Kind.FRAME
    is_column = isinstance(X, Sequence) or len(getattr(X, "shape", ())) == 1
    return Kind.TEXTS if is_column and _has_text(X) else Kind.MATRIX


def _has_text(column: Iterable[Any]) -> bool:
    return any(isinstance(value, str) for value in column)


def _frame_events(frame: Frame) -> Iterator[dict[str, Any]]:
    """Strings are text, unless their column is categorical. All other values are features."""
    categorical = {str(n) for n, kind in frame.schema.items() if kind in (nw.Categorical, nw.Enum)}
    for row in rows_of(frame):
        is_text = {name: isinstance(row[name], str) and name not in categorical for name in row}
        yield {
            "text": [value for name, value in row.items() if is_text[name]],
            "features": {name: value for name, value in row.items() if not is_text[name]},
        }
