"""Turns a verdict on a held item into a step, unless it is a repeat or is overruled."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from streamxml.engine.plan import Correction, Plan, Planner
from streamxml.engine.report import DELAY_BOUNDS
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event
from streamxml.items.entry import (
    PERSON,
    SILENCE,
    Entry,
    Verdict,
    decode_content,
    decode_verdict,
    encode,
)
from streamxml.labels.taxonomy import Taxonomy

_NO_EVENT = Event()


class Teacher:
    def __init__(self, settings: EngineSettings, taxonomy: Taxonomy, joins: Counter[str]) -> None:
        self._settings = settings
        self._taxonomy = taxonomy
        self._joins = joins
        self.delay_counts = [0] * (len(DELAY_BOUNDS) + 1)
        self.delay_seconds = 0.0

    def learn(
        self, planner: Planner, entry: Entry, verdict: Verdict, feedback: Event = _NO_EVENT
    ) -> None:
        """Learn and score a verdict on a held item, in place of any earlier one."""
        earlier = None
        if entry.verdict:
            earlier = decode_verdict(entry.verdict).renamed(self._taxonomy.current)
            if earlier.author == PERSON != verdict.author:
                self._joins["overruled"] += 1
                return
            verdict = earlier.followed_by(verdict.renamed(self._taxonomy.current))
        entry.verdict, entry.confirmable = encode(verdict), False
        if earlier is None:
            self._joins["confirmed" if verdict.author == SILENCE else "joined"] += 1
            if feedback.ts is not None and entry.ts is not None:
                self.record_delay(max(feedback.ts - entry.ts, 0.0))
        elif earlier.says_the_same(verdict):
            self._joins["repeated"] += 1
            return
        else:
            self._joins["corrected"] += 1
        if entry.receipt is None or entry.weight is None:
            planner.settle()
        if verdict.author == SILENCE and self._settings.audit:
            entry.weight = 0.0  # That no reviewer has answered yet is no evidence.
        event = self.recall(entry, verdict)
        event.label_vectors = feedback.label_vectors
        step = planner.plan.add_recalled(event)
        if earlier is not None:
            planner.plan.replaced[step] = earlier.labels
        self.score(planner.plan, entry, event, step, earlier.labels if earlier else ())

    def recall(self, entry: Entry, verdict: Verdict) -> Event:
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
            tenant=content.tenant,
            known=known,
            labels=verdict.labels,
            rejected=verdict.rejected or None,
            partial=verdict.partial,
        )

    def score(
        self, plan: Plan, entry: Entry, event: Event, step: int, earlier: Sequence[str] = ()
    ) -> None:
        """Score the item's prediction at this step, if it can be scored."""
        if entry.receipt:
            labels = [label for label in earlier if label not in (event.known or ())]
            plan.corrections[step] = Correction(entry.receipt, labels)
        elif (
            entry.scored  # By release 0.1.0, which kept no receipt to take back.
            or (event.partial and set(event.known or ()).issuperset(event.labels or ()))
            or (self._settings.replicas and not entry.served)
        ):
            plan.unscored.append(step)
            return
        plan.scoring[step] = entry
        if entry.served:
            plan.served[step] = entry.served
        if entry.weight != 1:
            plan.weights[step] = entry.weight or 0.0
        entry.scored, entry.receipt = True, None

    def record_delay(self, seconds: float) -> None:
        self.delay_counts[bisect_left(DELAY_BOUNDS, seconds)] += 1
        self.delay_seconds += seconds
