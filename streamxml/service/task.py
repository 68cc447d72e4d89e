"""A task: one engine, the reader of its records, and its positions in the input."""

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from streamxml.codecs.predictions import to_json
from streamxml.codecs.reader import Reader, Refusal
from streamxml.engine.engine import Engine
from streamxml.engine.report import Report
from streamxml.events.commands import LabelCommand
from streamxml.events.event import EventBatch
from streamxml.events.predictions import PredictionBatch, Served
from streamxml.events.record import Record
from streamxml.state.checkpoint import Checkpoint, Position
from streamxml.transport.base import MAX_KEY_BYTES, Kind, RecordBatch

Message = TypeVar("Message")


class Outcome(NamedTuple):
    """What a batch of records led to. Rows count from the start of the batch."""

    refusals: dict[int, str]
    """The reason for each row that could not be read."""
    rows: Sequence[int] = ()
    predictions: Sequence[bytes] = ()
    """The JSON that answers each of `rows`."""


class Task:
    """The loop feeds it. Other threads may ask it for predictions and reports."""

    def __init__(self, engine: Engine, reader: Reader, start: Checkpoint | None = None) -> None:
        self.engine = engine
        self.reader = reader
        self.first_report = engine.first_report
        """The figures from which this process's counters count."""
        self.lock = threading.Lock()
        """Held by whoever uses the engine."""
        self.is_ahead = False
        """Whether the engine has seen records that are not known to be committed."""
        self._start = start or Checkpoint()
        self._positions = self._start.positions
        self.commands: list[dict[str, Any]] = list(self._start.commands)

    def process(self, batch: RecordBatch) -> Outcome:
        """Read the records, and give them to the engine."""
        self.is_ahead = True
        records, refusals = _without_long_keys(batch.records)
        with self.lock:
            if batch.kind is Kind.CONTROL:
                commands = _read_messages(records, LabelCommand, "a label command", refusals)
                self.engine.apply(commands)
                self.commands += msgspec.to_builtins(commands)
            elif batch.kind is Kind.SERVED:
                served = _read_messages(records, Served, "a prediction", refusals)
                self.engine.score_served(served, time.time())
            else:
                reading = self.reader.read(records, feedback=batch.kind is Kind.FEEDBACK)
                refusals += reading.refusals
                if reading.accepted:
                    predictions = self.engine.process(reading.events, time.time())
                    return _outcome(batch, refusals, predictions)
        return _outcome(batch, refusals)

    def settle(self, positions: dict[str, Position]) -> None:
        """Note that all that the engine has seen is committed, and ends at these positions."""
        self._positions, self.is_ahead = positions, False
        if self._start.rolled_back:
            self._start = msgspec.structs.replace(self._start, rolled_back=False)

    def checkpoint(self) -> Checkpoint:
        """Return what a snapshot needs beside the engine."""
        return msgspec.structs.replace(
            self._start,
            positions=self._positions,
            decoder=self.reader.state(),
            commands=list(self.commands),
        )

    def predict(
        self,
        events: EventBatch,
        *,
        k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> PredictionBatch:
        """Return predictions without changing the model."""
        with self.lock:
            return self.engine.predict(events, k=k, threshold=threshold, explain=explain)

    def report(self) -> Report:
        with self.lock:
            return self.engine.report(time.time())


def _without_long_keys(records: list[Record]) -> tuple[list[Record], list[Refusal]]:
    reason = f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes"
    refusals = [(x, reason) for x in records if x.key and len(x.key) > MAX_KEY_BYTES]
    return [x for x in records if not x.key or len(x.key) <= MAX_KEY_BYTES], refusals


def _read_messages(
    records: list[Record], kind: type[Message], name: str, refusals: list[Refusal]
) -> list[Message]:
    """Return the records that hold streamxml's own JSON, and add the others to `refusals`."""
    messages = []
    for record in records:
        try:
            messages.append(msgspec.json.decode(record.value or b"", type=kind))
        except (ValueError, RecursionError) as error:
            refusals.append((record, f"the record is not {name}: {error}"))
    return messages


def _outcome(
    batch: RecordBatch, refusals: list[Refusal], predictions: PredictionBatch | None = None
) -> Outcome:
    """Number refusals and predictions by their rows in the batch as it was polled."""
    reasons = {id(record): reason for record, reason in refusals}
    refused = {row: reasons[id(x)] for row, x in enumerate(batch.records) if id(x) in reasons}
    if predictions is None:
        return Outcome(refused)
    accepted = [row for row in range(len(batch.records)) if row not in refused]
    return Outcome(refused, [accepted[n] for n in predictions.rows], to_json(predictions))
