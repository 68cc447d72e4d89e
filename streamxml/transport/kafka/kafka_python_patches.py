"""Every use of kafka-python's private parts, each for something that it has no setting for.

The library's version is bounded for their sake, and a test shows that each still applies.
"""

import functools
import logging
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from kafka import errors
from kafka.consumer import fetcher
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.net.compat import KafkaNetClient
from kafka.net.connection import KafkaConnection
from kafka.record.default_records import DefaultRecordBatch

HANG_UP = "socket disconnected"
FETCH_ENTRIES = 1 << 14


class _Lenient(bytearray):
    """A buffer whose slices decode with replacement characters."""

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _Lenient(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def tolerate_bad_header_names() -> None:
    """Read a header name that is not UTF-8, which brokers accept.

    The library calls the whole batch corrupt at every fetch, which would stop the stream for good.
    """
    read = DefaultRecordBatch._read_msg

    def read_leniently(batch: Any) -> Any:
        try:
            return read(batch)
        except UnicodeDecodeError:
            batch._buffer = _Lenient(batch._buffer)
            return read(batch)

    DefaultRecordBatch._read_msg = read_leniently


def reuse_fetch_entries() -> None:
    """Have a fetch reuse the entry of each partition that has not moved.

    The library builds and compares one for every partition at every fetch, which with a thousand
    takes longer than the fetch itself.
    """
    entry = fetcher.FetchRequest.FetchTopic.FetchPartition
    entry.__ne__ = lambda one, other: one is not other and not one.__eq__(other)
    fetcher._FetchPartition = functools.lru_cache(FETCH_ENTRIES)(entry)


def finish_every_join() -> None:
    """Have a member go on joining its group until it has taken its partitions.

    The library forgets a join that ends between two polls. If new metadata was the cause of that
    join, it sees none for another, and stays without partitions or heartbeats for good.
    """
    has_cause = ConsumerCoordinator.need_rejoin
    ConsumerCoordinator.need_rejoin = lambda member: member.rejoining or has_cause(member)


def enrol_partitions_once(producer: Any) -> Callable[[], None]:
    """Have a transactional producer add each partition once, until the result is called.

    It checks again for each record, which is a fifth of the cost of sending. The check also
    reports a failed transaction, as the next check or the commit does anyway.
    """
    manager = producer._transaction_manager
    once = functools.cache(manager.maybe_add_partition_to_transaction)
    manager.maybe_add_partition_to_transaction = once
    return once.cache_clear


def positions(consumer: Any) -> dict[Any, Any]:
    """Return every partition's position. The public call for one takes as long as this for all."""
    return consumer._subscription.all_consumed_offsets()


def will_rejoin(consumer: Any) -> bool:
    """Return whether a group's member may lose its partitions in its next poll."""
    return consumer._coordinator.need_rejoin()


def error_code(error: Exception) -> int | None:
    """Return a broker's error code. Transactions wrap some in a general error, as text."""
    found = re.search(r"\[Error (\d+)\]", " ".join(map(str, [error, *error.args])))
    return int(found[1]) if found else None


class _Network(KafkaNetClient):
    def await_ready(self, node_id: object, timeout_ms: float = 30_000) -> bool:
        """Answer False for a broker that is down, as the producer expects.

        On an exception it drops the transaction's request, and its caller waits for ever.
        """
        try:
            return super().await_ready(node_id, timeout_ms)
        except (errors.KafkaConnectionError, errors.UnknownBrokerIdError):
            return False


def construct(kind: Any, config: dict[str, Any]) -> Any:
    """Return `kind(**config)`. A constructor that fails would leave its network thread running."""
    with ExitStack() as on_failure:

        def network(**settings: Any) -> KafkaNetClient:
            return on_failure.enter_context(closing(_Network(**settings)))

        built = kind(**config, kafka_client=network)
        on_failure.pop_all()
    return built


class LoginWatch(logging.Handler):
    """Reads the library's log, which is the only place where it reports a refused login.

    A broker hangs up as it refuses. When the library reads both at once it loses the refusal,
    and all that shows is a broker that greets it and hangs up, again and again.
    """

    refused = False
    hang_ups = 0

    def emit(self, record: logging.LogRecord) -> None:
        reasons = record.args or ()
        self.refused |= any(isinstance(x, errors.SaslAuthenticationFailedError) for x in reasons)
        greeted = any(isinstance(x, KafkaConnection) and x.broker_version for x in reasons)
        self.hang_ups += greeted and HANG_UP in record.getMessage()
