"""Events to send into a stream: a file's or the generated catalogue's, at a chosen pace."""

import threading
import time
from collections.abc import Iterable, Iterator

import msgspec

from streamxml.events.event import Event
from streamxml.transport.kafka.producer import key_of

BATCH_EVENTS = 256
BATCHES_A_SECOND = 20
ENDLESS_DRIFT_AT = 40_000


def drift_point(count: int | None) -> int:
    return ENDLESS_DRIFT_AT if count is None else count // 2


def generate(count: int | None, seed: int) -> Iterator[list[Event]]:
    """Yield the catalogue without end. `count` only places its drift half-way."""
    from streamxml.events.synthetic import Catalogue

    catalogue = Catalogue(seed=seed, drift_at=drift_point(count))
    while True:
        yield catalogue.events(BATCH_EVENTS)


def pace(
    batches: Iterable[list[Event]], count: int | None, rate: float | None, stop: threading.Event
) -> Iterator[list[Event]]:
    """Yield at most `count` events, at most `rate` a second, until `stop` is set."""
    size = max(1, int(min(rate / BATCHES_A_SECOND, BATCH_EVENTS))) if rate else BATCH_EVENTS
    sent, due = 0, 0.0
    for batch in batches:
        if count is not None:
            batch = batch[: count - sent]
        for first in range(0, len(batch), size):
            if stop.wait(max(due - time.monotonic(), 0)):
                return
            part = batch[first : first + size]
            if rate:
                # After a hold-up, make good one step at most, and not all the time lost.
                due = max(due, time.monotonic() - size / rate) + len(part) / rate
            yield part
        sent += len(batch)
        if sent == count:
            return


def to_record(event: Event) -> tuple[bytes, bytes | None]:
    """Return an event's value and key. An id that is only a line number is left to the topic."""
    own_id = None if event.id == event.source else event.id
    value = msgspec.json.encode(msgspec.structs.replace(event, id=own_id, source=""))
    return value, key_of(event.tenant, own_id)
