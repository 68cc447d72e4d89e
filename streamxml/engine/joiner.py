"""Joins items, their feedback and what replicas served, by id and in any order."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from streamxml.engine.held import Held, HeldItems
from streamxml.engine.plan import Plan
from streamxml.engine.rankings import pack_served, ranking_bytes, reshape
from streamxml.engine.report import DELAY_BOUNDS, JOIN_OUTCOMES
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Served
from streamxml.kernels.types import Array
from streamxml.labels.taxonomy import Taxonomy

MAX_EARLY_FEEDBACK = 16
"""Verdicts that may wait for one item. Beyond that, each replaces the one before it."""

_ENCODER = msgspec.msgpack.Encoder()
_decode = msgspec.msgpack.Decoder().decode


class Joiner:
    def __init__(self, settings: EngineSettings, taxonomy: Taxonomy) -> None:
        self._settings = settings
        self._taxonomy = taxonomy
        self.joins = Counter(dict.fromkeys(JOIN_OUTCOMES, 0))
        self.delay_counts = [0] * (len(DELAY_BOUNDS) + 1)
        self.delay_seconds = 0.0
        size = ranking_bytes(1 + len(settings.challengers), settings.top_k)
        self.held = HeldItems(settings.hold_budget, settings.hold_seconds, size, self.joins)

    def plan(self, events: EventBatch) -> Plan:
        """Join a batch's events to what is held, and return the steps that the models take."""
        plan, is_item, done = Plan(events), events.has_content(), 0
        for row in [*self._rows_to_join(events, is_item), len(events)]:
            self.held.advance(events.ts[done:row])
            plan.add_items(range(done, row))
            if row < len(events):
                self._join(events[row], row, plan)
            done = row + 1
        return plan

    def _rows_to_join(self, events: EventBatch, is_item: list[bool]) -> Sequence[int]:
        """Return all rows but the labelled items whose id nothing else has."""
        if self._settings.replicas:
            return range(len(events))
        rows = [row for row, true in enumerate(events.labels) if true is None or not is_item[row]]
        if not (rows or self.held.entries):
            return []
        keys = list(map(str, events.id))
        waiting = {keys[row] for row in rows}
        return [row for row, key in enumerate(keys) if key in waiting or key in self.held.entries]

    def _join(self, event: Event, row: int, plan: Plan) -> None:
        if event.has_content:
            self.held.advance([event.ts])
            step = plan.add_items([row])
            waits = event.labels is None or self._settings.replicas
            if event.id is not None and (waits or str(event.id) in self.held.entries):
                self._item(event, step, plan)
        elif event.id is None:
            return
        elif event.tombstone:
            self.joins["forgotten"] += self.held.take(str(event.id)) is not None
        elif event.labels is not None:
            self._feedback(event, plan)

    def _item(self, event: Event, step: int, plan: Plan) -> None:
        """Hold an item that `step` predicts, and learns if it has labels."""
        key = str(event.id)
        content = _encode((event.text, event.features, event.known))
        old = self.held.take(key) or Held()
        if old.content == content and event.labels is None:
            # Delivered again: its feedback still counts once.
            entry = replace(old)
        else:
            entry = Held(event.ts, content, served=b"" if old.scored else old.served)
        plan.kept.append((step, entry))
        if event.labels is not None:
            entry.feedback = (_verdict(event),)
            self._score_once(entry, event, step, plan)
        if old.feedback and not old.content:
            self._record_delay(0.0)
            for verdict in old.feedback:
                self._learn(entry, verdict, plan)
        self.held.put(key, entry)

    def _feedback(self, event: Event, plan: Plan) -> None:
        key, verdict = str(event.id), _verdict(event)
        entry = self.held.take(key) or Held()
        if entry.content:
            if not entry.feedback and entry.ts is not None and event.ts is not None:
                self._record_delay(max(event.ts - entry.ts, 0.0))
            self._learn(entry, verdict, plan)
        elif verdict in entry.feedback[-1:]:
            self.joins["repeated"] += 1
        else:
            self.joins["unmatched"] += len(entry.feedback) == MAX_EARLY_FEEDBACK
            entry.feedback = (*entry.feedback[: MAX_EARLY_FEEDBACK - 1], verdict)
        self.held.put(key, entry)

    def served(self, served: Served) -> tuple[Event, Held] | None:
        """Note what a replica published. Return the labels and the entry, if they can now score."""
        key, due = str(served.id), None
        entry = self.held.take(key) or Held()
        entry.served = pack_served(served.predictions, self._settings.top_k)
        if entry.truth:
            labels, partial = _decode(entry.truth)
            entry.truth, entry.scored = b"", True
            due = Event(labels=self._taxonomy.current(labels), partial=partial), replace(entry)
        self.held.put(key, entry)
        return due

    def _learn(self, entry: Held, verdict: bytes, plan: Plan) -> None:
        if verdict in entry.feedback:
            self.joins["repeated"] += 1
            return
        self.joins["corrected" if entry.feedback else "joined"] += 1
        entry.feedback = (verdict,)
        text, features, known = _decode(entry.content)
        labels, rejected, partial = _decode(verdict)
        current = self._taxonomy.current
        event = Event(None, text, features, current(labels), current(rejected), partial)
        event.known = known and current(known)
        self._score_once(entry, event, plan.add_recalled(event), plan)

    def _score_once(self, entry: Held, event: Event, step: int, plan: Plan) -> None:
        labels = [label for label in event.labels or () if label not in (event.known or ())]
        if entry.scored or entry.truth or (event.partial and not labels):
            plan.unscored.append(step)
        elif self._settings.replicas and not entry.served:
            entry.truth = _encode((labels, event.partial))
            plan.unscored.append(step)
        else:
            entry.scored = True
            plan.late[step] = entry, entry.served

    def _record_delay(self, seconds: float) -> None:
        self.delay_counts[bisect_left(DELAY_BOUNDS, seconds)] += 1
        self.delay_seconds += seconds

    def state(self) -> tuple[dict[str, Any], Array]:
        clock, entries = self.held.state()
        delays = {"delay_counts": list(self.delay_counts), "delay_seconds": self.delay_seconds}
        return {"clock": clock, "joins": dict(self.joins), **delays}, entries

    def restore(self, meta: dict[str, Any], entries: Array) -> None:
        self.joins.update(meta["joins"])
        self.delay_counts, self.delay_seconds = list(meta["delay_counts"]), meta["delay_seconds"]
        self.held.restore(meta["clock"], entries)

    def reshape(self, before: list[str], after: list[str]) -> None:
        """Fit the restored rankings to the present models and `top_k`."""
        k = self._settings.top_k
        for entry in self.held.entries.values():
            if entry.rankings:
                entry.rankings = reshape(entry.rankings, before, after, k)
            if entry.served:
                self.held.nbytes += ranking_bytes(1, k) - len(entry.served)
                entry.served = reshape(entry.served, after[:1], after[:1], k)


def _encode(value: object) -> bytes:
    # A copy, because the encoder's own result keeps the spare room that it grew.
    return bytes(memoryview(_ENCODER.encode(value)))


def _verdict(event: Event) -> bytes:
    """Encode an event's feedback so that a repeat, in whatever order, gives the same bytes."""
    return _encode(
        (sorted({*(event.labels or ())}), sorted({*(event.rejected or ())}), event.partial)
    )
