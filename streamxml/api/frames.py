"""Data frames in and out, for pandas, Polars and whatever else narwhals knows."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw

from streamxml.errors import InputError
from streamxml.events.predictions import ScoredLabel

Frame = nw.DataFrame[Any]

_TYPES = nw.Schema(
    {
        "label": nw.String(),
        "score": nw.Float64(),
        "labels": nw.List(nw.String),
        "scores": nw.List(nw.Float64),
    }
)


def as_frame(data: Any) -> Frame | None:
    """Return None for anything that is not a data frame."""
    if isinstance(data, list):  # narwhals takes longer to say so than a prediction does.
        return None
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"the data frame repeats a column's name: {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise InputError("the data frame is lazy: collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def rows_of(frame: Frame) -> Iterator[dict[str, Any]]:
    names = list(map(str, frame.columns))
    return (dict(zip(names, row, strict=True)) for row in frame.iter_rows())


def predictions_frame(predictions: list[list[ScoredLabel]], like: Any) -> Any:
    """Return a row for each prediction, in the library and with the index of a frame or series."""
    model = nw.from_native(like, allow_series=True)
    columns = {
        "label": [ranking[0].label if ranking else None for ranking in predictions],
        "score": [ranking[0].score if ranking else None for ranking in predictions],
        "labels": [[scored.label for scored in ranking] for ranking in predictions],
        "scores": [[scored.score for scored in ranking] for ranking in predictions],
    }
    if (index := nw.maybe_get_index(model)) is None:
        return nw.from_dict(columns, _TYPES, backend=model.implementation).to_native()
    # pandas has a type for lists only with PyArrow, so its lists stay objects.
    return nw.get_native_namespace(model).DataFrame(columns, index).astype({"score": float})


def is_frame_or_series(data: Any) -> bool:
    return nw.dependencies.is_into_dataframe(data) or nw.dependencies.is_into_series(data)
