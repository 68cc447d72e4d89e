"""The learning loop: poll, decode, predict and learn, publish, commit, snapshot.

Two rules make it safe to kill. A snapshot is taken only when all that the engine has seen is
committed. An engine that has seen more than is known to be committed is thrown away.
"""

import logging
import threading
import time
from array import array
from contextlib import ExitStack, closing

import msgspec
import numpy as np

from streamxml.codecs.decoder import Decoder
from streamxml.codecs.predictions import to_json
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.commands import LabelCommand
from streamxml.events.event import Event, EventBatch
from streamxml.service import intake
from streamxml.service.reconnect import keep_connecting
from streamxml.service.settings import LearnerSettings
from streamxml.service.snapshots import Snapshotter
from streamxml.service.status import Status
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.order import Run
from streamxml.state.store import Store
from streamxml.transport.base import Kind, RecordBatch, Transport

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.1


class Learner:
    def __init__(
        self,
        transport: Transport,
        engine_settings: EngineSettings,
        mapping: FieldMapping | None = None,
        settings: LearnerSettings | None = None,
        status: Status | None = None,
    ) -> None:
        self.status = status or Status()
        self._transport = transport
        self._engine_settings = engine_settings
        self._mapping = mapping
        self._settings = settings or LearnerSettings()
        self._guard = intake.RefusalGuard(self._settings.max_refused)
        self._snapshots: Snapshotter | None = None
        self._committed: Checkpoint | None = None
        """Where the engine stands, or None if it has seen something uncommitted."""
        self._runs: list[Run] = []
        self._arrivals = array("d")

    def run(self, stop: threading.Event | None = None) -> None:
        """Learn until the input ends or `stop` is set, then commit and save."""
        self._stop = stop or threading.Event()
        with ExitStack() as stack:
            if self._settings.state:
                store = Store(self._settings.state, self._settings.keep_snapshots)
                stack.enter_context(store.lock())
                self._snapshots = Snapshotter(store, self._settings, self.status)
                stack.callback(self._snapshots.wait)
            keep_connecting(self._session, self.status, self._stop)

    def _session(self) -> None:
        self._committed = checkpoint = self._committed or self._load()
        with closing(self._transport):
            jumped = self._transport.open(checkpoint)
            self.status.counters.skipped = self._transport.skipped
            if not self._replay():
                return
            self._committed = checkpoint = self._checkpoint()
            if self._snapshots:
                self._snapshots.order.trim(checkpoint.positions)
                if jumped:
                    self._snapshots.save(self._engine, checkpoint)
                elif self._transport.replays and not self._snapshots.store.numbers():
                    self._snapshots.hurry()  # It pins where the topics began.
            self._stream()
            if self._snapshots:
                self._snapshots.save(self._engine, self._checkpoint())

    def _load(self) -> Checkpoint:
        """Start over from the newest whole snapshot, or from nothing if there never was one."""
        snapshots, status = self._snapshots, self.status
        with status.lock:
            status.engine, status.waiting = None, "loading the model"
            vars(self).pop("_engine", None)  # Two engines at once would double the memory.
        checkpoint, number = Checkpoint(), 0
        if snapshots:
            snapshots.wait()
        if snapshots and snapshots.store.numbers():
            self._engine, snapshot = snapshots.store.load(self._engine_settings)
            checkpoint, number = snapshot.checkpoint, snapshot.number
            snapshots.resumed(snapshot)
            log.info(
                "resuming from snapshot %d, of %d events learned", number, self._engine.learned
            )
        else:
            self._engine = Engine(self._engine_settings)
        # This loads the kernels, so that ready means prompt.
        to_json(self._engine.predict(EventBatch.of([Event(text="")])))
        self._restore_decoder(checkpoint)
        self._commands = list(checkpoint.commands)
        self._runs, self._arrivals = [], array("d")
        with status.lock:
            status.engine, status.decoder = self._engine, self._decoder
        self._loaded = number
        return checkpoint

    def _restore_decoder(self, checkpoint: Checkpoint) -> None:
        inputs = self._transport.inputs
        mapping = checkpoint.mapping_for(inputs, self._mapping)
        if mapping != (self._mapping or FieldMapping()):
            log.info("keeping the field flags that this input was last read with")
        self._mappings = dict(checkpoint.mappings)
        if mapping != FieldMapping():
            self._mappings |= dict.fromkeys(inputs, mapping)
        self._decoder = Decoder(mapping)
        self._decoder.restore(checkpoint.decoder or {})

    def _replay(self) -> bool:
        """Learn what was committed after the snapshot. Return whether that was finished."""
        self.status.waiting = "replaying committed events"
        order = self._snapshots.order.read(self._loaded) if self._snapshots else []
        for batch in self._transport.replay(order):
            self._committed = None
            self._process(batch)
            self.status.counters.replayed += len(batch.records)
            if self._stop.is_set():
                return False
        self.status.waiting = None
        return True

    def _stream(self) -> None:
        transport, deadline = self._transport, 0.0
        while not self._stop.is_set():
            self.status.beat()
            wait = IDLE_SECONDS if self._committed else max(deadline - time.monotonic(), 0)
            batches = transport.poll(min(wait, IDLE_SECONDS))
            if batches is None:
                self._guard.finish()
                break
            if batches and self._committed:
                self._committed, deadline = None, time.monotonic() + transport.commit_interval()
            for batch in batches:
                self._answer(batch)
            if not self._committed and time.monotonic() >= deadline:
                self._commit()
            if self._committed and self._snapshots and self._snapshots.is_due():
                self._snapshots.start(self._engine, self._checkpoint())
            self.status.track(transport.lag())
        if not self._committed:
            self._commit()

    def _process(
        self, batch: RecordBatch
    ) -> tuple[RecordBatch, list[bytes | None], list[intake.Refusal]]:
        with self.status.lock:
            accepted, inputs, refusals = intake.decode(batch, self._decoder)
            predictions = intake.answer(self._engine, batch.kind, inputs, time.time())
        if batch.kind is Kind.CONTROL and inputs:
            self._remember_commands(inputs)
        if batch.records:
            self.status.beat()
        return accepted, predictions, refusals

    def _remember_commands(self, commands: list[LabelCommand]) -> None:
        self._commands = self._commands + msgspec.to_builtins(commands)
        if self._snapshots and self._engine_settings.replicas:
            self._snapshots.hurry()

    def _answer(self, batch: RecordBatch) -> None:
        now = time.time()
        self._arrivals.fromlist([record.timestamp or now for record in batch.records])
        accepted, predictions, refusals = self._process(batch)
        self._guard.count(batch, refusals)
        self._transport.publish(accepted, predictions)
        for record, reason in refusals:
            self._transport.reject(record, reason)
        if self._runs and self._runs[-1][0] == batch.partition:
            self._runs.pop()
        self._runs.append((batch.partition, batch.end))
        self.status.moved(batch.partition)
        counters = self.status.counters
        counters.records += len(batch.records)
        counters.published += len(predictions) - predictions.count(None)
        counters.dead_letters += len(refusals)

    def _commit(self) -> None:
        if self._snapshots and self._transport.replays:
            self._snapshots.order.append(self._runs)
        self._transport.commit()
        self._committed = self._checkpoint()
        self.status.committed(np.array(self._arrivals))
        self._runs, self._arrivals = [], array("d")

    def _checkpoint(self) -> Checkpoint:
        positions, decoder = self._transport.positions(), self._decoder.state()
        return Checkpoint(positions, decoder, self._commands, mappings=self._mappings)
