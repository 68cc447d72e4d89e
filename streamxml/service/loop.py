"""The loop of learners and replicas: poll, process, publish, commit, save.

Two rules make it safe to kill. A task is saved only when all that it has seen is committed. A task
that has seen more than is known to be committed is thrown away.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from streamxml.codecs.registry import RegistryUnavailable
from streamxml.service.committer import Committer
from streamxml.service.keeper import Keeper
from streamxml.service.notices import Notices
from streamxml.service.refusals import RefusalGuard
from streamxml.service.reviews import encode_review
from streamxml.service.service import Service
from streamxml.service.task import Outcome
from streamxml.transport.base import Interrupted, RecordBatch, Transport, Unreachable

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
BACKOFF_SECONDS = 1.0
ENCODED_RECORDS = 256
"""An encoder can take 20 ms a text, and a poll's records must fit in one transaction's time."""

Observer = Callable[[RecordBatch, Sequence[int], Sequence[bytes]], None]


class _Abandoned(Exception):
    """A stop came in the middle of a batch. The next start does again what was not committed."""


class Loop:
    """`max_refused` is the share of refused records above which the stream is the wrong one."""

    def __init__(
        self, service: Service, transport: Transport, keeper: Keeper, max_refused: float = 1.0
    ) -> None:
        self.service = service
        self._transport = transport
        self._keeper = keeper
        self._guard = RefusalGuard(max_refused)
        self._notices = Notices()
        self.on_published: Observer | None = None
        """Is shown what the transport was given to publish."""

    def run(self, stop: threading.Event | None = None) -> None:
        """Go on until the input ends or `stop` is set, and then commit and save."""
        stop = stop or threading.Event()
        try:
            with self._keeper.holding(stop), suppress(_Abandoned):
                self._keep_connecting(stop)
        finally:
            self.service.health.waiting = "stopped"

    def _keep_connecting(self, stop: threading.Event) -> None:
        """Outlast a broker that comes and goes. One that was never there is not waited for."""
        health, stats = self.service.health, self.service.stats
        while not stop.is_set():
            try:
                return self._connection(stop)
            except Interrupted as error:
                if isinstance(error, Unreachable) and not stats.recoveries:
                    raise
                health.waiting = f"connecting again: {error}"
            log.warning("%s", health.waiting)
            stats.recoveries += 1
            health.beat()
            time.sleep(BACKOFF_SECONDS)

    def _connection(self, stop: threading.Event) -> None:
        service, transport = self.service, self._transport
        if service.task is None or service.task.is_ahead:
            self._keeper.restore()
        if service.loaded_task().engine.settings.encoder:
            transport.most_records = ENCODED_RECORDS
        with closing(transport):
            jumped = transport.open(service.loaded_task().checkpoint())
            service.stats.skipped = transport.skipped
            if self._replay(stop):
                self._keeper.caught_up(service.loaded_task(), jumped)
                self._stream(stop)
                self._keeper.save(service.loaded_task())

    def _replay(self, stop: threading.Event) -> bool:
        """Learn, without publishing, what was committed after the task's positions.

        Return whether that was finished.
        """
        task, health = self.service.loaded_task(), self.service.health
        health.waiting = "replaying committed events"
        for batch in self._transport.replay(self._keeper.recorded_order()):
            self._process(batch, stop)
            self.service.stats.replayed += len(batch.records)
            if batch.records:
                health.beat()
            if stop.is_set():
                return False
        task.settle(self._transport.positions())
        health.waiting = None
        return True

    def _stream(self, stop: threading.Event) -> None:
        service, transport = self.service, self._transport
        committer = Committer(transport, self._keeper, service.stats)
        while not stop.is_set():
            service.health.beat()
            batches = transport.poll(min(committer.seconds_left(), POLL_SECONDS))
            if batches is None:
                self._guard.finish()
                break
            for batch in batches:
                committer.add(batch)
                self._answer(batch, stop)
            if committer.seconds_left() == 0:
                committer.commit(service.loaded_task())
            if not service.loaded_task().is_ahead:
                self._keeper.save_if_due(service.loaded_task())
            service.stats.lag, service.stats.blocked = transport.lag(), transport.blocked()
            service.health.track(transport.awaited())
            self._notices.look(service.loaded_task())
        committer.commit(service.loaded_task())

    def _answer(self, batch: RecordBatch, stop: threading.Event) -> None:
        health, stats = self.service.health, self.service.stats
        refusals, rows, predictions, reviews = self._process(batch, stop)
        self._guard.count(batch, refusals)
        if predictions:
            self._transport.publish(batch, rows, predictions)
            if self.on_published:
                self.on_published(batch, rows, predictions)
        if reviews:
            values = [encode_review(x, self._transport.review_limit) for x in reviews.values()]
            self._transport.send_reviews(batch, list(reviews), values)
        for row, reason in refusals.items():
            self._transport.reject(batch.records[row], reason)
        stats.records += len(batch.records)
        stats.published += len(predictions)
        stats.dead_letters += len(refusals)
        health.moved(batch.partition)
        health.beat()

    def _process(self, batch: RecordBatch, stop: threading.Event) -> Outcome:
        """Give a batch to the task, waiting for as long as its schemas cannot be fetched."""
        health, waiting = self.service.health, self.service.health.waiting
        while True:
            try:
                outcome = self.service.loaded_task().process(batch)
            except RegistryUnavailable as error:
                if health.waiting == waiting:
                    log.warning("waiting: %s", error)
                health.waiting = str(error)
                health.beat()
                if stop.wait(BACKOFF_SECONDS):
                    raise _Abandoned from error
            else:
                health.waiting = waiting
                return outcome
