"""Sizes and durations as people write them, such as 512MiB or 10m."""

import math
import re

from streamxml.errors import SettingsError

_BYTES = {"": 1.0, "b": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_size(size: str | float) -> int:
    """Return a number of bytes."""
    return int(_parse(size, _BYTES, "size, such as 512MiB or 2GiB"))


def parse_duration(duration: str | float) -> float:
    """Return a number of seconds."""
    return _parse(duration, _SECONDS, "duration, such as 30s or 7d")


def _parse(quantity: str | float, units: dict[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", str(quantity).strip().lower())
    if not match or match[2] not in units or math.isinf(float(match[1])):
        raise SettingsError(f"{quantity!r} is not a {expected}")
    return float(match[1]) * units[match[2]]
