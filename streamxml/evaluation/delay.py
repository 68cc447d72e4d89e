"""Make labels arrive late, as they do in production."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from streamxml.errors import InputError
from streamxml.events.event import Event, EventBatch


class Delay(NamedTuple):
    amount: float
    in_seconds: bool
    """Whether `amount` is event time, as opposed to a number of items."""


def delay_labels(batches: Iterable[EventBatch], delay: Delay) -> Iterator[EventBatch]:
    """Split each labelled item into the item and its later feedback."""
    waiting: deque[tuple[float, Event]] = deque()
    items, clock = 0, float("-inf")
    for batch in batches:
        stream = []
        for event in batch:
            if not event.has_content:
                stream.append(event)
                continue
            items += 1
            if delay.in_seconds and event.ts is None:
                raise InputError(
                    f"{event.source}: a delay in time needs each event's time. Set --time-field, "
                    "or give --delay a number of events"
                )
            clock = max(clock, event.ts or 0) if delay.in_seconds else items
            while waiting and waiting[0][0] < clock:
                stream.append(waiting.popleft()[1])
            if event.labels is not None:
                due = clock + delay.amount
                # A file may repeat an id, and each of its rows still counts.
                own_id = f"delayed/{items}"
                feedback = Event(
                    id=own_id,
                    labels=event.labels,
                    rejected=event.rejected,
                    partial=event.partial,
                    ts=due if delay.in_seconds else event.ts,
                )
                waiting.append((due, feedback))
                event = replace(event, id=own_id, labels=None, rejected=None, partial=False)
            stream.append(event)
        yield EventBatch.of(stream)
    yield EventBatch.of(feedback for _, feedback in waiting)
