"""A drift signal: River's ADWIN on whether the best label was right."""

from itertools import compress, count

import numpy as np

# The detector behind `river.drift.ADWIN`, whose public module takes two seconds to import. River's
# version is bounded for this, and a test holds the two to the same results.
from river._river_rust.drift import AdaptiveWindowing

from streamxml.kernels.types import Array

MAX_HISTORY = 1 << 16
_CHECK_INTERVAL = 128


class DriftDetector:
    """Counts the falls in accuracy. Rises, as while a model is young, are not drift.

    The state is the outcomes that ADWIN has seen since it started, so restoring is replaying them.
    It starts again after each change, and with the later half when they reach `MAX_HISTORY`.
    """

    def __init__(self) -> None:
        self.drifts = 0
        self._start(b"")

    def _start(self, history: bytes) -> None:
        self._adwin = AdaptiveWindowing(clock=_CHECK_INTERVAL)
        self._history = bytearray(history)
        for outcome in history:
            self._adwin.update(outcome)

    def update(self, outcomes: bytes) -> None:
        """Take one byte for each event: 1 for a hit, 0 for a miss."""
        while outcomes:
            piece = outcomes[: MAX_HISTORY - len(self._history)]
            change = next(compress(count(1), map(self._adwin.update, piece)), None)
            used = change or len(piece)
            self._history += piece[:used]
            outcomes = outcomes[used:]
            if change:
                recent = self._adwin.get_total() / self._adwin.get_width()
                self.drifts += recent < self._history.count(1) / len(self._history)
                self._start(b"")
            elif len(self._history) == MAX_HISTORY:
                self._start(bytes(self._history[MAX_HISTORY // 2 :]))

    def state(self) -> dict[str, Array]:
        return {"history": np.array(self._history, np.uint8), "drifts": np.array([self.drifts])}

    def restore(self, state: dict[str, Array]) -> None:
        self.drifts = int(state["drifts"][0])
        self._start(state["history"].tobytes())
