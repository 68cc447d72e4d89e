"""The records of the order topic, in which sharded learners say how they interleaved a task's
partitions.

Each is a list of runs, and is written in the transaction that commits them. Commits that read only
the first topic write none: the next record begins with where that topic then stood.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from streamxml.events.record import Record
from streamxml.state.order import Run
from streamxml.transport.kafka.client import Message


def message_of(runs: list[Run]) -> Message:
    return None, msgspec.json.encode(runs), None


def runs_in(records: Iterable[Record]) -> Iterator[Run]:
    for record in records:
        with suppress(ValueError):  # Another program wrote it, and it says nothing of the order.
            yield from msgspec.json.decode(record.value or b"", type=list[Run])
