"""Which snapshots a folder keeps."""

from collections.abc import Mapping

import msgspec

PERIODS_IN_WINDOW = (24, 4, 1)
"""With a window of a day, snapshots thin out to one an hour, one in six hours, and one a day."""
PERIODS_KEPT = 3
"""The present period and two before it. The earliest of these ended at least a period ago."""


class Retention(msgspec.Struct, frozen=True):
    keep_snapshots: int = 3
    """How many of the newest are kept."""
    undo_window: float = 86_400.0
    """The seconds for which a few older ones reach back, or 0 for none."""

    def kept(self, ages: Mapping[int, float]) -> set[int]:
        """Choose among snapshots, given the state's age at each by its number, oldest first."""
        kept = set(list(ages)[-self.keep_snapshots :])
        for count in PERIODS_IN_WINDOW if self.undo_window else ():
            last_in_period = {age * count // self.undo_window: n for n, age in ages.items()}
            kept.update(list(last_in_period.values())[-PERIODS_KEPT:])
        return kept
