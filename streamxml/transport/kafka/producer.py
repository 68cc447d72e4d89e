"""A plain producer, for sending events and label commands."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from typing import Self

from streamxml.events.record import Headers
from streamxml.transport.kafka.client import message_limit
from streamxml.transport.kafka.connection import KEEP_FOR_EVER, connect, ensure_topic
from streamxml.transport.kafka.failures import Denied
from streamxml.transport.kafka.settings import CONTROL_SUFFIX, KafkaSettings

LINGER_MS = 5
FLUSH_BYTES = 1 << 22


class Sender:
    """Sends to one topic, which it creates if need be. Leaving the `with` block flushes."""

    def __init__(self, settings: KafkaSettings, topic: str, partitions: int = 1) -> None:
        self._topic = topic
        self._unflushed = 0
        self._client = connect(settings)
        with ExitStack() as on_failure:
            on_failure.callback(self._client.close)
            self._partitions = ensure_topic(self._client, topic, partitions).partitions
            self._client.start_producer(None, LINGER_MS, message_limit(self._client.config(topic)))
            on_failure.pop_all()

    def send(
        self,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers = (),
        partition: int | None = None,
    ) -> None:
        self._client.send(self._topic, partition, [(key, value, headers)])
        self._unflushed += len(value or b"")
        if self._unflushed > FLUSH_BYTES:
            self.flush()

    def partition_of(self, key: bytes) -> int:
        """Return where both clients send a key."""
        from kafka.partitioner import murmur2

        return (murmur2(key) & 0x7FFFFFFF) % self._partitions

    def flush(self) -> None:
        self._client.flush()
        self._unflushed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with closing(self._client):
            if error_type is None:
                self.flush()


def key_of(tenant: str | int | None, item_id: str | int | None) -> bytes | None:
    """Return the key that keeps a tenant's events in one partition, or else an item's."""
    name = item_id if tenant is None else tenant
    return None if name is None else str(name).encode()


def send_commands(settings: KafkaSettings, topic: str, commands: Iterable[bytes]) -> None:
    """Append to a control topic. One partition keeps the commands in order."""
    with closing(connect(settings)) as client:
        inputs = {}
        with suppress(Denied):  # Those who change labels need no right on the input.
            inputs = client.describe([topic.removesuffix(CONTROL_SUFFIX)])
        ensure_topic(client, topic, 1, KEEP_FOR_EVER, inputs.values())
        client.start_producer(None, LINGER_MS)
        client.send(topic, 0, [(None, command, None) for command in commands])
        client.flush()
