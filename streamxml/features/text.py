"""Text to the keys of its words.

ASCII goes straight to the compiled reader. Other text is first folded with the standard library's
Unicode tables, after which the reader needs none of its own.
"""

import re
import unicodedata

import numpy as np

from streamxml.kernels.hashing import EMPTY_HASH, absorb, mix
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Bytes, Records, record, u64

WORD = record(key=np.uint64, stem=np.uint64, prefix=np.uint64, unspaced=np.bool_)
"""A word's key, the same without a plural or version ending, and the key of its first letters
(0 for a short word). In a script without spaces each character is a word."""

PREFIX_BYTES = 5

_END, _SPACE, _SYMBOL, _DIGIT, _LETTER, _UNSPACED_MARK = range(6)
_MARK = "\x01"
"""Put by `fold` before each character of a script without spaces."""
UNSPACED = (
    (0x0E00, 0x0FFF),  # Thai, Lao, Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x31FF),  # kana, Bopomofo
    (0x3400, 0x9FFF),  # Han
    (0xAC00, 0xD7AF),  # Hangul, where particles join the word
    (0x20000, 0x3FFFF),  # rarer Han
)
"""The code points of scripts that put no space between words."""
_NOT_ASCII = re.compile(r"[^\0-\x7f][^\0-\x7f]{0,255}")
"""A bounded run, since normalising a long one of combining marks takes quadratic time."""
_ACCENTS = dict.fromkeys(range(0x0300, 0x0370))
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_MAX_REMEMBERED = 1 << 15
_SIGNS = (ord("+"), ord("#"))
_PLURAL = ord("s")


def _kind(byte: int) -> int:
    char = chr(byte)
    if byte >= 0x80 or char.isalpha():
        return _LETTER
    if char.isdigit():
        return _DIGIT
    if byte > 0x20:
        return _SYMBOL
    return {"\0": _END, _MARK: _UNSPACED_MARK}.get(char, _SPACE)


_KINDS = np.array([_kind(byte) for byte in range(256)], np.uint8)
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)


class _Folding(dict[int, str]):
    """A `str.translate` table that works out each character when it first appears."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        category = unicodedata.category(char)
        if point < 0x80:
            folded = char
        elif category == "Cf" or point in _VARIATION_SELECTORS:
            folded = ""
        elif category[0] == "S":
            folded = f" {char} "
        elif category[0] in "CPZ":
            folded = " "
        elif any(low <= point <= high for low, high in UNSPACED):
            folded = f"{_MARK}{char} "
        else:
            bare = unicodedata.normalize("NFD", char.casefold()).translate(_ACCENTS)
            folded = unicodedata.normalize("NFC", bare)
        if len(self) < _MAX_REMEMBERED:
            self[point] = folded
        return folded


_FOLDING = _Folding()


def fold(text: str) -> str:
    """Return text without differences of Unicode form, accent or case outside ASCII."""
    return text if text.isascii() else _NOT_ASCII.sub(_fold_run, text)


def _fold_run(run: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", run[0]).translate(_FOLDING)


@routine
def _is_alphanumeric(byte: int) -> bool:
    return (_KINDS[byte] == _LETTER) | (_KINDS[byte] == _DIGIT)


@routine
def read_words(text: Bytes, at: int, words: Records) -> tuple[int, int]:
    """Read the folded, NUL-terminated string at `text[at]` into `words`, as far as they reach.

    A word is a run of letters and digits with any `+` or `#` that ends it, as in `c++`, or a run
    of symbols that stands alone, as in `->`. Return the number of words and where the next string
    starts.
    """
    count, before = 0, _SPACE
    while text[u64(at)]:
        kind = _KINDS[text[u64(at)]]
        if kind in (_SPACE, _UNSPACED_MARK) or count == len(words):
            before = kind
            at += 1
            continue
        word = words[u64(count)]
        word.unspaced = before == _UNSPACED_MARK
        if kind == _SYMBOL:
            at = _read_symbols(text, at, word)
            count += before == _SPACE and _KINDS[text[u64(at)]] <= _SPACE
        else:
            at = _read_letters(text, at, word)
            count += 1
        before = kind
    return count, at + 1


@routine
def _read_symbols(text: Bytes, at: int, word: Records) -> int:
    state = EMPTY_HASH
    while _KINDS[text[u64(at)]] == _SYMBOL:
        state = absorb(state, text[u64(at)])
        at += 1
    word["key"] = word["stem"] = mix(state)
    word["prefix"] = 0
    return at


@routine
def _read_letters(text: Bytes, at: int, word: Records) -> int:
    start, state, stem, prefix = at, EMPTY_HASH, EMPTY_HASH, EMPTY_HASH
    while _is_alphanumeric(text[u64(at)]):
        byte = _LOWER[text[u64(at)]]
        state = absorb(state, byte)
        at += 1
        ending = (at - start > 3) & ((byte == _PLURAL) | (_KINDS[byte] == _DIGIT))
        stem = stem if ending & (_KINDS[text[u64(start)]] == _LETTER) else state
        prefix = state if at - start <= PREFIX_BYTES else prefix
    word["prefix"] = mix(~prefix) if at - start >= PREFIX_BYTES else u64(0)
    stop = at
    while text[u64(stop)] in _SIGNS:
        stop += 1
    if not _is_alphanumeric(text[u64(stop)]):
        while at < stop:
            stem = state = absorb(state, text[u64(at)])
            at += 1
    word["key"] = mix(state)
    word["stem"] = mix(stem)
    return at
