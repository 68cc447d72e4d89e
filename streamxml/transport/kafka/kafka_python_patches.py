"""Two changes to kafka-python that it has no setting for. Each lapses if its insides change."""

import functools
from collections.abc import Callable
from typing import Any

from kafka.record.default_records import DefaultRecordBatch


class _Lenient(bytearray):
    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _Lenient(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def tolerate_bad_header_names() -> None:
    """Read a header name that is not UTF-8, which brokers accept.

    The library calls the whole batch corrupt at every fetch, which would stop the stream for good.
    """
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


def enrol_partitions_once(producer: Any) -> Callable[[], None]:
    """Have a producer add a partition to its transaction once, until the result is called.

    It checks again for each record, which is a fifth of the cost of sending. The check also
    reports a failed transaction, as the next check or the commit does anyway.
    """
    manager = getattr(producer, "_transaction_manager", None)
    enrol = getattr(manager, "maybe_add_partition_to_transaction", None)
    if manager is None or enrol is None:
        return lambda: None
    manager.maybe_add_partition_to_transaction = once = functools.cache(enrol)
    return once.cache_clear
