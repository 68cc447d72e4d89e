"""Names for the arrays that kernels take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.uint32]
"""Numbers of features or labels. Unsigned, which spares each use a test for a negative index."""
Ints: TypeAlias = NDArray[np.int32]
Keys: TypeAlias = NDArray[np.uint64]
Longs: TypeAlias = NDArray[np.int64]
Records: TypeAlias = NDArray[Any]
"""A structured array. Kernels read its fields as attributes."""
Record: TypeAlias = Any

# Widths matter inside kernels, where a Python literal would widen the arithmetic to 64 bits.
# To the type checker these are plain numbers.
f32: Any = np.float32
u32: Any = np.uint32
u64: Any = np.uint64
i64: Any = np.int64


def record(**fields: Any) -> np.dtype:
    """Return the dtype of a C-like struct."""
    return np.dtype(list(fields.items()), align=True)
