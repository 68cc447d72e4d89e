"""Give each of a learner's tasks the label commands, which it fetches once for them all."""

import math
from collections.abc import Iterator, Mapping

from streamxml.events.record import Record
from streamxml.state.checkpoint import TaskId
from streamxml.transport.base import Kind, RecordBatch


class Commands:
    """The control partition's records, kept until every task has had them."""

    def __init__(self, partition: str, starts: Mapping[TaskId, int]) -> None:
        self.positions = dict(starts)
        self._partition = partition
        self._records: list[Record] = []
        self._end = 0

    def add(self, batch: RecordBatch) -> None:
        least = min(self.positions.values())
        self._records = [x for x in self._records if x.offset >= least] + batch.records
        self._end = batch.end

    def take(self, task: TaskId, end: float = math.inf) -> Iterator[RecordBatch]:
        """Yield those before `end` that a task has not had, if that moves its position."""
        start, end = self.positions[task], int(min(end, self._end))
        if start < end:
            self.positions[task] = end
            records = [record for record in self._records if start <= record.offset < end]
            yield RecordBatch(self._partition, records, end, Kind.CONTROL, task)

    def take_all(self) -> list[RecordBatch]:
        return [batch for task in self.positions for batch in self.take(task)]
