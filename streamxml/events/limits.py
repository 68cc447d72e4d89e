"""How large one record may be. Each limit is far above real use."""

from streamxml.errors import InputError

MAX_RECORD_BYTES = 8 * 2**20
MAX_NESTING = 64
MAX_TEXT_CHARS = 1_000_000
MAX_FEATURES = 100_000
MAX_LABELS = 10_000
"""In each of `labels`, `rejected`, `known`, `allow` and `deny`."""
MAX_NAME_CHARS = 1_000
"""Of an id, a tenant, a label or a feature's name."""
MAX_VECTOR_NUMBERS = 16_384
MAX_WORKBOOK_BYTES = 512 * 2**20
"""Unpacked."""


def check_size(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what} has {size:,} {unit}; the limit is {limit:,}")
