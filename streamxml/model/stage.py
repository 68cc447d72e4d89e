"""Some sources, and the blender or calibrator that turns their signals into one logit."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from streamxml.learners.base import Learner
from streamxml.learners.minibatch import Minibatch
from streamxml.model.blender import Blender
from streamxml.model.calibrator import Calibrator


class Stage:
    """Its sources' signals take the columns from `first` on, and its logit the next one, `output`.

    A later stage corrects the logit of the one before it, which is in the column before `first`.
    """

    def __init__(
        self,
        learners: Sequence[Learner],
        first: int,
        make_combiner: Callable[[int], Blender | Calibrator],
    ) -> None:
        self.learners, self.first = learners, first
        *self.columns, self.output = accumulate((each.signals for each in learners), initial=first)
        anchors = [at for at, each in zip(self.columns, learners, strict=True) if each.anchors]
        self.anchor = first - 1 if first else max(anchors, default=0)
        self._sources = list(zip(learners, self.columns, strict=True))[0 if first else 1 :]
        self.combiner = make_combiner(self.output - first)

    def score(self, batch: Minibatch) -> None:
        """Run the sources and then the combiner. The model's first source has run already."""
        if batch.anchor != self.anchor:
            batch = batch._replace(anchor=self.anchor)
        for learner, column in self._sources:
            learner.step(batch, column)
        self.combiner.step(batch, self.first)
