"""Say early that an input lacks labels, content, or a field that the user named."""

import logging
from collections.abc import Sequence
from typing import Any

from streamxml.codecs import fields
from streamxml.codecs.settings import FieldMapping
from streamxml.events.event import EventBatch

log = logging.getLogger(__name__)

WARN_AFTER = 100


class Watch:
    """Looks at the first events of an input. It only warns, and never changes a reading."""

    def __init__(self, mapping: FieldMapping, expect_labels: bool) -> None:
        self.active = True
        self._warned: set[str] = set()
        self._events = 0
        self._last: dict[str, Any] = {}
        self._lacks_content, self._lacks_labels = True, expect_labels
        self._lacks_fields = [path for path in mapping.paths if path != mapping.labels]

    def see(self, events: EventBatch, documents: Sequence[Any], expect_feedback: bool) -> None:
        """Look at events and the mappings that they came from."""
        for event, document in zip(events, documents, strict=True):
            self._lacks_labels &= event.labels is None
            if event.tombstone or (expect_feedback and not event.has_content):
                continue
            self._events, self._last = self._events + 1, document
            self._lacks_content &= not event.has_content
            self._lacks_fields = [
                path for path in self._lacks_fields if fields.lookup(document, path) is None
            ]
            if self._events == WARN_AFTER:
                self.finish()
                return

    def finish(self) -> None:
        """Warn of what has been lacking so far, and look no further."""
        if not (self.active and self._events):
            return
        self.active = False
        if self._lacks_content:
            self._warn("text or features (see --text-field)")
        elif self._lacks_labels:
            self._warn("labels (see --labels-field)")
        if self._lacks_fields:
            self._warn(f"a value in {fields.listed(self._lacks_fields)}")

    def warn_once(self, doubt: str) -> None:
        """A doubt's kind is what it says before its colon, and an example follows."""
        kind = doubt.partition(":")[0]
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s", doubt)

    def _warn(self, lack: str) -> None:
        names = fields.listed(fields.leaf_paths(self._last))
        message = "none of the first %d events has %s. The last one's fields are %s"
        log.warning(message, self._events, lack, names)
