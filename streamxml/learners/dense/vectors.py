"""Vectors of any length, brought to the model's own width."""

from streamxml.kernels.hashing import combine, mix
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import clear, normalise
from streamxml.kernels.types import Floats, f32, u64


@routine
def fit(given: Floats, out: Floats, tenant: int) -> bool:
    """Write a vector to `out` at unit length. Return False for one of zeros, which says nothing.

    A shorter one is repeated as often as it fits whole, which keeps its cosines. A longer one is
    folded with random signs, which moves them by about 1 / √width.

    Each tenant's vectors get signs of their own. That keeps the cosines among them, and leaves them
    near 0 with any other tenant's.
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
    for j in range(len(out) if tenant else 0):
        out[j] = -out[j] if combine(tenant, j // 64) >> u64(j % 64) & u64(1) else out[j]
    normalise(out)
    return True
