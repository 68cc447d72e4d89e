"""What `undo` and `forget` took out of the input, which stays out whenever it is read again."""

import hashlib
from collections.abc import Sequence

import msgspec

from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Served
from streamxml.events.record import Record
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.label_times import times_of_labels

FORGOTTEN = LabelCommand("restore", "forgotten")
"""Stands for a forgotten tenant's command, so that the others keep their places. Having no tenant,
it does nothing."""


def digest(item_id: str | int) -> str:
    """An id or a tenant may itself say who someone is, so the state keeps only its digest."""
    return hashlib.sha256(str(item_id).encode(errors="surrogateescape")).hexdigest()


class Exclusion(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either the labels of a stretch of event time, or every event of some ids or a tenant."""

    times: tuple[float, float] | None = None
    """From the first, and until just before the second."""
    ids: frozenset[str] = frozenset()
    """Their digests."""
    tenant: str | None = None
    """The digest of whose ids they are. Without ids, it takes out all that is this tenant's."""
    ends: dict[str, int] = {}
    """Where each partition or file ended then. Records that came later are read as usual."""

    def matches(self, events: EventBatch) -> list[int]:
        """Return the rows that it describes, wherever they were read."""
        if self.times is None:
            pairs = enumerate(zip(events.id, events.tenant, strict=True))
            return [row for row, (id, tenant) in pairs if self._describes(id, tenant)]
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
        if offset < self.ends.get(partition, 0) and self._describes(served.id, served.tenant):
            return Served(digest(served.id), [])
        return served

    def apply_to_command(self, command: LabelCommand, offset: int, partition: str) -> LabelCommand:
        is_forgotten = offset < self.ends.get(partition, 0) and self._describes(
            None, command.tenant
        )
        return FORGOTTEN if is_forgotten else command

    def apply_to_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return a checkpoint without a forgotten tenant's label commands."""
        commands = msgspec.convert(checkpoint.commands, list[LabelCommand])
        kept = [FORGOTTEN if self._describes(None, x.tenant) else x for x in commands]
        return msgspec.structs.replace(checkpoint, commands=msgspec.to_builtins(kept))

    def _describes(self, id: str | int | None, tenant: str | int | None) -> bool:
        if self.tenant and (tenant is None or digest(tenant) != self.tenant):
            return False
        return id is not None and digest(id) in self.ids if self.ids else bool(self.tenant)
