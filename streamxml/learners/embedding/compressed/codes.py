"""Random codes of unit length, drawn from the hash of a label's name.

The entries of a code of length m are ±1/√m. It is stored as their signs, in m/32 words.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from streamxml.errors import SettingsError
from streamxml.kernels.hashing import combine, label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.simd import LANES, instruction, load, splat, store, total
from streamxml.kernels.types import Floats, Keys, f32, u32, u64
from streamxml.learners.base import Space

Codes: TypeAlias = NDArray[np.uint32]


class Codebook(NamedTuple):
    codes: Codes
    """[label, words]. A code is drawn at its label's first example, and outlasts a rename."""
    keys: Keys
    salt: int


def make_codebook(space: Space, length: int) -> Codebook:
    codes = space.array("codes", np.uint32, length // LANES, per=space.labels)
    return Codebook(codes, space.label_keys, u64(space.seed % 2**64))


def label_codes(names: Sequence[str], length: int, seed: int = 0) -> Codes:
    """Return the code of each label, one to a row. `length` is a multiple of 32."""
    if length <= 0 or length % LANES:
        raise SettingsError(f"the code length is {length}: it must be a multiple of {LANES}")
    codes = np.empty((len(names), length // LANES), np.uint32)
    _assign_all(Codebook(codes, label_keys(names), u64(seed % 2**64)))
    return codes


def expand(codes: Codes) -> Floats:
    """Return codes as rows of numbers. The sum of a label set's rows is its measurement."""
    signs = np.unpackbits(codes.astype("<u4").view(np.uint8), axis=-1, bitorder="little")
    return np.where(signs, f32(1), f32(-1)) / np.sqrt(f32(signs.shape[-1]))


@routine
def assign(codebook: Codebook, label: int) -> None:
    """Draw a label's code from its key."""
    code = codebook.codes[label]
    for word in range(len(code)):
        code[word] = u32(combine(combine(codebook.keys[label], codebook.salt), word))


@kernel
def _assign_all(codebook: Codebook) -> None:
    """Fill `codes`, of shape [labels, words], from `keys`, of shape [labels]."""
    for label in range(len(codebook.keys)):
        assign(codebook, label)


@routine
def correlate(code: Codes, vector: Floats) -> float:
    """Return the dot product of a code and a vector."""
    sums = splat(0)
    for word in range(len(code)):
        sums += _signed(load(vector, word * LANES), code[word])
    return total(sums) / np.sqrt(f32(len(vector)))


@routine
def add_code(vector: Floats, amount: float, code: Codes) -> None:
    entries = splat(f32(amount) / np.sqrt(f32(len(vector))))
    for word in range(len(code)):
        store(vector, word * LANES, load(vector, word * LANES) + _signed(entries, code[word]))


@routine
def overlap(first: Codes, second: Codes) -> float:
    """Return the dot product of two codes."""
    differences = 0
    for word in range(len(first)):
        differences += _ones(u32(first[word] ^ second[word]))
    return 1 - 2 * differences / (len(first) * LANES)


@instruction
def _signed(_: Any, vector: Any, word: Any) -> Any:
    """Return a vector, negated in the lanes whose bit of a 32-bit word is 0."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(bits, args[0], builder.fneg(args[0]))

    return vector(vector, types.uint32), generate


@instruction
def _ones(_: Any, word: Any) -> Any:
    """Return how many bits of a 32-bit word are 1."""
    return types.int32(types.uint32), lambda _, builder, __, args: builder.ctpop(args[0])
