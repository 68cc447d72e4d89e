"""Whether the loop is making progress, for probes and the watchdog."""

import time
from collections.abc import Collection

SILENCE_SECONDS = 15.0
"""How long the loop may be away before it stops counting as ready."""
STALL_SECONDS = 300.0


class Health:
    """The loop tells it what happens. Any thread may ask it, and never has to wait."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self.stall_seconds = stall_seconds
        self.waiting: str | None = "starting"
        """What the loop is doing in place of answering records, if anything."""
        self._last_beat = time.monotonic()
        self._lagging_since: dict[str, float] = {}

    def why_not_live(self) -> str | None:
        """Return what has stalled, or None. An idle topic is not a stall."""
        if (silence := self.silence()) > self.stall_seconds:
            return f"the loop has not run for {silence:.0f} s"
        if self.waiting is None:
            for partition, since in self._lagging_since.items():
                if (still := time.monotonic() - since) > self.stall_seconds:
                    return f"{partition} has lag and has not moved for {still:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        """Return why records are not being answered now, or None."""
        if self.waiting is None and (silence := self.silence()) > SILENCE_SECONDS:
            return f"the loop has been blocked for {silence:.0f} s"
        return self.waiting or self.why_not_live()

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    def silence(self) -> float:
        """Return the seconds since the last beat."""
        return time.monotonic() - self._last_beat

    def track(self, awaited: Collection[str]) -> None:
        """Note since when each partition whose records are awaited has gone without a batch."""
        now = time.monotonic()
        self._lagging_since = {name: self._lagging_since.get(name, now) for name in awaited}

    def moved(self, partition: str) -> None:
        if partition in self._lagging_since:
            self._lagging_since[partition] = time.monotonic()
