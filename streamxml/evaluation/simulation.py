"""Turn a file's labelled rows into the stream that production would give."""

import heapq
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

from msgspec.structs import replace

from streamxml.engine.settings import EngineSettings
from streamxml.errors import InputError
from streamxml.evaluation.settings import Arrival
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import PredictionBatch

BATCH = 1024
RECENT_LABELS = 1000
"""A wrong label is that of one of this many latest rows."""

_NO_ROW = Event()

Process = Callable[[EventBatch, EventBatch], list[tuple[int, PredictionBatch]]]
"""Takes some of the stream, and beside each event the file's row that it first shows, if any.
Returns the predictions in parts, each with the place where it starts."""


class _Due(NamedTuple):
    time: float
    order: int
    event: Event


class Simulation:
    """Sends each row's item at once, and whatever follows it when that is due."""

    def __init__(self, arrival: Arrival, settings: EngineSettings, process: Process) -> None:
        self._arrival, self._settings, self._process = arrival, settings, process
        self._random = random.Random(settings.model.seed)
        self._recent_labels: deque[list[str]] = deque(maxlen=RECENT_LABELS)
        self._items = 0
        self._latest_time = -math.inf
        self._order = count()
        self._due: list[_Due] = []
        self._stream: list[Event] = []
        self._rows: list[Event] = []
        self._unanswered: dict[int, tuple[float, Event]] = {}
        """By place in `_stream`: when an item was sent, and its row, if its prediction matters."""

    def run(self, batches: Iterable[EventBatch]) -> None:
        for batch in batches:
            for row in batch:
                if row.has_content:
                    self._send_item(self._timed(row))
                else:
                    self._send(row, row)
            self._flush()
        self._send_due(math.inf)
        self._flush()

    @property
    def _now(self) -> float:
        return self._latest_time if self._arrival.gap.in_seconds else self._items

    @property
    def _delay(self) -> float:
        return self._arrival.delay.amount if self._arrival.delay else 0

    def _timed(self, row: Event) -> Event:
        """Move the clock to a row. Confirmations need a time, so one without it takes a second."""
        if row.ts is None and self._arrival.gap.in_seconds:
            raise InputError(
                f"{row.source}: a delay in time needs each event's time. Set --time-field, "
                "or give --delay a number of events"
            )
        if row.ts is None and self._settings.confirm_after:
            row = replace(row, ts=max(self._latest_time, 0) + 1)
        if row.ts is not None:
            self._latest_time = max(self._latest_time, row.ts)
        self._items += 1
        return row

    def _send_item(self, row: Event) -> None:
        arrival = self._arrival
        self._send_due(self._now)
        item = row
        if row.labels is not None:
            if not self._settings.upsert:  # A file may repeat an id, and each row still counts.
                item = row = replace(row, id=f"simulated/{self._items}")
            if self._labels_follow(row):
                item = replace(row, labels=None, rejected=None, partial=False)
        self._send(item, row)
        for times in range(1, arrival.resend + 1):
            self._schedule(self._now + times * arrival.gap.amount, item)

    def _labels_follow(self, row: Event) -> bool:
        """Arrange for the row's labels to come later or never, unless they come with its item."""
        arrival = self._arrival
        if self._random.random() < arrival.never_labelled:
            return True
        if arrival.mistakes_only:
            self._unanswered[len(self._stream)] = self._now, row
            return True
        wrong = self._wrong_labels(row)
        if wrong or arrival.delay:
            self._schedule_feedback(self._now, row, wrong)
        return bool(wrong or arrival.delay)

    def _wrong_labels(self, row: Event) -> list[str] | None:
        """For a share of the rows, return a label that some recent row had and this one has not."""
        true = row.labels or []
        self._recent_labels.append(true)
        if self._random.random() >= self._arrival.wrong_first:
            return None
        others = sorted({*chain.from_iterable(self._recent_labels)} - {*true})
        return [self._random.choice(others)] if others else None

    def _schedule_feedback(self, sent: float, row: Event, wrong: list[str] | None) -> None:
        due = sent + self._delay
        if wrong:
            self._schedule(due, Event(id=row.id, labels=wrong, ts=row.ts, tenant=row.tenant))
            due += self._arrival.gap.amount
        feedback = Event(
            tenant=row.tenant,
            id=row.id,
            labels=row.labels,
            rejected=row.rejected,
            partial=row.partial,
            ts=row.ts,
        )
        self._schedule(due, feedback)

    def _schedule(self, time: float, event: Event) -> None:
        if self._arrival.gap.in_seconds:
            event = replace(event, ts=time)
        heapq.heappush(self._due, _Due(time, next(self._order), event))

    def _send_due(self, now: float) -> None:
        if self._unanswered:
            sent, _ = next(iter(self._unanswered.values()))
            if sent + self._delay < now:
                self._flush()
        while self._due and self._due[0].time < now:
            self._send(heapq.heappop(self._due).event, _NO_ROW)

    def _send(self, event: Event, row: Event) -> None:
        self._stream.append(event)
        self._rows.append(row)
        if len(self._stream) == BATCH:
            self._flush()

    def _flush(self) -> None:
        """Process the stream so far, and have its mistakes answered."""
        if not self._stream:
            return
        parts = self._process(EventBatch.of(self._stream), EventBatch.of(self._rows))
        if self._unanswered:
            published = {
                start + row: labels
                for start, part in parts
                for row, labels in zip(part.rows, part.labels(), strict=True)
            }
            for place, (sent, row) in self._unanswered.items():
                labels = {scored.label for scored in published.get(place, ())}
                if not labels or not labels.issubset(row.labels or ()):
                    self._schedule_feedback(sent, row, self._wrong_labels(row))
        self._stream, self._rows, self._unanswered = [], [], {}


def shuffled(batches: Iterable[EventBatch], seed: int) -> Iterator[EventBatch]:
    """Yield the events in a random order. The times stay in theirs, so that the clock runs on."""
    events = list(chain.from_iterable(batches))
    times = [event.ts for event in events]
    random.Random(seed).shuffle(events)
    for start in range(0, len(events), BATCH):
        batch = EventBatch.of(events[start : start + BATCH])
        yield replace(batch, ts=times[start : start + BATCH])
