"""Small numerical routines, in single precision."""

import numpy as np

from streamxml.kernels.jit import routine
from streamxml.kernels.simd import LANES, bits_float, float_bits, load, splat, store, total
from streamxml.kernels.types import Floats, f32

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


@routine
def exp(x: float) -> float:
    """Return e^x to five digits, for x clipped to ±40. Inline, unlike the C library's."""
    power = min(max(f32(x), f32(-40)), f32(40)) * f32(1.442695)
    whole = np.floor(power)
    r = power - whole
    rest = f32(1) + r * (
        f32(0.69304484) + r * (f32(0.24128021) + r * (f32(0.05224247) + r * f32(0.01342668)))
    )
    return rest * bits_float(np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS))


@routine
def log(x: float) -> float:
    """Return ln x to within 0.0001, for a positive x. Inline, unlike the C library's."""
    bits = float_bits(f32(x))
    whole = f32((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS)
    one = _EXPONENT_BIAS << _MANTISSA_BITS
    r = bits_float(np.int32(bits & ((1 << _MANTISSA_BITS) - 1) | one)) - f32(1)
    rest = r * (f32(0.9974442) + r * (f32(-0.4712839) + r * (f32(0.2256685) - r * f32(0.0587527))))
    return whole * f32(0.6931472) + rest


@routine
def sigmoid(x: float) -> float:
    return f32(1) / (f32(1) + exp(-x))


@routine
def dot(a: Floats, b: Floats) -> float:
    """Return the dot product of two rows whose length is a multiple of `LANES`."""
    sums = splat(0)
    for j in range(0, len(a), LANES):
        sums += load(a, j) * load(b, j)
    return total(sums)


@routine
def add_scaled(target: Floats, scale: float, row: Floats) -> None:
    """Add `scale * row` to `target`, whose length is a multiple of `LANES`."""
    for j in range(0, len(target), LANES):
        store(target, j, load(target, j) + scale * load(row, j))


@routine
def set_scaled(target: Floats, scale: float, row: Floats) -> None:
    """Set `target`, whose length is a multiple of `LANES`, to `scale * row`."""
    for j in range(0, len(target), LANES):
        store(target, j, scale * load(row, j))


@routine
def length(row: Floats) -> float:
    """Return the Euclidean length of a row, which is never quite 0."""
    return np.sqrt(dot(row, row) + f32(1e-12))


@routine
def normalise(row: Floats) -> None:
    set_scaled(row, f32(1) / length(row), row)


@routine
def clear(row: Floats) -> None:
    """Zero a row whose length is a multiple of `LANES`."""
    for j in range(0, len(row), LANES):
        store(row, j, 0)
