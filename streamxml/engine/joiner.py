"""Joins items, their feedback and what replicas served, by id and in any order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamxml.engine.held_results import Layout, Layouts, pack_served
from streamxml.engine.plan import Planner, Run
from streamxml.engine.report import JOIN_OUTCOMES
from streamxml.engine.settings import EngineSettings
from streamxml.engine.teacher import Teacher
from streamxml.events.event import Event, EventBatch, is_given
from streamxml.events.predictions import Served
from streamxml.items import migration
from streamxml.items.database import ItemDatabase
from streamxml.items.entry import (
    ORPHAN,
    SILENCE,
    STAGES,
    UNCONFIRMED,
    Content,
    Entry,
    Verdict,
    decode_content,
    decode_verdict,
    encode,
)
from streamxml.items.store import ItemStore, Limits
from streamxml.kernels.types import Array, Flags
from streamxml.labels.taxonomy import Taxonomy

MAX_EARLY_FEEDBACK = 16
"""Verdicts that may wait for one item. Beyond that, each replaces the one before it."""


class Joiner:
    """Turns events into plans. It keeps the item store, and decides what each event changes."""

    def __init__(
        self, settings: EngineSettings, taxonomy: Taxonomy, database: ItemDatabase
    ) -> None:
        self._settings = settings
        self._reviews = settings.reviews
        self._holds_labelled_items = settings.replicas or settings.upsert
        self._layouts = Layouts(settings)
        self.joins = Counter(dict.fromkeys(JOIN_OUTCOMES, 0))
        self.teacher = Teacher(settings, taxonomy, self.joins)
        limits = Limits(
            memory=settings.hold_budget,
            disk=settings.hold_disk,
            seconds=settings.hold_seconds,
            # A table's row is there until it is deleted, however long it goes unchanged.
            expiring=[ORPHAN] if settings.upsert else STAGES,
            results=Layout.of(settings).nbytes,
            top_k=settings.top_k,
            has_tenants=bool(settings.tenant_field),
        )
        self.items = ItemStore(limits, database, self.joins)

    def join(self, events: EventBatch, run: Run) -> None:
        planner = Planner(events, run)
        is_item = np.array(events.has_content(), np.bool_)
        rows = self._rows_to_join(events, is_item)
        done = 0
        for row, event, has_content in zip(
            rows, events.take(rows), is_item[rows].tolist(), strict=True
        ):
            if done < row:
                self._pass_through(planner, events, done, row)
            if has_content:
                self._item(planner, event, row)
            elif event.id is not None and event.tombstone:
                self.joins["forgotten"] += self.items.take(str(event.id)) is not None
            elif event.id is not None and event.labels is not None:
                self._feedback(planner, event)
            done = row + 1
        self._pass_through(planner, events, done, len(events))
        planner.settle()
        self.items.commit()

    def join_served(self, predictions: Sequence[Served], run: Run) -> None:
        """Note what replicas published, and score the items whose labels were waiting for it."""
        planner = Planner(EventBatch.of([]), run)
        self.items.prefetch({str(served.id) for served in predictions})
        for served in predictions:
            entry = self._take(str(served.id))
            entry.served = pack_served(served.predictions, self._settings.top_k)
            if entry.confirmable or not entry.content:
                entry.published = tuple(x.label for x in served.predictions if _is_label(x.label))
            if entry.verdict and not entry.scored:
                event = self.teacher.recall(entry, decode_verdict(entry.verdict))
                step = planner.plan.add_recalled(event)
                planner.plan.unlearned.append(step)
                self.teacher.score(planner.plan, entry, event, step)
            self.items.put(str(served.id), entry)
        planner.settle()
        self.items.commit()

    def with_held_vectors(self, events: EventBatch) -> EventBatch:
        """Give each item that is held with the same text its vector, to spare the encoder."""
        entries = self.items.peek({str(id) for id in events.id})
        vectors = list(events.vector)
        for row, (id, text) in enumerate(zip(events.id, events.text, strict=True)):
            entry = entries.get(str(id))
            if text and vectors[row] is None and entry and entry.content:
                content = decode_content(entry.content)
                vectors[row] = content.vector if content.text == text else None
        return replace(events, vector=vectors)

    def forget(self, ids: Iterable[str]) -> int:
        """Drop these ids' entries, and return how many there were."""
        held = self.items.prefetch(set(ids))
        for id in sorted(held):
            self.items.take(id)
        self.items.commit()
        return len(held)

    def _rows_to_join(self, events: EventBatch, is_item: Flags) -> list[int]:
        """Return all rows but the labelled items that nothing is or will be held for."""
        rows = np.flatnonzero(~(is_item & is_given(events.labels))).tolist()
        every_row = self._holds_labelled_items or self._settings.confirm_after
        if not (every_row or rows or self.items.count(*STAGES)):
            return []
        ids = list(map(str, events.id))
        joining = self.items.prefetch(set(ids)).union(map(ids.__getitem__, rows))
        return [row for row, id in enumerate(ids) if every_row or id in joining]

    def _pass_through(self, planner: Planner, events: EventBatch, start: int, stop: int) -> None:
        if times := [ts for ts in events.ts[start:stop] if ts is not None]:
            self.items.advance(times)
            self._expire(planner)
        planner.plan.add_items(range(start, stop))

    def _take(self, id: str) -> Entry:
        entry, layout = self.items.take(id), self._layouts.current
        if entry is None:
            return Entry(layout=layout)
        return entry if entry.layout == layout else self._layouts.update(entry)

    def _item(self, planner: Planner, event: Event, row: int) -> None:
        settings = self._settings
        if event.ts is not None:
            self.items.advance([event.ts])
            if settings.confirm_after:
                self._confirm(planner, self.items.clock.elapsed - settings.confirm_after)
            self._expire(planner)
        if event.id is None:
            planner.plan.add_item(row)
            return
        id, content = str(event.id), encode(Content.of(event))
        old = self._take(id)
        if settings.upsert and old.content:
            entry = self._upsert(planner, old, event, row, content)
        elif event.labels is None and old.content and _is_same(old.content, content):
            entry = self._predict_again(planner, old, row)  # Its feedback still counts once.
        elif event.labels is None or old.content or old.early or self._holds_labelled_items:
            entry = self._new_item(planner, old, event, row, content)
        else:
            planner.plan.add_item(row)
            return
        self.items.put(id, entry)

    def _new_item(
        self, planner: Planner, old: Entry, event: Event, row: int, content: bytes
    ) -> Entry:
        entry = Entry(event.ts, content, layout=self._layouts.current)
        if old.served and not old.scored:  # A replica's prediction may come before its item.
            entry.served, entry.published = old.served, old.published
        step = self._predict(planner, entry, row, is_new=event.labels is None and not old.early)
        if event.labels is not None:
            entry.verdict, entry.confirmable = encode(Verdict.of(event)), False
            entry.sent = entry.verdict if self._settings.upsert else b""
            self.teacher.score(planner.plan, entry, event, step)
        if old.early:
            self.teacher.record_delay(0.0)
            for verdict in old.early:
                self.teacher.learn(planner, entry, decode_verdict(verdict))
        return entry

    def _upsert(
        self, planner: Planner, entry: Entry, event: Event, row: int, content: bytes
    ) -> Entry:
        """Take whatever has changed in a row that was seen before."""
        sent = b"" if event.labels is None else encode(Verdict.of(event))
        if not _is_same(entry.content, content):
            entry = self._predict_again(planner, entry, row)
            entry.content, entry.ts = content, event.ts
            planner.plan.unlearned.append(len(planner.plan) - 1)
            planner.plan.unscored.append(len(planner.plan) - 1)
        elif sent == entry.sent:
            self.joins["unchanged"] += 1
        # Labels that the row has had all along must not undo feedback that came since.
        if sent and sent != entry.sent:
            self.teacher.learn(planner, entry, Verdict.of(event), event)
        entry.sent = sent
        return entry

    def _predict(self, planner: Planner, entry: Entry, row: int, is_new: bool = False) -> int:
        """`is_new` says that the item has no labels, and was not seen before."""
        step = planner.plan.add_item(row)
        planner.plan.kept[step] = entry
        if is_new and self._reviews:
            planner.plan.reviewable.append(step)
            entry.weight = None if self._settings.audit else 1.0
        entry.confirmable = self._settings.confirm_after is not None and not entry.verdict
        if entry.confirmable and not self._settings.replicas:
            entry.published = None
        return step

    def _predict_again(self, planner: Planner, old: Entry, row: int) -> Entry:
        if old.receipt is None or old.weight is None:
            planner.settle()
        entry = replace(old)  # Earlier steps of the plan still refer to the old one.
        self._predict(planner, entry, row)
        return entry

    def _feedback(self, planner: Planner, event: Event) -> None:
        id, verdict = str(event.id), Verdict.of(event)
        entry = self._take(id)
        if entry.content:
            self.teacher.learn(planner, entry, verdict, event)
        elif encode(verdict) in entry.early[-1:]:
            self.joins["repeated"] += 1
        else:
            self.joins["unmatched"] += len(entry.early) == MAX_EARLY_FEEDBACK
            entry.early = (*entry.early[: MAX_EARLY_FEEDBACK - 1], encode(verdict))
        self.items.put(id, entry)

    def _confirm(self, planner: Planner, deadline: float) -> None:
        """Learn the predictions that have stood since this time on the event clock."""
        while self.items.oldest_time(UNCONFIRMED) <= deadline:
            if self.items.needs_commit:
                self._commit_midway(planner)
            for id, entry in self.items.take_oldest(UNCONFIRMED):
                if entry.published is None:
                    planner.settle()
                if entry.published:
                    verdict = Verdict(sorted(entry.published), [], False, SILENCE)
                    self.teacher.learn(planner, self._layouts.update(entry), verdict)
                    self.items.put(id, entry)
                else:  # An empty prediction confirms nothing, so the item goes on waiting.
                    entry.confirmable = False
                    self.items.put(id, entry, entry.touched)

    def _expire(self, planner: Planner) -> None:
        while not self.items.expire():
            self._commit_midway(planner)

    def _commit_midway(self, planner: Planner) -> None:
        """Do as between two batches, since a gap in time can make millions of entries fall due."""
        planner.settle()
        self.items.commit()
        self.items.prefetch(set(map(str, planner.events.id)))

    def state(self) -> tuple[dict[str, Any], Array]:
        meta, entries = self.items.state()
        delays = {
            "delay_counts": list(self.teacher.delay_counts),
            "delay_seconds": self.teacher.delay_seconds,
        }
        return meta | delays | {
            "joins": dict(self.joins),
            "layouts": self._layouts.state(),
        }, entries

    def restore(self, meta: dict[str, Any], entries: Array, saved: EngineSettings) -> None:
        if "disk" not in meta:
            meta, entries = migration.upgrade(meta | {"layouts": Layouts(saved).state()}, entries)
        self.joins.update(meta["joins"])
        self.teacher.delay_counts, self.teacher.delay_seconds = (
            list(meta["delay_counts"]),
            meta["delay_seconds"],
        )
        self._layouts.restore(meta["layouts"])
        self.items.restore(meta, entries)


def _is_same(held: bytes, content: bytes) -> bool:
    """Features may come in another order, and an item may be held from before it had a vector."""
    if held == content:
        return True
    old, new = decode_content(held), decode_content(content)
    return old == replace(new, vector=old.vector and new.vector)


def _is_label(name: str) -> bool:
    return bool(name) and "\0" not in name
