"""The work that a batch of inputs comes to.

The engine decides everything about an input, in order, before any model runs. The models then take
the whole plan in one call. No decision depends on a ranking, so results do not depend on batching.
"""

import msgspec

from streamxml.engine.held import Held
from streamxml.events.event import Event


class Plan:
    def __init__(self, learned: int, learning: bool) -> None:
        self.learned = learned
        self._learning = learning
        self.steps: list[Event] = []
        """What the models predict and, where it has labels, learn."""
        self.published: list[tuple[int, int, int]] = []
        """The position among the inputs, the step and the model version of each prediction."""
        self.kept: list[tuple[int, Held]] = []
        """The steps whose rankings are held for feedback."""
        self.labels: list[list[str]] = []
        """The true labels of each event to score."""
        self.partial: list[bool] = []
        self.scored_steps: list[int] = []
        """The step that each is scored on, or 0 for one that is in `late`."""
        self.late: list[tuple[int, Held, bytes]] = []
        """The place in `labels`, the entry and the served ranking of those scored from the hold."""

    def step(self, event: Event, position: int | None = None) -> int:
        """Add a step and return its number. With a position, its prediction is published."""
        number = len(self.steps)
        if position is not None:
            self.published.append((position, number, self.learned))
        if event.labels is not None:
            if self._learning:
                self.learned += 1
            else:
                event = msgspec.structs.replace(event, labels=None)
        self.steps.append(event)
        return number

    def score(self, labels: list[str], partial: bool, step: int) -> None:
        self.labels.append(labels)
        self.partial.append(partial)
        self.scored_steps.append(step)

    def score_held(self, labels: list[str], partial: bool, entry: Held) -> None:
        self.late.append((len(self.labels), entry, entry.served))
        self.score(labels, partial, 0)


def labels_to_find(event: Event) -> list[str] | None:
    """Return the labels that a prediction is scored on, or None if the event gives no verdict."""
    labels = event.labels
    if labels and event.known:
        known = set(event.known)
        labels = [label for label in labels if label not in known]
    return None if event.partial and not labels else labels
