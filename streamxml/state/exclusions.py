"""What `undo` and `forget` took out of the input, which stays out whenever it is read again."""

import hashlib
from collections.abc import Sequence

import msgspec

from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Served
from streamxml.events.record import Record
from streamxml.state.label_times import times_of_labels


def digest(item_id: str | int) -> str:
    """An id may itself say who someone is, so the state keeps only its digest."""
    return hashlib.sha256(str(item_id).encode(errors="surrogateescape")).hexdigest()


class Exclusion(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either the labels of a stretch of event time, or every event of some ids."""

    times: tuple[float, float] | None = None
    """From the first, and until just before the second."""
    ids: frozenset[str] = frozenset()
    """Their digests."""
    ends: dict[str, int] = {}
    """Where each partition or file ended then. Records that came later are read as usual."""

    def matches(self, events: EventBatch) -> list[int]:
        """Return the rows that it describes, wherever they were read."""
        if self.times is None:
            ids = enumerate(events.id)
            return [row for row, x in ids if x is not None and digest(x) in self.ids]
        since, until = self.times
        times = enumerate(times_of_labels(events))
        return [row for row, time in times if time is not None and since <= time < until]

    def apply(self, events: EventBatch, records: Sequence[Record], source: str) -> EventBatch:
        """Return the events of one partition or file, with empty ones in place of those taken out.

        An item whose labels are undone stays an item, so that later feedback still finds it.
        """
        end = self.ends.get(source, 0)
        if records[0].offset >= end or not (rows := self.matches(events)):
            return events
        kept = list(events)
        for row in rows:
            if records[row].offset >= end:
                break
            if self.times and kept[row].has_content:
                kept[row] = msgspec.structs.replace(kept[row], labels=None, rejected=None)
            else:
                kept[row] = Event()
        return EventBatch.of(kept)

    def apply_to_served(self, served: Served, offset: int, partition: str) -> Served:
        """Return a replica's prediction, without its id and labels if the id is forgotten."""
        if offset < self.ends.get(partition, 0) and digest(served.id) in self.ids:
            return Served(digest(served.id), [])
        return served
