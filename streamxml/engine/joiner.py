"""Joins items, their feedback and what replicas served, by id and in any order."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from streamxml.engine.held_results import Layout, Layouts, pack_served
from streamxml.engine.plan import Plan, Scoring
from streamxml.engine.report import DELAY_BOUNDS, JOIN_OUTCOMES
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Served
from streamxml.items import migration
from streamxml.items.database import ItemDatabase
from streamxml.items.entry import (
    ORPHAN,
    PERSON,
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
from streamxml.kernels.types import Array
from streamxml.labels.taxonomy import Taxonomy

MAX_EARLY_FEEDBACK = 16
"""Verdicts that may wait for one item. Beyond that, each replaces the one before it."""

_NO_EVENT = Event()

Run = Callable[[Plan], object]
"""Takes a plan's steps, and fills in the results of the entries that it names."""


class Joiner:
    """Turns events into plans. It decides which labels are new, repeated or a correction."""

    def __init__(
        self, settings: EngineSettings, taxonomy: Taxonomy, database: ItemDatabase
    ) -> None:
        self._settings = settings
        self._taxonomy = taxonomy
        self._reviews = settings.reviews
        self._holds_labelled_items = settings.replicas or settings.upsert
        self._layouts = Layouts(settings)
        self.joins = Counter(dict.fromkeys(JOIN_OUTCOMES, 0))
        self.delay_counts = [0] * (len(DELAY_BOUNDS) + 1)
        self.delay_seconds = 0.0
        limits = Limits(
            memory=settings.hold_budget,
            disk=settings.hold_disk,
            seconds=settings.hold_seconds,
            # A table's row is there until it is deleted, however long it goes unchanged.
            expiring=[ORPHAN] if settings.upsert else STAGES,
            results=Layout.of(settings).nbytes,
            top_k=settings.top_k,
        )
        self.items = ItemStore(limits, database, self.joins)

    def join(self, events: EventBatch, run: Run) -> None:
        self._begin(events, run)
        rows = self._rows_to_join(events)
        done = 0
        for row, event in zip(rows, events.take(rows), strict=True):
            if done < row:
                self._pass_through(events, done, row)
            if event.has_content:
                self._item(event, row)
            elif event.id is not None and event.tombstone:
                self.joins["forgotten"] += self.items.take(str(event.id)) is not None
            elif event.id is not None and event.labels is not None:
                self._feedback(event)
            done = row + 1
        self._pass_through(events, done, len(events))
        self._end()

    def join_served(self, predictions: Sequence[Served], run: Run) -> None:
        """Note what replicas published, and score the items whose labels were waiting for it."""
        self._begin(EventBatch.of([]), run)
        self.items.prefetch({str(served.id) for served in predictions})
        for served in predictions:
            entry = self._take(str(served.id))
            entry.served = pack_served(served.predictions, self._settings.top_k)
            if entry.confirmable or not entry.content:
                entry.published = tuple(x.label for x in served.predictions if _is_label(x.label))
            if entry.verdict and not entry.scored:
                event = self._recall(entry, decode_verdict(entry.verdict))
                step = self._plan.add_recalled(event)
                self._plan.unlearned.append(step)
                self._score(entry, event, step)
            self.items.put(str(served.id), entry)
        self._end()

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

    def _begin(self, events: EventBatch, run: Run) -> None:
        self._events, self._run, self._plan = events, run, Plan(events)

    def _settle(self) -> None:
        """Take the steps so far, because the next decision needs their results."""
        self._run(self._plan)
        self._plan = Plan(self._events)

    def _end(self) -> None:
        self._run(self._plan)
        self.items.commit()
        del self._events, self._run, self._plan

    def _rows_to_join(self, events: EventBatch) -> Sequence[int]:
        """Return all rows but the labelled items that nothing is or will be held for."""
        settings, is_item = self._settings, events.has_content()
        rows = [row for row, true in enumerate(events.labels) if true is None or not is_item[row]]
        every_row = settings.replicas or settings.upsert or settings.confirm_after
        if not (every_row or rows or self.items.count(*STAGES)):
            return []
        ids = list(map(str, events.id))
        joining = self.items.prefetch(set(ids)).union(ids[row] for row in rows)
        return [row for row, id in enumerate(ids) if every_row or id in joining]

    def _pass_through(self, events: EventBatch, start: int, stop: int) -> None:
        if times := [ts for ts in events.ts[start:stop] if ts is not None]:
            self.items.advance(times)
            self.items.expire()
        self._plan.add_items(range(start, stop))

    def _take(self, id: str) -> Entry:
        entry = self.items.take(id)
        return self._layouts.update(entry) if entry else Entry(layout=self._layouts.current)

    def _item(self, event: Event, row: int) -> None:
        settings = self._settings
        if event.ts is not None:
            self.items.advance([event.ts])
            if settings.confirm_after:
                self._confirm(self.items.clock.elapsed - settings.confirm_after)
            self.items.expire()
        if event.id is None:
            self._plan.add_items([row])
            return
        id, content = str(event.id), encode(Content.of(event))
        old = self._take(id)
        if settings.upsert and old.content:
            entry = self._upsert(old, event, row, content)
        elif event.labels is None and _is_same(old.content, content):
            entry = self._predict_again(old, row)  # Its feedback still counts once.
        elif event.labels is None or old.content or old.early or self._holds_labelled_items:
            entry = self._new_item(old, event, row, content)
        else:
            self._plan.add_items([row])
            return
        self.items.put(id, entry)

    def _new_item(self, old: Entry, event: Event, row: int, content: bytes) -> Entry:
        entry = Entry(event.ts, content, layout=self._layouts.current)
        if not old.scored:  # A replica's prediction may come before its item.
            entry.served, entry.published = old.served, old.published if old.served else ()
        step = self._predict(entry, row, is_new=event.labels is None and not old.early)
        if event.labels is not None:
            entry.verdict, entry.confirmable = encode(Verdict.of(event)), False
            entry.sent = entry.verdict if self._settings.upsert else b""
            self._score(entry, event, step)
        if old.early:
            self._record_delay(0.0)
        for verdict in old.early:
            self._learn(entry, decode_verdict(verdict))
        return entry

    def _upsert(self, entry: Entry, event: Event, row: int, content: bytes) -> Entry:
        """Take whatever has changed in a row that was seen before."""
        sent = b"" if event.labels is None else encode(Verdict.of(event))
        if not _is_same(entry.content, content):
            entry = self._predict_again(entry, row)
            entry.content, entry.ts = content, event.ts
            self._plan.unlearned.append(len(self._plan) - 1)
            self._plan.unscored.append(len(self._plan) - 1)
        elif sent == entry.sent:
            self.joins["unchanged"] += 1
        # Labels that the row has had all along must not undo feedback that came since.
        if sent and sent != entry.sent:
            self._learn(entry, Verdict.of(event), event)
        entry.sent = sent
        return entry

    def _predict(self, entry: Entry, row: int, is_new: bool = False) -> int:
        """`is_new` says that the item has no labels, and was not seen before."""
        step = self._plan.add_items([row])
        self._plan.kept[step] = entry
        if is_new and self._reviews:
            self._plan.reviewable.append(step)
            entry.weight = None if self._settings.audit else 1.0
        entry.confirmable = self._settings.confirm_after is not None and not entry.verdict
        if entry.confirmable and not self._settings.replicas:
            entry.published = None
        return step

    def _predict_again(self, old: Entry, row: int) -> Entry:
        if old.receipt is None or old.weight is None:
            self._settle()
        entry = replace(old)  # Earlier steps of the plan still refer to the old one.
        self._predict(entry, row)
        return entry

    def _feedback(self, event: Event) -> None:
        id, verdict = str(event.id), Verdict.of(event)
        entry = self._take(id)
        if entry.content:
            self._learn(entry, verdict, event)
        elif encode(verdict) in entry.early[-1:]:
            self.joins["repeated"] += 1
        else:
            self.joins["unmatched"] += len(entry.early) == MAX_EARLY_FEEDBACK
            entry.early = (*entry.early[: MAX_EARLY_FEEDBACK - 1], encode(verdict))
        self.items.put(id, entry)

    def _confirm(self, deadline: float) -> None:
        """Learn the predictions that have stood since this time on the event clock."""
        while self.items.oldest_time(UNCONFIRMED) <= deadline:
            for id, entry in self.items.take_oldest(UNCONFIRMED):
                if entry.published is None:
                    self._settle()
                if entry.published:
                    verdict = Verdict(sorted(entry.published), [], False, SILENCE)
                    self._learn(self._layouts.update(entry), verdict)
                    self.items.put(id, entry)
                else:  # An empty prediction confirms nothing, so the item goes on waiting.
                    entry.confirmable = False
                    self.items.put(id, entry, entry.touched)

    def _learn(self, entry: Entry, verdict: Verdict, feedback: Event = _NO_EVENT) -> None:
        """Learn and score a verdict on a held item, in place of any earlier one."""
        earlier = None
        if entry.verdict:
            earlier = decode_verdict(entry.verdict).renamed(self._taxonomy.current)
            if earlier.author == PERSON != verdict.author:
                self.joins["overruled"] += 1
                return
            verdict = earlier.followed_by(verdict.renamed(self._taxonomy.current))
        entry.verdict, entry.confirmable = encode(verdict), False
        if earlier is None:
            self.joins["confirmed" if verdict.author == SILENCE else "joined"] += 1
            if feedback.ts is not None and entry.ts is not None:
                self._record_delay(max(feedback.ts - entry.ts, 0.0))
        elif earlier.says_the_same(verdict):
            self.joins["repeated"] += 1
            return
        else:
            self.joins["corrected"] += 1
        if entry.receipt is None or entry.weight is None:
            self._settle()
        if verdict.author == SILENCE and self._settings.audit:
            entry.weight = 0.0  # That no reviewer has answered yet is no evidence.
        event = self._recall(entry, verdict)
        event.label_vectors = feedback.label_vectors
        step = self._plan.add_recalled(event)
        if earlier is not None:
            self._plan.replaced[step] = earlier.labels
        self._score(entry, event, step, earlier.labels if earlier else ())

    def _recall(self, entry: Entry, verdict: Verdict) -> Event:
        """Return a held item with these labels, all by their present names."""
        content = decode_content(entry.content)
        known = content.known
        if self._taxonomy:
            verdict = verdict.renamed(self._taxonomy.current)
            known = known and self._taxonomy.current(known)
        return Event(
            text=content.text,
            features=content.features,
            vector=content.vector,
            known=known,
            labels=verdict.labels,
            rejected=verdict.rejected or None,
            partial=verdict.partial,
        )

    def _score(self, entry: Entry, event: Event, step: int, earlier: Sequence[str] = ()) -> None:
        """Score the item's prediction at this step, if it can be scored."""
        known = set(event.known or ())
        if entry.receipt:
            earlier = [label for label in earlier if label not in known]
        elif (
            entry.scored  # By release 0.1.0, which kept no receipt to take back.
            or (event.partial and known.issuperset(event.labels or ()))
            or (self._settings.replicas and not entry.served)
        ):
            self._plan.unscored.append(step)
            return
        receipt, weight = entry.receipt or b"", entry.weight or 0.0
        self._plan.scoring[step] = Scoring(entry, entry.served, receipt, earlier, weight)
        entry.scored, entry.receipt = True, None

    def _record_delay(self, seconds: float) -> None:
        self.delay_counts[bisect_left(DELAY_BOUNDS, seconds)] += 1
        self.delay_seconds += seconds

    def state(self) -> tuple[dict[str, Any], Array]:
        meta, entries = self.items.state()
        delays = {"delay_counts": list(self.delay_counts), "delay_seconds": self.delay_seconds}
        return meta | delays | {
            "joins": dict(self.joins),
            "layouts": self._layouts.state(),
        }, entries

    def restore(self, meta: dict[str, Any], entries: Array, saved: EngineSettings) -> None:
        if "disk" not in meta:
            meta, entries = migration.upgrade(meta | {"layouts": Layouts(saved).state()}, entries)
        self.joins.update(meta["joins"])
        self.delay_counts, self.delay_seconds = list(meta["delay_counts"]), meta["delay_seconds"]
        self._layouts.restore(meta["layouts"])
        self.items.restore(meta, entries)


def _is_same(held: bytes, content: bytes) -> bool:
    """Features may come in another order, and an item may be held from before it had a vector."""
    if held == content or not held:
        return held == content
    old, new = decode_content(held), decode_content(content)
    return old == replace(new, vector=old.vector and new.vector)


def _is_label(name: str) -> bool:
    return bool(name) and "\0" not in name
