"""Embeddings: a list of numbers, or base64 of little-endian float32."""

import base64
from contextlib import suppress
from typing import Any

import msgspec

from streamxml.codecs import convert
from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits

NUMBER_BYTES = 4


def to_vector(value: Any, length: int | None = None) -> bytes | None:
    """Return a vector's float32 bytes, or None if it is absent, empty or all zeros."""
    import numpy as np

    if value is None:
        return None
    with np.errstate(over="ignore"):
        try:
            raw = value if type(value) is bytes else _unpacked(value)
            numbers = np.frombuffer(raw, "<f4") if isinstance(raw, bytes) else np.array(raw, "<f4")
        except (ValueError, OverflowError):
            raise InputError(
                f"a vector is a list of numbers or base64 of float32, not {shown(value)}"
            ) from None
    limits.check_size("the vector", len(numbers), limits.MAX_VECTOR_NUMBERS, "numbers")
    if not np.isfinite(numbers).all():
        raise InputError("the vector holds a number that is not finite in float32")
    if not numbers.any():
        return None
    if length not in (None, len(numbers)):
        raise InputError(f"the vector has {len(numbers)} numbers, and earlier ones have {length}")
    return numbers.tobytes()


def _unpacked(value: Any) -> bytes | list[float]:
    if type(value) is not str:
        return msgspec.convert(value.tolist() if hasattr(value, "tolist") else value, list[float])
    if value.startswith(("[", "{")):  # As JSON, NumPy or PostgreSQL prints it in a cell.
        return list(map(float, value[1:-1].replace(",", " ").split()))
    return base64.b64decode(value, validate=True)


def to_label_vectors(value: Any, length: int | None) -> dict[str, bytes] | None:
    if value is None:
        return None
    if type(value) is not dict:
        raise InputError(f"'label_vectors' must be an object, not {shown(value)}")
    found = {convert.to_label("label_vectors", x): to_vector(value[x], length) for x in value}
    return {name: vector for name, vector in found.items() if vector} or None


def first_length(values: list[Any]) -> int | None:
    """Return how many numbers the first sound vector has."""
    for value in values:
        with suppress(InputError):
            if vector := to_vector(value):
                return len(vector) // NUMBER_BYTES
    return None
