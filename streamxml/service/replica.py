"""The predict-only loop, on the learner's newest snapshot."""

import logging
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from streamxml.codecs.decoder import Decoder
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import StateError
from streamxml.service import intake
from streamxml.service.learner import IDLE_SECONDS
from streamxml.service.reconnect import keep_connecting
from streamxml.service.status import Status
from streamxml.state.format import DamagedSnapshot
from streamxml.state.remote import Remote
from streamxml.state.store import load_file
from streamxml.transport.base import RecordBatch
from streamxml.transport.kafka.group import GroupTransport

log = logging.getLogger(__name__)


class Follower:
    """Keeps `status.engine` on the newest whole snapshot. Loading happens beside serving."""

    def __init__(
        self, remote: Remote, cache: Path, mapping: FieldMapping | None, status: Status
    ) -> None:
        self._remote = remote
        self._cache = cache
        self._mapping = mapping
        self._status = status
        self._current: tuple[str, str] | None = None
        self._damaged: set[tuple[str, str]] = set()

    def refresh(self) -> bool:
        """Swap in a newer snapshot if there is one. Return whether any is loaded."""
        versions = self._remote.versions()
        self._damaged.intersection_update(versions)
        for version in versions:
            if version == self._current:
                break
            if version not in self._damaged and self._adopt(version):
                break
        return self._current is not None

    def _adopt(self, version: tuple[str, str]) -> bool:
        path, status = self._remote.fetch(*version, self._cache), self._status
        try:
            size = path.stat().st_size
            engine, manifest = load_file(path, frozen=True)
        except (DamagedSnapshot, FileNotFoundError) as error:
            log.warning("%s", error)
            status.counters.snapshot_failures += 1
            self._damaged.add(version)
            return False
        saved = manifest.checkpoint
        decoder = Decoder(saved.mapping_for(saved.topics, self._mapping), expect_labels=False)
        decoder.restore(saved.decoder or {})
        with status.lock:
            status.engine, status.decoder = engine, decoder
        status.snapshot_time, status.snapshot_bytes = manifest.created, size
        status.counters.snapshots += 1
        self._current = version
        log.info("serving %s, of %d events learned", version[0], engine.learned)
        return True

    def await_first(self, interval: float, stop: threading.Event) -> None:
        if not self.refresh():
            self._status.waiting = f"waiting for the first snapshot in {self._remote.name}"
            log.warning("%s", self._status.waiting)
        while not stop.is_set() and not self.refresh():
            self._status.beat()
            time.sleep(min(interval, 1))

    def follow(self, interval: float, done: threading.Event) -> None:
        while not done.wait(interval):
            try:
                self.refresh()
            except StateError as error:
                log.warning("keeping the model in use: %s", error)
                self._status.counters.snapshot_failures += 1


class Replica:
    """Without a transport, it only keeps a model ready for HTTP requests."""

    def __init__(
        self, transport: GroupTransport | None, follower: Follower, interval: float, status: Status
    ) -> None:
        self.status = status
        self._transport = transport
        self._follower = follower
        self._interval = interval

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        self._follower.await_first(self._interval, stop)
        done = threading.Event()
        arguments = (self._interval, done)
        threading.Thread(target=self._follower.follow, args=arguments, daemon=True).start()
        try:
            keep_connecting(self._session, self.status, stop)
        finally:
            done.set()

    def _session(self) -> None:
        if self._transport is None:
            self.status.waiting = None
            while not self._stop.is_set():
                self.status.beat()
                time.sleep(IDLE_SECONDS)
            return
        with closing(self._transport) as transport:
            transport.open()
            self.status.waiting = None
            while not self._stop.is_set() and (batches := transport.poll(IDLE_SECONDS)) is not None:
                if batches:
                    self._answer(transport, batches)
                self.status.beat()
                self.status.track(transport.lag)

    def _answer(self, transport: GroupTransport, batches: list[RecordBatch]) -> None:
        """Refused records are only counted: the learner reads them too, and dead-letters them."""
        status, now = self.status, time.time()
        for batch in batches:
            with status.lock:
                assert status.engine and status.decoder
                accepted, inputs, refusals = intake.decode(batch, status.decoder)
                predictions = intake.answer(status.engine, batch.kind, inputs, now)
            transport.publish(accepted, predictions)
            status.moved(batch.partition)
            status.counters.records += len(batch.records)
            status.counters.published += len(predictions) - predictions.count(None)
            status.counters.dead_letters += len(refusals)
        transport.commit(batches)
        status.committed(np.array([r.timestamp or now for b in batches for r in b.records]))
