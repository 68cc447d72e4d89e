"""The contract that every learner keeps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from streamxml.kernels.arena import Arena, Extent
from streamxml.kernels.hashing import label_keys
from streamxml.kernels.tenancy import Tenancy
from streamxml.kernels.types import Array, Ids, Keys, Longs, Record, record
from streamxml.learners.minibatch import Minibatch

Rate = Annotated[float, msgspec.Meta(gt=0, le=100)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1024)]

GRACE = 1000
"""When memory is full, what has the least `use / (GRACE + events since its last use)` goes. The
constant keeps a burst of novelties from pushing out what is in steady use."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of each learner's settings. Users reach a field as `--set LEARNER.FIELD=VALUE`."""

    def as_record(self) -> Record:
        """Return the numbers and flags as a record, whose fields kernels read by name."""
        kinds = {bool: np.bool_, int: np.int64, float: np.float32}
        values = {k: v for k, v in msgspec.structs.asdict(self).items() if type(v) in kinds}
        dtype = record(**{name: kinds[type(value)] for name, value in values.items()})
        return np.array([tuple(values.values())], dtype)[0]


@dataclass(frozen=True)
class Space:
    """Where a learner gets its arrays, and what it may know of the model around it.

    Rows of an array `per` feature or label are zeroed when those are evicted. A learner that
    keeps their numbers anywhere else must listen, with `labels.on_clear` or `features.on_clear`. A
    whole batch is numbered before any of it is learned, so some numbers belong to later rows: a
    label that a learner has not been taught must not affect it.

    Each feature and each label belongs to one tenant, and `propose` refuses another's label.
    """

    arena: Arena
    tenancy: Tenancy
    name: str
    seed: int
    width: int
    """Of dense vectors, or 0 if the model takes none."""
    features: Extent
    labels: Extent
    feature_owners: Ids
    label_owners: Ids
    """The tenant of each feature and label. Both are empty in a model without tenants."""
    label_keys: Keys
    """By label: the hash of its name."""
    label_words: Ids
    """[label, NAME_WORDS]: the stems of its name, padded with zeros."""
    evicted: Longs
    """One counter, for entries that the learner drops for lack of memory."""

    def extent(self, name: str, share: float) -> Extent:
        """Start a set of the learner's own. Features and labels have a share of 1 each."""
        return self.arena.extent(f"{self.name}.{name}", share)

    def array(self, name: str, dtype: DTypeLike, *shape: int, per: Extent | None = None) -> Array:
        return self.arena.array(f"{self.name}.{name}", dtype, *shape, per=per)

    def by_tenant(self, name: str, dtype: DTypeLike, *shape: int) -> Array:
        """Return state of shape [tenant, *shape], for what is kept by neither feature nor label."""
        return self.tenancy.array(f"{self.name}.{name}", dtype, *shape)

    def scratch(self, dtype: DTypeLike, *shape: int, per: Extent | None = None) -> Array:
        return self.arena.scratch(dtype, *shape, per=per)

    def random(self, name: str = "random") -> Keys:
        """Return the saved state of a generator. Only learning may advance it."""
        state = self.array(name, np.uint64, 1)
        if self.arena.fresh:
            state[:] = label_keys([f"{self.name} {name} {self.seed}"])
        return state


class Learner(ABC):
    """A method that proposes and scores labels, alone or as one source of an ensemble.

    All state lives in arrays from the `Space`, so saving, loading and the memory budget need no
    code here. Results must not depend on how events are split into batches, a row's signals must
    not depend on its labels, and a row that only predicts must leave the state as it was.
    """

    Settings: ClassVar[type[Settings]] = Settings
    signals: ClassVar[int] = 1
    """Columns that it writes. The first is its score, best on the scale of a logit."""
    anchors: ClassVar[bool] = False
    """Whether a blender should start from its score. Without one such, it takes the first."""
    proposals: int = 0
    """The most candidates that it adds to a row, unless `Minibatch.depth` is larger."""

    @abstractmethod
    def __init__(self, settings: Any, space: Space) -> None: ...

    @abstractmethod
    def step(self, batch: Minibatch, column: int) -> None:
        """For each row in order: propose, write signals from `column` on, and then learn."""

    def prune(self, threshold: float) -> None:  # noqa: B027
        """Drop weights smaller than this, to make a compact copy for predicting."""
