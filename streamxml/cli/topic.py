"""Read the start of a topic, to look at it. Nothing is committed."""

import time
from collections.abc import Generator
from contextlib import closing

from streamxml.events.record import Record
from streamxml.transport.base import BrokerError
from streamxml.transport.kafka.client import Mark, partitions_of
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.settings import KafkaSettings

GROUP = "streamxml-preview"
POLL_SECONDS = 0.2
PATIENCE_SECONDS = 30


def read_start(
    settings: KafkaSettings, topic: str, count: int
) -> Generator[list[Record], None, None]:
    """Yield the oldest records, until there are `count` or the topic has no more."""
    with closing(connect(settings)) as client:
        if not (partitions := partitions_of(client.describe([topic]))):
            raise BrokerError(f"the topic {topic} does not exist")
        starts = client.offsets(partitions, Mark.FIRST)
        ends = client.offsets(partitions, Mark.STABLE)
        client.assign(GROUP, starts)
        heard = time.monotonic()
        while count > 0 and any(at < ends[x] for x, at in (starts | client.positions()).items()):
            for batch in client.poll(POLL_SECONDS):
                count, heard = count - len(batch.records), time.monotonic()
                if batch.records:
                    yield batch.records[: count if count < 0 else None]
                if count <= 0:
                    return
            if time.monotonic() - heard > PATIENCE_SECONDS:
                raise BrokerError(f"{topic} has records, but none came in {PATIENCE_SECONDS} s")
