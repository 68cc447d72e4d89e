"""Let kafka-python read a header name that is not UTF-8.

Brokers accept one. The library calls its whole batch corrupt, at every fetch, so one record would
stop the stream for good. It has no setting for this, and the patch changes only that failure.
"""

from typing import Any

from kafka.record.default_records import DefaultRecordBatch


class _Lenient(bytearray):
    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _Lenient(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def tolerate_bad_names() -> None:
    read = getattr(DefaultRecordBatch, "_read_msg", None)
    if read is None:
        return

    def read_leniently(batch: Any) -> Any:
        try:
            return read(batch)
        except UnicodeDecodeError:
            batch._buffer = _Lenient(batch._buffer)
            return read(batch)

    DefaultRecordBatch._read_msg = read_leniently
