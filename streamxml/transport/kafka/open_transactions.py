"""Notice records that cannot be read because a transaction before them stays open."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

log = logging.getLogger(__name__)

WARNING_SECONDS = 60.0


class _Block(NamedTuple):
    offset: int
    """The last stable offset, at which the open transaction begins."""
    since: float


class OpenTransactions:
    """Lag ends at the last stable offset, so it is 0 while such records pile up."""

    def __init__(self) -> None:
        self.blocked: dict[str, tuple[int, float]] = {}
        """By partition: the offsets up to the high watermark, and the seconds without progress."""
        self._blocks: dict[str, _Block] = {}
        self._reported: dict[str, _Block] = {}

    def note(self, stable: Mapping[str, int], high: Mapping[str, int]) -> None:
        now, earlier = time.monotonic(), self._blocks
        self._blocks, blocked = {}, {}
        for name, offset in stable.items():
            if high[name] <= offset:
                continue
            block = earlier.get(name)
            if block is None or block.offset != offset:
                block = _Block(offset, now)
            self._blocks[name] = block
            blocked[name] = high[name] - offset, now - block.since
            if now - block.since >= WARNING_SECONDS and self._reported.get(name) != block:
                self._reported[name] = block
                log.warning(
                    "%s cannot be read past offset %d until its producer ends an open transaction",
                    *(name, offset),
                )
        self.blocked = blocked
