"""Vectors of any length, brought to the model's own width."""

from streamxml.kernels.hashing import mix
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import clear, normalise
from streamxml.kernels.types import Floats, f32, u64


@routine
def fit(given: Floats, out: Floats) -> bool:
    """Write a vector to `out` at unit length. Return False for one of zeros, which says nothing.

    A shorter one is repeated as often as it fits whole, which keeps its cosines. A longer one is
    folded with random signs, which moves them by about 1 / √width.
    """
    largest = f32(0)
    for value in given:
        largest = max(largest, abs(value))
    clear(out)
    if largest == 0:
        return False
    for copy in range(len(out) // len(given)):
        part = out[copy * len(given) :]
        for j in range(len(given)):
            part[u64(j)] = given[u64(j)] / largest
    for j in range(len(given) if len(given) > len(out) else 0):
        out[j % len(out)] += given[j] / (largest if mix(j) & u64(1) else -largest)
    normalise(out)
    return True
