"""Look at the first events of an input, and warn where their reading is in doubt."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from streamxml.codecs import doubts
from streamxml.codecs.schema import Schema
from streamxml.codecs.settings import FieldMapping
from streamxml.events.event import EventBatch

log = logging.getLogger(__name__)

WARN_AFTER = 100
WARN_AGAIN_AFTER = 1000
"""Some doubts take more events to show. None is repeated."""
MAX_KEPT_CHARS = 2**22


class Watch:
    """It only warns, and never changes a reading."""

    def __init__(self, mapping: FieldMapping, expect_labels: bool) -> None:
        self.active = True
        self.warnings: dict[str, str] = {}
        """What has been said, by its kind."""
        self._sample = doubts.Sample(mapping, Schema(), expect_labels)
        self._chars = 0

    def see(self, events: EventBatch, documents: Sequence[Any], schema: Schema) -> None:
        """Look at events and the mappings that they came from."""
        sample = self._sample
        sample.schema = schema
        for event, document in zip(events, documents, strict=True):
            sample.expect_labels &= event.labels is None
            # Feedback is no surprise once there have been items, as after a restart.
            if event.tombstone or (schema.has_items and not event.has_content):
                continue
            sample.events.append(event)
            sample.documents.append(document)
            self._chars += len(repr(document))
            if len(sample.events) == WARN_AGAIN_AFTER or self._chars > MAX_KEPT_CHARS:
                self.finish()
                return
            if len(sample.events) == WARN_AFTER:
                self._judge()

    def finish(self) -> None:
        """Warn of what has been seen so far, and look no further."""
        if self._sample.events:
            self._judge()
            self.active = False
            self._sample.events, self._sample.documents = [], []

    def warn_once(self, doubt: str) -> None:
        """Warn, unless a doubt began with the same words. Numbers and examples may differ."""
        kind = re.sub(r"[\d,]+|(?:: |\. ).*", "", doubt)
        if kind not in self.warnings:
            self.warnings[kind] = doubt
            log.warning("%s", doubt)

    def _judge(self) -> None:
        for doubt in doubts.find(self._sample):
            self.warn_once(doubt)
