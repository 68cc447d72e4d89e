"""Undo and forget: go back to a snapshot from before some events, and replay without them.

Nothing is written until the replay is done, and it must give the engine exactly as many inputs as
it had the first time.
"""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.errors import InputError
from streamxml.events.commands import LabelCommand
from streamxml.service.task import Task
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.exclusions import Exclusion, digest
from streamxml.state.folder import Snapshot
from streamxml.state.order import COMMANDS, OrderLog, Run
from streamxml.state.store import Store
from streamxml.transport.archive import Archive, Cursor
from streamxml.transport.base import EVENT_KINDS, Gap, Kind, RecordBatch

log = logging.getLogger(__name__)

_AT_THE_START = Checkpoint(label_times=[])
_TO_ROLL_BACK = "`streamxml rollback` can still go back to a snapshot"
TO_DROP_HELD = "--held-only can still drop the held items, and leaves what was learned from them"


class Plan(NamedTuple):
    exclusion: Exclusion
    events: int
    """How many it takes out."""
    base: Snapshot | None
    """Where the replay begins. None is a model that has learned nothing."""
    replaced: list[int]
    """The snapshots that are deleted."""
    ids: Sequence[str] = ()
    replays: bool = True
    tenant: str | None = None
    """Whose ids they are. Without ids, the whole tenant goes."""


class _Found(NamedTuple):
    events: int
    ids: set[str]
    firsts: dict[str, int]
    """The position just before the first of them, in each input that has one."""
    ends: dict[str, int]


class Unlearner:
    """Plans and makes one change to a locked store. With `accept_loss`, a replay may be partial.

    A plan is None if the store has nothing to take out.
    """

    def __init__(
        self, store: Store, open_archive: Callable[[Checkpoint], Archive], accept_loss: bool = False
    ) -> None:
        self._store = store
        self._accept_loss = accept_loss
        engine, self._newest = store.load()
        self._settings, self._inputs_seen = engine.settings, _inputs_seen(engine)
        self._tenants = engine.tenants
        self._end = self._newest.checkpoint
        self._archive = open_archive(self._end)

    def plan_undo(self, since: float, until: float) -> Plan | None:
        def is_clean(snapshot: Snapshot) -> bool:
            return not any(x < until and since <= y for x, y in snapshot.label_times)

        base = self._newest_that(is_clean)
        self._require_reach(base, _TO_ROLL_BACK)
        exclusion = Exclusion(times=(since, until))
        found = self._search(exclusion, base)
        if not found.events and all(x.times != exclusion.times for x in self._store.exclusions()):
            return None
        return Plan(replace(exclusion, ends=found.ends), found.events, base, self._after(base))

    def plan_forget_tenant(self, tenant: str) -> Plan | None:
        """A tenant's part of a model is its own, and so is dropped with no replay."""
        if reason := self._tenants.why_refused(tenant):
            raise InputError(reason)
        exclusion = Exclusion(tenant=digest(tenant))
        unread = self._search(exclusion, self._newest)
        if not (unread.events or tenant in self._tenants):
            return None
        exclusion = replace(exclusion, ends=unread.ends)
        return Plan(exclusion, unread.events, None, self._after(None), replays=False, tenant=tenant)

    def plan_forget(
        self, ids: Sequence[str], held_only: bool = False, tenant: str | None = None
    ) -> Plan | None:
        """Unless it only drops held items, the plan has those of the ids that were found."""
        if reason := self._tenants.why_refused(tenant):
            raise InputError(f"{reason}: see --tenant")
        exclusion = Exclusion(ids=frozenset(map(digest, ids)), tenant=tenant and digest(tenant))
        found = self._search(exclusion, None)
        exclusion = replace(exclusion, ends=found.ends)
        if held_only:
            return Plan(exclusion, found.events, None, self._after(None), ids, False, tenant)
        if not (ids := [x for x in ids if x in found.ids]):
            return None
        base = self._newest_that(
            lambda s: all(s.checkpoint.offset(name) <= at for name, at in found.firsts.items())
        )
        self._require_reach(base, TO_DROP_HELD)
        for name in self._archive.lost_after(_AT_THE_START):
            log.warning("%s has lost its start: any events of these ids there stay learned", name)
        return Plan(exclusion, found.events, base, self._after(base), ids, tenant=tenant)

    def carry_out(self, plan: Plan) -> Snapshot:
        if plan.replays:
            engine, checkpoint = self._replay(plan)
        else:
            engine, checkpoint = self._store.load()[0], self._end
            if plan.tenant and not plan.ids:
                if plan.tenant in engine.tenants:
                    engine.forget_tenant(plan.tenant)
                checkpoint = plan.exclusion.apply_to_checkpoint(checkpoint)
            else:
                engine.forget(plan.ids, plan.tenant)
        base = plan.base.number if plan.base else 0
        return self._store.rewrite(base, engine, checkpoint, plan.exclusion)

    def _newest_that(self, is_clean: Callable[[Snapshot], bool]) -> Snapshot | None:
        for snapshot in reversed(self._store.whole_snapshots()):
            is_abandoned = any(x.to < snapshot.number < x.number for x in self._end.rollbacks)
            if not is_abandoned and is_clean(snapshot):
                return snapshot
        return None

    def _after(self, base: Snapshot | None) -> list[int]:
        return [n for n in self._store.numbers() if base is None or n > base.number]

    def _require_reach(self, base: Snapshot | None, alternative: str) -> None:
        if lost := self._archive.lost_after(_start(base)):
            which = ", ".join(lost)
            problem = f"no snapshot is old enough, and {which} cannot be read from the start"
            if base:
                problem = f"{which} can no longer be read from where snapshot {base.number} ends"
            self._gap(problem, alternative)

    def _gap(self, problem: str, alternative: str) -> None:
        if not self._accept_loss:
            raise Gap(
                f"{problem}, so nothing was changed. {alternative}. With --accept-loss, the model "
                "is rebuilt from what can be read, and loses the rest"
            )
        log.warning("%s; going on with what can be read", problem)

    def _search(self, exclusion: Exclusion, base: Snapshot | None) -> _Found:
        """Read each input to its very end, beyond the newest snapshot, for what is excluded."""
        count, ids = 0, set[str]()
        firsts: dict[str, int] = {}
        ends: dict[str, int] = {}
        with self._archive.cursor(_start(base)) as cursor:
            for name in self._archive.inputs:
                mapping = self._archive.mapping(name)
                reader = Reader(mapping, self._end.decoder, expect_labels=False)
                for batch in cursor.read_to(name, math.inf):
                    if batch.records:
                        ends[name] = batch.records[-1].offset + 1
                    if not batch.records or batch.kind not in EVENT_KINDS:
                        continue
                    reading = reader.read(batch.records, feedback=batch.kind is Kind.FEEDBACK)
                    if rows := exclusion.matches(reading.events):
                        count += len(rows)
                        ids.update(str(reading.events.id[row]) for row in rows)
                        first = self._archive.position_of(reading.accepted[rows[0]], batch)
                        firsts.setdefault(name, first)
        return _Found(count, ids, firsts, ends)

    def _replay(self, plan: Plan) -> tuple[Engine, Checkpoint]:
        start, alternative = _start(plan.base), TO_DROP_HELD if plan.ids else _TO_ROLL_BACK
        if plan.base:
            engine, _ = self._store.load(self._settings, number=plan.base.number)
        else:
            engine = self._store.blank(self._settings)
        if plan.ids and engine.forget(plan.ids, plan.tenant):
            raise Gap(f"these ids came before what can still be read. {TO_DROP_HELD}")
        reader = Reader(None, start.decoder, expect_labels=False)
        task = Task(engine, reader, start, [*self._store.exclusions(), plan.exclusion])
        with self._archive.cursor(start) as cursor:
            for step in self._steps(plan.base):
                if COMMANDS in step:
                    commands = self._end.commands[len(task.commands) : step[COMMANDS]]
                    task.apply(msgspec.convert(commands, list[LabelCommand]))
                names = [name for name in step if name in self._archive.inputs]
                streams = [self._read(cursor, name, step[name]) for name in names]
                for batch in heapq.merge(*streams, key=_record_time):
                    self._process(task, batch)
        if missing := self._inputs_seen - _inputs_seen(engine):
            self._gap(
                f"the replay has {abs(missing):,} {'fewer' if missing > 0 else 'more'} events than "
                "the model was given, as after a pipe, Python, compaction or other field flags",
                alternative,
            )
        return engine, replace(self._end, label_times=task.checkpoint().label_times)

    def _steps(self, base: Snapshot | None) -> Iterator[dict[str, int]]:
        """Yield the positions to read to, in turn.

        Where the order was recorded, each step is one run. Before and after that, a step has every
        input, and they are merged by record time.
        """
        (runs, reach_the_start), inputs = self._order_after(base), self._archive.inputs
        if base is None and not reach_the_start:
            oldest = self._store.snapshots()[0].checkpoint
            yield {name: oldest.offset(name) for name in inputs}
        yield from ({name: end} for name, end in runs)
        yield {name: self._end.offset(name) for name in inputs}
        yield {COMMANDS: len(self._end.commands)}

    def _order_after(self, base: Snapshot | None) -> tuple[list[Run], bool]:
        if in_kafka := self._archive.order_after(_start(base)):
            return in_kafka
        order = OrderLog(self._store)
        return order.read(base.number if base else 0), order.reaches_the_start()

    def _read(self, cursor: Cursor, name: str, end: int) -> Iterator[RecordBatch]:
        """Read an input up to `end`, without the events that rollbacks passed over."""
        end = min(end, self._end.offset(name))
        for rollback in self._end.rollbacks:
            first, after = rollback.passed_over.get(name, (0, 0))
            yield from cursor.read_to(name, min(first, end))
            yield from (x for x in cursor.read_to(name, min(after, end)) if x.kind is Kind.CONTROL)
        yield from cursor.read_to(name, end)

    def _process(self, task: Task, batch: RecordBatch) -> None:
        mapping = self._archive.mapping(batch.partition)
        if batch.kind in EVENT_KINDS and mapping != task.reader.mapping:
            task.reader = Reader(mapping, task.reader.state(), expect_labels=False)
        task.process(batch)


def _start(base: Snapshot | None) -> Checkpoint:
    return replace(base.checkpoint, label_times=base.label_times) if base else _AT_THE_START


def _record_time(batch: RecordBatch) -> float:
    return batch.records[0].timestamp or 0.0 if batch.records else 0.0


def _inputs_seen(engine: Engine) -> int:
    return Counter(engine.report().events).total()
