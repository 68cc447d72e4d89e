"""The loop of learners and replicas: poll, process, publish, commit, save.

Two rules make it safe to kill. A task is saved only when all that it has seen is committed. A task
that has seen more than is known to be committed is thrown away.

A sharded learner has a task for each partition that it holds. Any other learner has one.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from streamxml.codecs.registry import RegistryUnavailable
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StateError
from streamxml.service.committer import Committer
from streamxml.service.keeper import Keeper
from streamxml.service.notices import Notices
from streamxml.service.refusals import RefusalGuard
from streamxml.service.reviews import encode_review
from streamxml.service.service import NotReady, Service
from streamxml.service.task import Outcome, Task
from streamxml.state.checkpoint import TaskId
from streamxml.transport.base import Interrupted, Reassigned, RecordBatch, Transport, Unreachable

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
CLAIM_SECONDS = 1.0
BACKOFF_SECONDS = 1.0
ENCODED_RECORDS = 256
"""An encoder can take 20 ms a text, and a poll's records must fit in one transaction's time."""
BUDGET_PER_RECORD = 1 << 16
"""A record takes about 4 kB on its way through, so a batch stays within a sixteenth of --memory."""

Result = TypeVar("Result")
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
        self._notices: dict[TaskId, Notices] = defaultdict(Notices)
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
        with closing(self._transport):
            while not stop.is_set():
                self.service.health.beat()
                if (claimed := self._transport.claim(CLAIM_SECONDS)) is None:
                    self.service.health.waiting = "waiting for the group to hand over partitions"
                    continue
                try:
                    return self._assignment(claimed, stop)
                except Reassigned:
                    self.service.stats.rebalances += 1
                except StateError:
                    self._transport.confirm_claims()  # A task's next owner deletes our files.
                    raise

    def _assignment(self, claimed: Collection[TaskId], stop: threading.Event) -> None:
        """Bring the tasks up to their commits, and run them for as long as they are ours."""
        service, transport = self.service, self._transport
        self._keeper.restore(claimed)
        sizes = (_most_records(task.engine.settings) for task in service.tasks.values())
        transport.most_records = min(sizes, default=None)
        jumped = transport.open({task.id: task.checkpoint() for task in service.tasks.values()})
        service.stats.skipped = transport.skipped
        service.health.waiting = "replaying committed events"
        for task in service.tasks.values():
            if not self._replay(task, stop):
                return
            self._keeper.caught_up(task, task.id in jumped)
        service.health.waiting = None
        self._stream(stop)
        for task in service.tasks.values():
            self._keeper.save(task)

    def _replay(self, task: Task, stop: threading.Event) -> bool:
        """Learn, without publishing, what was committed after the task's positions.

        Return whether that was finished.
        """
        for batch in self._transport.replay(task.id, self._keeper.recorded_order(task)):
            self._process(task, batch, stop)
            self.service.stats.replayed += len(batch.records)
            if batch.records:
                self.service.health.beat()
            if stop.is_set():
                return False
        task.settle(self._transport.positions(task.id))
        return True

    def _stream(self, stop: threading.Event) -> None:
        service, transport = self.service, self._transport
        committer = Committer(transport, self._keeper, service.stats)
        while not stop.is_set():
            service.health.beat()
            batches = transport.poll(min(committer.seconds_left(), POLL_SECONDS))
            if batches is None:
                for task in service.tasks.values():
                    task.reader.watch.finish()
                self._guard.finish()
                break
            for batch in batches:
                task = self._patiently(partial(service.loaded_task, batch.task), stop)
                committer.add(task, batch)
                self._answer(task, batch, stop)
            if committer.seconds_left() == 0:
                committer.commit()
            if committer.is_empty:
                for task in service.tasks.values():
                    self._keeper.save_if_due(task)
            service.stats.lag, service.stats.blocked = transport.lag(), transport.blocked()
            service.health.track(transport.awaited())
            for task in service.tasks.values():
                self._notices[task.id].look(task)
        committer.commit()

    def _answer(self, task: Task, batch: RecordBatch, stop: threading.Event) -> None:
        health, stats = self.service.health, self.service.stats
        refusals, rows, predictions, reviews = self._process(task, batch, stop)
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

    def _process(self, task: Task, batch: RecordBatch, stop: threading.Event) -> Outcome:
        return self._patiently(partial(task.process, batch), stop)

    def _patiently(self, step: Callable[[], Result], stop: threading.Event) -> Result:
        """Repeat a step until its schemas can be fetched, or a replica has its snapshot."""
        health, waiting = self.service.health, self.service.health.waiting
        while True:
            try:
                result = step()
            except (RegistryUnavailable, NotReady) as error:
                if health.waiting == waiting:
                    log.warning("waiting: %s", error)
                health.waiting = str(error)
                health.beat()
                if stop.wait(BACKOFF_SECONDS):
                    raise _Abandoned from error
            else:
                health.waiting = waiting
                return result


def _most_records(settings: EngineSettings) -> int:
    if settings.encoder:
        return ENCODED_RECORDS
    return max(settings.memory // BUDGET_PER_RECORD, ENCODED_RECORDS)
