"""A task: one engine, the reader of its records, and its positions in the input."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from streamxml.codecs.predictions import to_json
from streamxml.codecs.reader import Reader, Reading, Refusal
from streamxml.engine.engine import Engine
from streamxml.engine.merged import MergedEngine
from streamxml.engine.report import Report
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch, Review, Served
from streamxml.events.record import Record
from streamxml.state.checkpoint import WHOLE, Checkpoint, Position, TaskId
from streamxml.state.exclusions import FORGOTTEN, Exclusion
from streamxml.state.label_times import LabelTimes
from streamxml.transport.base import MAX_KEY_BYTES, Kind, RecordBatch

SHARED_EVENTS, SHARED_SECONDS = 100, 60.0
"""For this long after a question, the engine takes so few events at a time that none waits long."""

Message = TypeVar("Message")


class Outcome(NamedTuple):
    """What a batch of records led to. Rows count from the start of the batch."""

    refusals: dict[int, str]
    """The reason for each row that could not be read."""
    rows: Sequence[int] = ()
    predictions: Sequence[bytes] = ()
    """The JSON that answers each of `rows`."""
    reviews: Mapping[int, Review] = {}


class Task:
    """The loop feeds it. Other threads may ask it for predictions and reports."""

    def __init__(
        self,
        engine: Engine | MergedEngine,
        reader: Reader,
        start: Checkpoint | None = None,
        exclusions: Sequence[Exclusion] = (),
        id: TaskId = WHOLE,
    ) -> None:
        self.id = id
        self._answering = engine
        self.reader = reader
        self.first_report = engine.first_report
        """The figures from which this process's counters count."""
        self.lock = threading.Lock()
        """Held by whoever uses the engine."""
        self._shared_until = -math.inf
        self.is_ahead = False
        """Whether the engine has seen records that are not known to be committed."""
        self._settled = start or Checkpoint()
        self.commands: list[dict[str, Any]] = list(self._settled.commands)
        self._label_times = LabelTimes(self._settled.label_times or [])
        self._exclusions = exclusions
        self._last_report = self.first_report
        self._replaced_engines: Report | None = None

    @property
    def engine(self) -> Engine:
        """The one that learns and is saved. On a replica of label shards, the first of them."""
        engine = self._answering
        return engine.shards[0] if isinstance(engine, MergedEngine) else engine

    def process(self, batch: RecordBatch) -> Outcome:
        """Read the records, and give them to the engine."""
        self.is_ahead = True
        records, refusals = _without_long_keys(batch.records)
        if batch.kind is Kind.CONTROL:
            commands = _read_messages(records, LabelCommand, "a label command", refusals)
            refusals += self._take_commands(commands, records, batch.partition)
            if self.id not in (WHOLE, 0):  # Every task reads them, and one dead letter is enough.
                refusals.clear()
        elif batch.kind is Kind.SERVED:
            served = _read_messages(records, Served, "a prediction", refusals)
            self._score_served(served, batch.partition)
        elif records:
            reading = self.reader.read(records, feedback=batch.kind is Kind.FEEDBACK)
            refusals += reading.refusals
            return self._answer(batch, reading, refusals)
        return Outcome(_by_row(batch, refusals))

    def _answer(self, batch: RecordBatch, reading: Reading, refusals: list[Refusal]) -> Outcome:
        """Give the engine a batch's events: at once, or in slices while others are asking it."""
        polled, start = _rows_of(batch, reading.accepted), 0
        rows: list[int] = []
        answers: list[bytes] = []
        reviews: dict[int, Review] = {}
        while start < len(polled):
            is_shared = time.monotonic() < self._shared_until
            stop = start + SHARED_EVENTS if is_shared else len(polled)
            records, places = reading.accepted[start:stop], polled[start:stop]
            events = reading.events.slice(start, stop)
            predictions = self._process_events(events, records, batch.partition)
            refusals += [(records[row], why) for row, why in predictions.refusals.items()]
            is_whole = len(predictions) == len(places)
            rows += places if is_whole else [places[row] for row in predictions.rows]
            answers += to_json(predictions)
            reviews |= {places[row]: review for row, review in predictions.reviews}
            start = stop
        return Outcome(_by_row(batch, refusals), rows, answers, reviews)

    def _process_events(
        self, events: EventBatch, records: Sequence[Record], partition: str
    ) -> PredictionBatch:
        source = records[0].file.name if records[0].file else partition
        for exclusion in self._exclusions:
            events = exclusion.apply(events, records, source)
        self._label_times.add(events)
        with self.lock:
            return self._answering.process(events, time.time())

    def _score_served(self, served: dict[int, Served], partition: str) -> None:
        for exclusion in self._exclusions:
            served = {at: exclusion.apply_to_served(x, at, partition) for at, x in served.items()}
        with self.lock:
            self.engine.score_served(list(served.values()), time.time())

    def _take_commands(
        self, by_offset: dict[int, LabelCommand], records: list[Record], partition: str
    ) -> list[Refusal]:
        for exclusion in self._exclusions:
            pairs = by_offset.items()
            by_offset = {at: exclusion.apply_to_command(x, at, partition) for at, x in pairs}
        read = [record for record in records if record.offset in by_offset]
        commands = list(by_offset.values())
        reasons = self.apply(commands).items()
        return [(read[place], why) for place, why in reasons if commands[place] != FORGOTTEN]

    def apply(self, commands: list[LabelCommand]) -> dict[int, str]:
        with self.lock:
            refusals = self.engine.apply(commands)
        self.commands += msgspec.to_builtins(commands)
        return refusals

    def settle(self, positions: dict[str, Position]) -> None:
        """Note that all that the engine has seen is committed, and ends at these positions."""
        self._settled = replace(self._settled, positions=positions, rolled_back=False)
        self.is_ahead = False

    def checkpoint(self) -> Checkpoint:
        """Return what a snapshot needs beside the engine."""
        return replace(
            self._settled,
            decoder=self.reader.state(),
            commands=list(self.commands),
            label_times=self._label_times.spans(),
        )

    def swap(self, engine: Engine | MergedEngine, reader: Reader) -> None:
        """Go on with a newer frozen engine, and carry over what the others have counted."""
        with self.lock:
            self._replaced_engines = self._report()
            self._answering, self.reader = engine, reader

    def predict(
        self,
        events: EventBatch,
        *,
        k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> PredictionBatch:
        """Return predictions without changing the model."""
        self._shared_until = time.monotonic() + SHARED_SECONDS
        with self.lock:
            return self._answering.predict(events, k=k, threshold=threshold, explain=explain)

    def report(self, patience: float | None = None) -> Report:
        """Return the engine's figures, or the last ones if it is busy for `patience` seconds."""
        if self.lock.acquire(timeout=-1 if patience is None else patience):
            try:
                self._last_report = self._report()
            finally:
                self.lock.release()
        return self._last_report

    def _report(self) -> Report:
        report = self._answering.report(time.time())
        if earlier := self._replaced_engines:
            events = {name: count + earlier.events[name] for name, count in report.events.items()}
            return replace(report, events=events, abstained=report.abstained + earlier.abstained)
        return report


def _without_long_keys(records: list[Record]) -> tuple[list[Record], list[Refusal]]:
    reason = f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes"
    refusals = [(x, reason) for x in records if x.key and len(x.key) > MAX_KEY_BYTES]
    if not refusals:
        return records, refusals
    return [x for x in records if not x.key or len(x.key) <= MAX_KEY_BYTES], refusals


def _read_messages(
    records: list[Record], kind: type[Message], name: str, refusals: list[Refusal]
) -> dict[int, Message]:
    """Return streamxml's own messages by offset, and add the other records to `refusals`."""
    messages = {}
    for record in records:
        try:
            messages[record.offset] = msgspec.json.decode(record.value or b"", type=kind)
        except (ValueError, RecursionError) as error:
            refusals.append((record, f"the record is not {name}: {error}"))
    return messages


def _rows_of(batch: RecordBatch, records: Sequence[Record]) -> Sequence[int]:
    """Return where in a batch some of its records are, given in its order."""
    if len(records) == len(batch.records):
        return range(len(records))
    wanted = set(map(id, records))
    return [row for row, record in enumerate(batch.records) if id(record) in wanted]


def _by_row(batch: RecordBatch, refusals: list[Refusal]) -> dict[int, str]:
    if not refusals:
        return {}
    reasons = {id(record): reason for record, reason in refusals}
    return {row: reasons[id(x)] for row, x in enumerate(batch.records) if id(x) in reasons}
