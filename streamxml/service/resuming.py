"""A learner's keepers, without and with a state folder."""

import logging
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from streamxml.codecs.predictions import to_json
from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.events.event import Event, EventBatch
from streamxml.service.keeper import Keeper
from streamxml.service.notices import heading
from streamxml.service.service import Service
from streamxml.service.settings import LearnerSettings
from streamxml.service.snapshots import Snapshotter
from streamxml.service.task import Task
from streamxml.state import partitions
from streamxml.state.checkpoint import WHOLE, Checkpoint, TaskId
from streamxml.state.engines import warn_of_changes
from streamxml.state.exclusions import Exclusion
from streamxml.state.inspection import check_folder
from streamxml.state.order import OrderLog, Run
from streamxml.state.remote import Remote
from streamxml.state.store import Store
from streamxml.transport.base import Transport

log = logging.getLogger(__name__)


@dataclass
class BlankKeeper(Keeper):
    """Starts from a model that has learned nothing, which a replay of the topics then rebuilds."""

    _service: Service
    _transport: Transport
    _engine_settings: EngineSettings
    _mapping: FieldMapping
    _settings: LearnerSettings
    task_id: TaskId = WHOLE

    def restore(self, claimed: Collection[TaskId]) -> None:
        task = self._service.tasks.get(self.task_id)
        if task and not task.is_ahead:
            return
        self._service.health.waiting = "loading the model"
        first_report = task.first_report if task else None
        del task  # Two engines at once would double the memory.
        self._service.drop(self.task_id)
        inputs = self._transport.inputs
        mapping = self._newest_checkpoint().mapping_for(inputs, self._mapping)
        engine, checkpoint, exclusions = self._load(_implied_by(mapping, self._engine_settings))
        # This loads the kernels, so that the first answer after `ready` is prompt.
        blank = Event(text="", tenant=engine.settings.tenant_field)  # Any name will do.
        to_json(engine.predict(EventBatch.of([blank])))
        checkpoint = self._with_inputs(checkpoint, mapping)
        reader = Reader(mapping, checkpoint.decoder)
        task = Task(engine, reader, checkpoint, exclusions, self.task_id)
        task.first_report = first_report or task.first_report
        self._service.hold(task)

    def _with_inputs(self, checkpoint: Checkpoint, mapping: FieldMapping) -> Checkpoint:
        """Add to a checkpoint where this run's inputs are, and how they are read."""
        inputs, public = self._transport.inputs, mapping.without_secrets()
        if mapping != self._mapping:
            log.info("keeping the field flags that this input was last read with")
        if any(name in checkpoint.mappings for name in inputs):
            warn_of_changes(checkpoint.mapping_for(inputs, None), public)
        mappings = dict.fromkeys(inputs, public) if public != FieldMapping() else {}
        origin = checkpoint.origin | self._settings.origin
        mappings = checkpoint.mappings | mappings
        return replace(checkpoint, mappings=mappings, origin=origin, task=self.task_id)

    def _newest_checkpoint(self) -> Checkpoint:
        return Checkpoint()

    def _load(self, settings: EngineSettings) -> tuple[Engine, Checkpoint, list[Exclusion]]:
        return Engine(settings), Checkpoint(), []


@dataclass
class StateKeeper(BlankKeeper):
    """Starts from the newest whole snapshot in a folder, and adds snapshots to it."""

    def __post_init__(self) -> None:
        self._store, remote = self._storage()
        self._snapshots = Snapshotter(self._store, self._settings, self._service, remote, self)
        self._loaded_number = 0
        self._commands_seen = 0

    def _storage(self) -> tuple[Store, Remote | None]:
        """Return where snapshots are saved, and where they are published."""
        assert self._settings.state
        url = self._settings.publish_snapshots
        remote = Remote(url, self._settings.storage_options) if url else None
        return Store(self._settings.state, self._settings.retention), remote

    @contextmanager
    def holding(self, stop: threading.Event) -> Iterator[None]:
        for warning in check_folder(self._store, self._engine_settings):
            log.warning("%s", warning)
        with self._locked():
            self._order = OrderLog(self._store)
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._store.lock():
            if self._settings.restore and not self._store.numbers():
                self._snapshots.restore()
            try:
                yield
            finally:
                self._snapshots.wait()

    def _newest_checkpoint(self) -> Checkpoint:
        self._snapshots.wait()
        snapshots = self._store.snapshots()
        return snapshots[-1].checkpoint if snapshots else Checkpoint()

    def _load(self, settings: EngineSettings) -> tuple[Engine, Checkpoint, list[Exclusion]]:
        exclusions = self._store.exclusions()
        if not self._store.numbers():
            return self._store.blank(settings), Checkpoint(), exclusions
        engine, snapshot = self._store.load(settings)
        if (saved_by := snapshot.checkpoint.task) not in (WHOLE, self.task_id):
            raise StateError(
                f"{self._store.directory} is partition {saved_by} of a sharded state: learn with "
                f"--sharded, on the folder that has it as {partitions.folder_name(saved_by)}"
            )
        resuming = "%sresuming from snapshot %d, of %d events learned"
        log.info(resuming, heading(self.task_id), snapshot.number, engine.learned)
        self._snapshots.resumed(snapshot)
        retention = self._settings.retention
        saved_retention = snapshot.manifest.retention or retention
        if warn_of_changes(saved_retention, retention) or snapshot.settings_changed:
            self._snapshots.hurry()
        self._loaded_number = snapshot.number
        self._commands_seen = len(snapshot.checkpoint.commands)
        return engine, replace(snapshot.checkpoint, label_times=snapshot.label_times), exclusions

    def recorded_order(self, task: Task) -> list[Run]:
        return self._order.read(self._loaded_number)

    def record_order(self, task: Task, runs: Sequence[Run]) -> None:
        if self._transport.replays:
            self._order.append(runs)

    def next_number(self) -> int:
        return self._store.next_number()

    def confirm_ownership(self) -> None:
        """The store's lock has seen to that."""

    def before_snapshot(self, number: int, checkpoint: Checkpoint) -> None:
        """Start a snapshot's order file. Files are read in turn, so one entry each is enough."""
        if self._transport.replays:
            self._order.rotate(number)
        else:
            self._order.append([(x, checkpoint.offset(x)) for x in self._transport.inputs])

    def caught_up(self, task: Task, jumped: bool) -> None:
        self._order.trim(task.checkpoint())
        self._pin_start(task, jumped)

    def _pin_start(self, task: Task, jumped: bool) -> None:
        if jumped:
            self.save(task)
        elif self._transport.replays and not self._store.numbers():
            self._snapshots.hurry()  # The first snapshot pins where the topics began.

    def save_if_due(self, task: Task) -> None:
        if self._engine_settings.replicas and len(task.commands) > self._commands_seen:
            self._commands_seen = len(task.commands)
            self._snapshots.hurry()  # Replicas hear of label commands only through snapshots.
        if self._snapshots.is_due():
            self._snapshots.start(task)

    def save(self, task: Task) -> None:
        self._snapshots.save(task)


def _implied_by(mapping: FieldMapping, settings: EngineSettings) -> EngineSettings:
    """Return the settings with what follows from how the input is read."""
    if mapping.envelope == "debezium":
        settings = replace(settings, upsert=True)
    return settings.reading(mapping)
