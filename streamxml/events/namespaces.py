"""Inside an engine with tenants, each id and label begins with its tenant's namespace.

So whatever joins, renames or counts by name keeps tenants apart, with no code of its own for them.
A namespace is the tenant's number in five control characters, which no tokeniser takes for a word.
"""

import re
from collections.abc import Sequence

import numpy as np

from streamxml.kernels.types import Ids

WIDTH = 5
MAX_TENANTS = 16**WIDTH - 1
DIGITS = "".join(map(chr, range(0x10, 0x20)))

_HEX = "0123456789abcdef"
_FROM_HEX, _TO_HEX = str.maketrans(_HEX, DIGITS), str.maketrans(DIGITS, _HEX)
_BEFORE_EACH_NAME = re.compile(f"(?<![^\0])[{DIGITS}]{{{WIDTH}}}".encode())


def namespace(number: int) -> str:
    return f"{number:0{WIDTH}x}".translate(_FROM_HEX)


def namespace_of(name: str) -> str:
    return name[:WIDTH]


def number_of(name: str) -> int:
    """Return the tenant's number in a namespace, or in a name that begins with one."""
    return int(name[:WIDTH].translate(_TO_HEX), 16)


def tenant_numbers(namespaces: Sequence[object]) -> Ids:
    """Return the number in each of a batch's namespaces, or zeros if it has none."""
    if not any(namespaces):
        return np.zeros(len(namespaces), np.uint32)
    packed = "".join(map(str, namespaces)).encode()
    digits = np.frombuffer(packed, np.uint8).reshape(-1, WIDTH) - ord(DIGITS[0])
    return (digits @ 16 ** np.arange(WIDTH)[::-1]).astype(np.uint32)


def local(name: str) -> str:
    """Return a name without its namespace."""
    return name[WIDTH:]


def local_names(spelled: bytes) -> bytes:
    """Return NUL-terminated names without their namespaces."""
    return _BEFORE_EACH_NAME.sub(b"", spelled)
