"""Parquet, through the optional pyarrow."""

import io
from collections.abc import Iterator
from typing import Any

from streamxml.errors import InputError
from streamxml.files import BATCH_RECORDS, Rows, as_bytes

MAGIC = b"PAR1"


def read_parquet(file: io.BufferedReader) -> Iterator[Rows]:
    """Number the rows from 1. Their values are typed, so they are mapped as JSON records are."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError("reading Parquet needs: pip install 'streamxml[parquet]'") from None
    if not file.seekable():
        raise InputError("Parquet cannot be read from a pipe: name the file")
    first = 1
    try:
        for rows in pyarrow.parquet.ParquetFile(file).iter_batches(BATCH_RECORDS):
            columns = [_in_microseconds(column) for column in rows.columns]
            table = pyarrow.table(columns, names=rows.schema.names)
            numbered = enumerate(table.to_pylist(maps_as_pydicts="lossy"), first)
            yield [(number, as_bytes(fields), fields) for number, fields in numbered]
            first += len(rows)
    except (pyarrow.ArrowException, ValueError, OverflowError, TypeError) as error:
        raise InputError(f"the Parquet data cannot be read: {error}") from None


def _in_microseconds(column: Any) -> Any:
    """Python's times have no nanoseconds, which is how data frames keep them."""
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):
        return column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    if pyarrow.types.is_duration(column.type):
        return column.cast(pyarrow.duration("us"), safe=False)
    return column
