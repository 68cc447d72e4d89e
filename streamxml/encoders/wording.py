"""What an encoder is given to read, of a text and of a label's name.

A vector is an average, so whatever is left in a text dilutes it.
"""

import re

from streamxml.events import namespaces

MAX_CHARACTERS = 16_384
_QUOTED_LINE = re.compile(r"^[ \t]*>.*", re.MULTILINE)
_ID = re.compile(
    r"""\b(?= [a-z]*+ \d )
        (?: [\da-f]{8} (?: -[\da-f]{4} ){3} -[\da-f]{12}  # A UUID.
          | [\da-f]{12,}                                  # A hash or a long number.
          | (?= \w{8} ) [a-z]*+ (?: \d++ [a-z]++ ){2,} \d*+  # Letters and digits in turn.
        )\b""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_JOINS = re.compile(r"[\s_-]+|(?<=[a-z]{2})(?=[A-Z][a-z])")


def own_words(text: str) -> str:
    """Return a text without quoted lines and machine-made ids, unless it has nothing else."""
    text = text[:MAX_CHARACTERS]
    unquoted = _QUOTED_LINE.sub("", text).strip() or text.strip()
    return _ID.sub("", unquoted).strip() or unquoted


def spoken(label: str) -> str:
    """Return `card_declined`, `card-declined` or `cardDeclined` as two words."""
    label = label.lstrip(namespaces.DIGITS)
    return _JOINS.sub(" ", label).strip() or label
