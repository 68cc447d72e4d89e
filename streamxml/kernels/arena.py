"""Flat arrays under one memory budget.

Every array is reserved at its final size and filled from the front. The system provides a page
only when it is first written, so a small model is small, and growing never copies. Zero is the
untrained value of everything.
"""

import bisect
import contextlib
import math
import mmap
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from streamxml.errors import SettingsError, StateError
from streamxml.kernels.types import Array, Flags, Longs

T = TypeVar("T")

_HUGE_PAGE = 2 << 20
_MIN_ROWS = 16
_MAX_ROWS = (1 << 28) - 2


class ModelTooLargeError(StateError):
    """A saved model does not fit in the budget. It would in `needed` bytes."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"the saved model needs {needed:,} bytes: raise --memory")
        self.needed = needed


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike, patchy: bool = False) -> Array:
    """Return page-aligned zeros that take no memory until they are written.

    `patchy` says that only a small part of each row will be, so that huge pages would be wasted.
    """
    if sys.platform == "win32":
        raise SettingsError("streamxml runs on Linux and macOS: on Windows, use WSL or Docker")
    count = math.prod(shape)
    size = max(1, count * np.dtype(dtype).itemsize)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size > 4 * _HUGE_PAGE and not patchy:
        # Huge pages speed up random access. The first stretch goes without, to start small.
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE // 2)
    return np.frombuffer(pages, dtype, count).reshape(shape)


@dataclass(eq=False)
class Extent:
    """A growing set of things, such as labels or tree nodes. Arrays hold one row for each."""

    share: float
    capacity: int
    used: Longs
    """One number, which kernels advance: only the rows before it are saved."""
    row_bytes: int = 0
    arrays: list[Array] = field(default_factory=list)
    listeners: list[Callable[[Flags], None]] = field(default_factory=list)

    def on_clear(self, forget: Callable[[Flags], None]) -> None:
        """Have `forget` drop every mention of the flagged members, whose numbers will be reused."""
        self.listeners.append(forget)

    def clear(self, gone: Flags) -> None:
        """Tell the listeners, and then zero the flagged rows of every array."""
        for forget in self.listeners:
            forget(gone)
        for array in self.arrays:
            _live(array, self)[gone] = 0


class Arena:
    """Hands out arrays, and knows which parts of them are a model's state."""

    def __init__(
        self, capacities: Mapping[str, int], saved: Mapping[str, Array] | None, adopt: bool
    ) -> None:
        self._capacities = capacities
        self._saved = saved
        self._adopt = adopt
        self._extents: dict[str, Extent] = {}
        self._state: dict[str, tuple[Array, Extent | None]] = {}
        self._fixed_bytes = 0

    @classmethod
    def plan(
        cls,
        build: Callable[["Arena"], T],
        memory: int,
        saved: Mapping[str, Array] | None = None,
        adopt: bool = False,
    ) -> tuple["Arena", T]:
        """Call `build` once to learn what it needs, and again with the budget divided up.

        Arrays start as copies of `saved` ones, or with `adopt` as those very arrays, which then
        have no room to grow.
        """
        survey = cls({}, None, False)
        build(survey)
        if saved is not None and not adopt and memory < (needed := survey._need(saved)):
            raise ModelTooLargeError(needed)
        arena = cls(survey._divide(memory), saved, adopt)
        built = build(arena)
        if saved is not None and (extra := saved.keys() - arena._state.keys()):
            raise StateError(f"the saved model has a part that these settings lack: {min(extra)}")
        return arena, built

    @property
    def fresh(self) -> bool:
        """Whether arrays start as zeros, as opposed to saved ones."""
        return self._saved is None

    def _divide(self, memory: int) -> dict[str, int]:
        """Return the rows that each extent gets of a budget."""
        capacities = {name: self._capacity(e, memory) for name, e in self._extents.items()}
        if min(capacities.values()) < _MIN_ROWS:
            raise SettingsError(f"memory is too small: {memory:,} bytes cannot hold this model")
        return capacities

    def _capacity(self, extent: Extent, memory: int) -> int:
        per_share = (memory - self._fixed_bytes) / sum(e.share for e in self._extents.values())
        return min(int(per_share * extent.share / extent.row_bytes), _MAX_ROWS)

    def _need(self, saved: Mapping[str, Array]) -> int:
        """Return the least budget that gives every extent room for its saved rows."""

        def fits(memory: int) -> bool:
            return all(
                self._capacity(extent, memory) >= max(_MIN_ROWS, *saved.get(f"{name}.used", [0]))
                for name, extent in self._extents.items()
            )

        return bisect.bisect_left(range(sys.maxsize), True, key=fits)

    def extent(self, name: str, share: float) -> Extent:
        """Start a set whose arrays together get this share of the budget, relative to others."""
        used = self.array(f"{name}.used", np.int64, 1)
        capacity = self._capacities.get(name, _MIN_ROWS)
        if self._adopt:
            capacity = max(capacity, int(used[0]))
        elif not 0 <= used[0] <= capacity:
            raise StateError(f"the saved model is damaged: it has {used[0]:,} rows of {name}")
        self._extents[name] = Extent(share, capacity, used)
        return self._extents[name]

    def scratch(self, dtype: DTypeLike, *shape: int, per: Extent | None = None) -> Array:
        """Return working space, which counts against the budget and is not saved."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if per is None:
            self._fixed_bytes += size
            return lazy_zeros(shape, dtype)
        per.row_bytes += size
        return lazy_zeros((per.capacity, *shape), dtype)

    def array(self, name: str, dtype: DTypeLike, *shape: int, per: Extent | None = None) -> Array:
        """Return saved state of this shape, or with `per` one row of this shape per member."""
        assert name not in self._state, f"two arrays are named {name}"
        array = self.scratch(dtype, *shape, per=per)
        if self._saved is not None:
            live = _live(array, per)
            saved = self._saved.get(name)
            if saved is None or (saved.dtype, saved.shape) != (live.dtype, live.shape):
                raise StateError(f"the saved model's {name} does not match these settings")
            if self._adopt:
                array = saved.reshape(-1).view(dtype).reshape(len(saved), *array.shape[1:])
            else:
                live[...] = saved
        self._state[name] = array, per
        if per is not None:
            per.arrays.append(array)
        return array

    def optional(self, name: str, dtype: DTypeLike, size: int) -> Array:
        """Return a few numbers of state, which are zeros if the saved model is older than they.

        They are outside the budget, so that such a model still fits in its own.
        """
        array = np.zeros(size, dtype)
        if self._saved is not None and name in self._saved:
            array[:] = self._saved[name]
        self._state[name] = array, None
        return array

    def state(self) -> dict[str, Array]:
        """Return views of the parts in use. Records appear as rows of bytes."""
        return {name: _live(*entry) for name, entry in self._state.items()}


def _live(array: Array, extent: Extent | None) -> Array:
    part = array if extent is None else array[: extent.used[0]]
    return part[..., np.newaxis].view(np.uint8) if part.dtype.names else part
