"""Event time, as the items tell it. A few wrong times do not move it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

LEAP_SECONDS = 3600.0
"""A time this far from the clock is doubted. A wrong zone is the smallest common mistake."""
DOUBTED_RUN = 16
"""After this many doubted times in a row, the clock leaps to the middle one."""


class EventClock:
    """Follows the latest time of any item, but leaps only when a run of items agrees.

    Feedback does not move it: a feedback topic may run ahead of its items, or carry the broker's
    time where they carry their own.
    """

    def __init__(self) -> None:
        self.elapsed = 0.0
        """Seconds from `origin` to the latest time that is believed. It never falls."""
        self.origin = self.latest = math.nan
        self._doubted: list[float] = []

    def follow(self, times: Iterable[float]) -> Iterator[float]:
        """Move by items' times, in order. After each leap ahead, yield what `elapsed` was."""
        for ts in times:
            ahead = ts - self.latest
            # Until the clock has moved, it may be the first item that was wrong.
            if ahead >= LEAP_SECONDS or (ahead <= -LEAP_SECONDS and not self.elapsed):
                self._doubted.append(ts)
                if len(self._doubted) == DOUBTED_RUN:
                    before = self.elapsed
                    self._leap()
                    if self.elapsed - before >= LEAP_SECONDS:
                        yield before
                continue
            if self._doubted:
                self._doubted = []
            if ahead > 0:
                self.latest, self.elapsed = ts, ts - self.origin
            elif math.isnan(ahead):
                self.origin = self.latest = ts

    def _leap(self) -> None:
        self.latest, *self._doubted = sorted(self._doubted)[DOUBTED_RUN // 2 :]
        self.origin = min(self.origin, self.latest)
        self.elapsed = self.latest - self.origin

    def state(self) -> dict[str, Any]:
        if math.isnan(self.origin):
            return {}
        return {"origin": self.origin, "latest": self.latest, "doubted": list(self._doubted)}

    def restore(self, state: dict[str, Any]) -> None:
        if state:
            self.origin, self.latest = state["origin"], state["latest"]
            self.elapsed = self.latest - self.origin
            self._doubted = list(state.get("doubted", ()))
