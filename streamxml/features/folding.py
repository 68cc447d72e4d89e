"""Text outside ASCII, rewritten so that the compiled reader needs no Unicode tables."""

import re
import unicodedata
from collections.abc import Callable

from streamxml.features.text import SENTENCE_MARK, UNSPACED, UNSPACED_MARK

_NOT_ASCII = re.compile(r"[^\0-\x7f][^\0-\x7f]{0,255}")
"""A bounded run, since normalising a long one of combining marks takes quadratic time."""
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_MAX_REMEMBERED = 1 << 15
_ACCENTS = dict.fromkeys(range(0x0300, 0x0370))

_SCRIPTS_WITH_OPTIONAL_MARKS = ("ARABIC", "HEBREW", "SYRIAC", "COMBINING")
"""As names of characters begin. In Indic scripts and Thai a mark is a vowel, and stays."""
_MODIFIED_LATIN = re.compile(r"LATIN SMALL LETTER (?:DOTLESS |OPEN |BARRED )?([A-Z])(?: WITH .*)?")
_PLAIN_SPELLINGS = {
    "æ": "ae",
    "œ": "oe",
    "ð": "d",
    "þ": "th",
    "ŋ": "n",
    "ə": "e",
    "\N{ARABIC TATWEEL}": "",
    "\N{ARABIC LETTER ALEF WASLA}": "\N{ARABIC LETTER ALEF}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER AE}": "\N{ARABIC LETTER HEH}",
    "\N{ARABIC LETTER HEH GOAL}": "\N{ARABIC LETTER HEH}",
    "\N{MODIFIER LETTER APOSTROPHE}": " ",
}
_SENTENCE_ENDS = "。।؟۔"


def fold(text: str, analyser: int) -> str:
    """Return text without differences of Unicode form, accent or case outside ASCII."""
    return text if text.isascii() else _NOT_ASCII.sub(_FOLDINGS[analyser].fold_run, text)


def _without_accents(char: str) -> str:
    """The first analyser's folding, which saved states depend on."""
    point, category = ord(char), unicodedata.category(char)
    if point < 0x80:
        return char
    if category == "Cf" or point in _VARIATION_SELECTORS:
        return ""
    if category[0] == "S":
        return f" {char} "
    if category[0] in "CPZ":
        return " "
    if any(low <= point <= high for low, high in UNSPACED):
        return f"{UNSPACED_MARK}{char} "
    bare = unicodedata.normalize("NFD", char.casefold()).translate(_ACCENTS)
    return unicodedata.normalize("NFC", bare)


def _as_typed_plainly(char: str) -> str:
    """Also drop what people leave out when they type: strokes, vowel points, forms of a letter."""
    if char in _SENTENCE_ENDS:
        return SENTENCE_MARK
    if char.isdecimal():
        return str(int(char))
    parts = unicodedata.normalize("NFD", _without_accents(char))
    return unicodedata.normalize("NFC", "".join(map(_plain_letter, parts)))


def _plain_letter(char: str) -> str:
    name = unicodedata.name(char, "")
    if char.isascii() or "KATAKANA" in name:  # Its voicing marks are named COMBINING too.
        return char
    if unicodedata.category(char) == "Mn" and name.startswith(_SCRIPTS_WITH_OPTIONAL_MARKS):
        return ""
    if latin := _MODIFIED_LATIN.fullmatch(name):
        return latin[1].lower()
    return _PLAIN_SPELLINGS.get(char, char)


class _Folding(dict[int, str]):
    """A `str.translate` table that works out each character when it first appears."""

    def __init__(self, fold_character: Callable[[str], str]) -> None:
        self._fold_character = fold_character

    def __missing__(self, point: int) -> str:
        folded = self._fold_character(chr(point))
        if len(self) < _MAX_REMEMBERED:
            self[point] = folded
        return folded

    def fold_run(self, run: re.Match[str]) -> str:
        return unicodedata.normalize("NFKC", run[0]).translate(self)


_FOLDINGS = {1: _Folding(_without_accents), 2: _Folding(_as_typed_plainly)}
