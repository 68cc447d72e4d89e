"""Decide in which order the partitions' records reach the model."""

import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping
from operator import attrgetter

import msgspec

from streamxml.events.record import Record
from streamxml.transport.base import Kind, RecordBatch
from streamxml.transport.kafka.client import POLL_RECORDS, Client, split

BUFFER_BYTES = 1 << 25
SKEW_SECONDS = 60.0
"""How far in record time a partition may run ahead of one that has a backlog."""
PATIENCE_SECONDS = 5.0
"""How long the others wait for a partition that has a backlog and delivers nothing."""
SPAN_SECONDS = 3600.0
"""The most record time in one batch, so that items do not expire while their feedback waits."""
FETCH_SECONDS = 0.1


class _Prediction(msgspec.Struct):
    source: str


class _Lane:
    """One partition's fetched records, waiting their turn."""

    def __init__(self, kind: Kind, start: int) -> None:
        self.kind = kind
        self.queue: deque[RecordBatch] = deque()
        self.position = start  # after what was handed out
        self.fetched = start
        self.end = start
        self.clock = 0.0  # the timestamp of the last record fetched
        self.awaited_since: float | None = None

    def take(self, count: int) -> RecordBatch:
        """Hand out the next batch, or its first `count` records."""
        batch = self.queue[0]
        return self.take_before(
            batch.records[count].offset if count < len(batch.records) else batch.end
        )

    def take_before(self, end: int) -> RecordBatch:
        """Hand out the next batch, or what it has before an offset."""
        batch = self.queue.popleft()
        if batch.end > end:
            cut = bisect_left(batch.records, end, key=attrgetter("offset"))
            self.queue.appendleft(
                RecordBatch(batch.partition, batch.records[cut:], batch.end, self.kind)
            )
            batch = RecordBatch(batch.partition, batch.records[:cut], end, self.kind)
        self.position = batch.end
        return batch

    def is_awaited(self) -> bool:
        return self.fetched < self.end and not self.queue

    def horizon(self) -> float:
        """Return the record time up to which other partitions may go without this awaited one."""
        if self.kind is Kind.CONTROL:
            return -math.inf
        self.awaited_since = self.awaited_since or time.monotonic()
        waited = time.monotonic() - self.awaited_since
        if waited > PATIENCE_SECONDS:
            return math.inf
        return -math.inf if self.kind is Kind.SERVED else self.clock + SKEW_SECONDS


class Reader:
    """Merges partitions by record time, so that feedback stays near its items in a backlog.

    It can also repeat a recorded order. Its buffer is bounded by pausing partitions.
    """

    def __init__(self, client: Client, group: str, kinds: Mapping[str, Kind]) -> None:
        """`kinds` says what each topic holds."""
        self._client = client
        self._group = group
        self._kinds = kinds
        self._lanes: dict[str, _Lane] = {}
        self._paused: set[str] = set()
        self._merges = False

    def add(self, starts: Mapping[str, int]) -> None:
        self._client.assign(self._group, starts)
        for name, start in starts.items():
            self._lanes[name] = _Lane(self._kinds[split(name)[0]], start)
        self._merges = sum(lane.kind is not Kind.CONTROL for lane in self._lanes.values()) > 1

    def position(self, partition: str) -> int:
        return self._lanes[partition].position

    def positions(self) -> dict[str, int]:
        return {name: lane.position for name, lane in self._lanes.items()}

    def lag(self) -> dict[str, int]:
        return {name: max(lane.end - lane.position, 0) for name, lane in self._lanes.items()}

    def awaited(self) -> list[str]:
        """Return the partitions whose backlog has yet to be fetched. Others only wait in line."""
        return [name for name, lane in self._lanes.items() if lane.is_awaited()]

    def note_ends(self, ends: Mapping[str, int]) -> None:
        for name, end in ends.items():
            self._lanes[name].end = end
        self._pass_markers()

    def poll(self, timeout: float, most: int = POLL_RECORDS) -> list[RecordBatch]:
        if batches := self._release(most):
            return batches
        self._fetch(timeout)
        return self._release(most)

    def read_to(self, partition: str, end: int) -> Iterator[RecordBatch]:
        """Yield one partition's records up to `end`. While waiting, yield empty batches."""
        lane = self._lanes[partition]
        while lane.position < end:
            if not lane.queue:
                self._fetch(FETCH_SECONDS)
            if not lane.queue:
                yield RecordBatch(partition, [], lane.position, lane.kind)
                continue
            yield lane.take_before(end)

    def _release(self, most: int) -> list[RecordBatch]:
        """Hand out batches, earliest first, while no awaited partition may have earlier ones."""
        ready = [lane for lane in self._lanes.values() if lane.queue]
        awaited = [lane for lane in self._lanes.values() if lane.is_awaited()]
        horizon = min((lane.horizon() for lane in awaited), default=math.inf)
        batches: list[RecordBatch] = []
        count = 0
        while ready and count < most:
            lane = min(ready, key=self._due)
            if self._due(lane) > horizon:
                break
            batches.append(lane.take(min(self._due_together(lane), most - count)))
            count += len(batches[-1].records)
            if not lane.queue:
                ready.remove(lane)
            if lane.is_awaited():
                horizon = min(horizon, lane.horizon())
        return batches

    def _due(self, lane: _Lane) -> float:
        """Return the record time of a lane's next batch. Label commands are due before all else.

        A replica's predictions bear the time at which they were made, which in a backlog is after
        every item's. They are due as soon as the item that the first of them answers was read.
        """
        records = lane.queue[0].records
        if lane.kind is Kind.CONTROL or not records:
            return -math.inf
        if lane.kind is Kind.SERVED and self._item_was_read(records[0]):
            return -math.inf
        return records[0].timestamp or 0.0

    def _due_together(self, lane: _Lane) -> int:
        """Return how many records of a lane's next batch may go before other lanes get a turn."""
        records = lane.queue[0].records
        if not records or lane.kind is Kind.CONTROL or not self._merges:
            return len(records)
        if lane.kind is Kind.SERVED and self._item_was_read(records[0]):
            return bisect_left(records, True, 1, key=lambda x: not self._item_was_read(x))
        limit = (records[0].timestamp or 0.0) + SPAN_SECONDS
        return bisect_left(records, True, 1, key=lambda x: (x.timestamp or 0.0) > limit)

    def _item_was_read(self, prediction: Record) -> bool:
        """One that answers no item of these partitions has nothing to wait for."""
        try:
            source = msgspec.json.decode(prediction.value or b"", type=_Prediction).source
            partition, offset = split(source)
        except (ValueError, RecursionError):
            return True
        return partition not in self._lanes or offset < self._lanes[partition].position

    def _fetch(self, timeout: float) -> None:
        self._regulate()
        batches = self._client.poll(timeout)
        for batch in batches:
            self._enqueue(batch)
        if not batches:
            self._pass_markers()

    def _pass_markers(self) -> None:
        for name, position in self._client.positions().items():
            if position > self._lanes[name].fetched:
                self._enqueue(RecordBatch(name, [], position))

    def _enqueue(self, batch: RecordBatch) -> None:
        lane = self._lanes[batch.partition]
        if batch.records and batch.records[0].offset < lane.fetched:
            # A client may fetch again what it delivered just before a pause.
            batch.records = [record for record in batch.records if record.offset >= lane.fetched]
        if batch.records:
            lane.clock = batch.records[-1].timestamp or lane.clock
        batch.kind = lane.kind
        batch.end = lane.fetched = max(batch.end, lane.fetched)
        lane.queue.append(batch)
        lane.awaited_since = None

    def _regulate(self) -> None:
        """Once the buffer is full, fetch a partition again only when its queue has drained."""
        holding = {name for name, lane in self._lanes.items() if lane.queue}
        if drained := self._paused - holding:
            self._client.resume(drained)
            self._paused -= drained
        if (full := holding - self._paused) and self._buffered_bytes() > BUFFER_BYTES:
            self._client.pause(full)
            self._paused |= full

    def _buffered_bytes(self) -> int:
        return sum(batch.size() for lane in self._lanes.values() for batch in lane.queue)
