"""Notice a stream that is the wrong one."""

import logging
from collections import Counter

from streamxml.errors import InputError
from streamxml.transport.base import EVENT_KINDS, RecordBatch

log = logging.getLogger(__name__)

FIRST_WINDOW = 100
LATER_WINDOW = 10_000
"""A stream that has begun well gets the benefit of the doubt for longer."""
FEWEST_TO_JUDGE = 20
LOG_FIRST = 20
LOG_EVERY = 1000


class RefusalGuard:
    """Logs refusals sparingly, and stops the stream when nearly every record is one."""

    def __init__(self, max_share: float) -> None:
        self._max_share = max_share
        self._window = FIRST_WINDOW
        self._total = 0
        self._seen = 0
        self._reasons: Counter[str] = Counter()

    def count(self, batch: RecordBatch, refusals: dict[int, str]) -> None:
        for row, reason in refusals.items():
            self._total += 1
            if self._total <= LOG_FIRST or self._total % LOG_EVERY == 0:
                source = batch.records[row].source
                log.warning("refused %s (%d so far): %s", source, self._total, reason)
        rows = range(len(batch.records) if batch.kind in EVENT_KINDS else 0)
        while rows:
            room = self._window - self._seen
            in_window, rows = rows[:room], rows[room:]
            self._seen += len(in_window)
            self._reasons.update(reason for row, reason in refusals.items() if row in in_window)
            if self._seen == self._window:
                self._judge()

    def finish(self) -> None:
        """Judge an input that has ended before its first window was full."""
        if self._window == FIRST_WINDOW and self._seen >= FEWEST_TO_JUDGE:
            self._judge()

    def _judge(self) -> None:
        if (refused := self._reasons.total()) > self._max_share * self._seen:
            raise InputError(
                f"{refused:,} of the last {self._seen:,} records were refused, so this is probably "
                f"the wrong input, format or field names. Most often, "
                f"{self._reasons.most_common(1)[0][0]}. To go on anyway, pass --max-refused 1"
            )
        self._window, self._seen, self._reasons = LATER_WINDOW, 0, Counter()
