"""How many inputs of each kind the engine has had."""

from itertools import compress
from operator import countOf, not_

import msgspec
import numpy as np

from streamxml.engine.report import EVENT_OUTCOMES
from streamxml.events.event import EventBatch, is_given


class Counts(msgspec.Struct):
    events: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(EVENT_OUTCOMES, 0))
    abstained: int = 0
    empty_labels: int = 0

    def add(self, events: EventBatch) -> None:
        is_item = np.array(events.has_content(), np.bool_)
        has_labels = is_given(events.labels)
        has_id = is_given(events.id)
        is_tombstone = np.frombuffer(bytes(events.tombstone), np.bool_)
        is_feedback = ~is_item & has_labels & has_id
        kinds = {
            "labelled": is_item & has_labels,
            "unlabelled": is_item & ~has_labels,
            "feedback": is_feedback,
            "tombstone": is_tombstone,
            "empty": ~(is_item | is_feedback | is_tombstone),
        }
        for kind, flags in kinds.items():
            self.events[kind] += int(np.count_nonzero(flags))
        self.empty_labels += countOf(compress(events.labels, map(not_, events.partial)), [])
