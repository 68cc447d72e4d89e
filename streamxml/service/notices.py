"""Say in the log when items or feedback go unlearned, or nothing is being published."""

import logging
import time

from streamxml.engine.report import Report
from streamxml.service.task import Task
from streamxml.state.checkpoint import WHOLE, TaskId

log = logging.getLogger(__name__)

FIRST_LOOK_SECONDS = 60.0
LONGEST_PAUSE_SECONDS = 900.0

_LOSSES = {
    "evicted": "held items or feedback evicted for lack of room (see --hold-disk)",
    "expired": "items that expired without feedback (see --hold-time)",
    "unmatched": "feedback whose item never came",
}
_WAITING = "feedback still waiting for its item (one that came with labels needs --upsert)"
_ABSTAINING = "%sno label is being published: %s"


def heading(task: TaskId) -> str:
    """Return how a log line about a task begins."""
    return "" if task is WHOLE else f"partition {task}: "


def _losses(now: Report, before: Report) -> dict[str, int]:
    """Return what has gone unlearned between two reports, by its description."""
    counts = {text: now.joins[name] - before.joins[name] for name, text in _LOSSES.items()}
    return {text: count for text, count in counts.items() if count > 0}


def log_totals(task: Task) -> None:
    """Log what went unlearned since this process started, for its closing summary."""
    report = task.report()
    counts = _losses(report, task.first_report) | {_WAITING: report.held_by_state["orphan"]}
    _log(task, counts, "in all")
    if report.abstaining:
        log.warning(_ABSTAINING, heading(task.id), report.abstaining)


class Notices:
    """Looks at the engine now and then, with a longer pause each time that losses go on."""

    def __init__(self) -> None:
        self._pause = FIRST_LOOK_SECONDS
        self._looked = time.monotonic()
        self._first: Report | None = None
        self._before: Report | None = None

    def look(self, task: Task) -> None:
        if time.monotonic() - self._looked < self._pause:
            return
        if task.first_report is not self._first:  # The task has been with another learner.
            self._first, self._before = task.first_report, None
        now, before = task.report(), self._before or task.first_report
        # Feedback often comes just before its item, so only what has waited a pause is news.
        waiting = min(now.held_by_state["orphan"], before.held_by_state["orphan"])
        counts = _losses(now, before) | {_WAITING: waiting}
        _log(task, counts, f"in the last {time.monotonic() - self._looked:.0f} s")
        was_abstaining = self._before and self._before.abstaining
        if now.abstaining and not was_abstaining:
            log.warning(_ABSTAINING, heading(task.id), now.abstaining)
        elif was_abstaining and not now.abstaining:
            published = "%slabels are being published, from a score of %.3f"
            log.info(published, heading(task.id), now.threshold)
        longer = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        self._pause = longer if any(counts.values()) else FIRST_LOOK_SECONDS
        self._looked, self._before = time.monotonic(), now


def _log(task: Task, counts: dict[str, int], when: str) -> None:
    for text, count in counts.items():
        if count:
            amount = f"{count:,}" if text == _WAITING else f"{count:,} {when}"
            log.warning("%s%s: %s", heading(task.id), text, amount)
