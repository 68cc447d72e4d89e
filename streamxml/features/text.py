"""Folded text to the keys of its words, and how they are laid out."""

import numpy as np

from streamxml.kernels.hashing import EMPTY_HASH, absorb, mix
from streamxml.kernels.jit import routine
from streamxml.kernels.types import Bytes, Record, Records, i64, record, u64

WORD = record(
    key=np.uint64,
    stem=np.uint64,  # the key without a plural or version ending
    prefix=np.uint64,  # the key of its first letters, or 0 for a short word
    start=np.uint32,  # where its bytes are in the text
    size=np.uint32,
    digits=np.uint32,
    gap=np.uint8,  # what parts it from the word before
    quoted=np.bool_,  # whether its line starts with `>`
    unspaced=np.bool_,  # in a script without spaces, where each character is a word
)
JOINED, SPACE, CLAUSE, SENTENCE, LINE = range(5)
"""The gaps: one symbol as in `XR-200`, a space, a comma or a sudden capital, a stop, a newline."""

PREFIX_BYTES = 5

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
UNSPACED_MARK = "\x01"
"""Put by folding before each character of such a script."""
SENTENCE_MARK = "\x02"
"""Put by folding in place of another script's full stop."""

_END, _SPACE, _SYMBOL, _DIGIT, _LETTER, _UNSPACED_MARK = range(6)
_SIGNS = (ord("+"), ord("#"))
_PLURAL, _QUOTE, _NEWLINE = ord("s"), ord(">"), ord("\n")


def _kind(byte: int) -> int:
    char = chr(byte)
    if byte >= 0x80 or char.isalpha():
        return _LETTER
    if char.isdigit():
        return _DIGIT
    if byte > 0x20:
        return _SYMBOL
    return {"\0": _END, UNSPACED_MARK: _UNSPACED_MARK}.get(char, _SPACE)


def _gap(byte: int) -> int:
    gaps = {"\n": LINE, f".!?{SENTENCE_MARK}": SENTENCE, ",;:[]": CLAUSE}
    return next((gap for chars, gap in gaps.items() if chr(byte) in chars), SPACE)


_KINDS = np.array([_kind(byte) for byte in range(256)], np.uint8)
_GAPS = np.array([_gap(byte) for byte in range(256)], np.uint8)
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)


@routine
def lower(text: Bytes, at: int) -> int:
    return _LOWER[text[u64(at)]]


@routine
def is_digit(text: Bytes, at: int) -> bool:
    return _KINDS[text[u64(at)]] == _DIGIT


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
        word.start, word.unspaced = at, before == _UNSPACED_MARK
        if kind == _SYMBOL:
            at = _read_symbols(text, at, word)
            count += before == _SPACE and _KINDS[text[u64(at)]] <= _SPACE
        else:
            at = _read_letters(text, at, word)
            count += 1
        word.size = at - word.start
        before = kind
    return count, at + 1


@routine
def _read_symbols(text: Bytes, at: int, word: Record) -> int:
    state = EMPTY_HASH
    while _KINDS[text[u64(at)]] == _SYMBOL:
        state = absorb(state, text[u64(at)])
        at += 1
    word["key"] = word["stem"] = mix(state)
    word["prefix"] = word["digits"] = 0
    return at


@routine
def _read_letters(text: Bytes, at: int, word: Record) -> int:
    start, state, stem, prefix, digits = at, EMPTY_HASH, EMPTY_HASH, EMPTY_HASH, 0
    while _is_alphanumeric(text[u64(at)]):
        byte = lower(text, at)
        state = absorb(state, byte)
        at += 1
        digits += _KINDS[byte] == _DIGIT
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
    word["key"], word["stem"], word["digits"] = mix(state), mix(stem), digits
    return at


@routine
def read_layout(text: Bytes, at: int, words: Records) -> None:
    """Set `gap` and `quoted` for the words of the string at `text[at]`."""
    line_start, quoted, was_capital = True, False, True
    for word in words:
        start, gap = i64(word.start), SPACE
        for between in range(at, start + 1):
            byte = text[u64(between)]
            gap = max(gap, _GAPS[byte])
            if byte == _NEWLINE:
                line_start = True
            elif line_start and _KINDS[byte] != _SPACE:
                line_start, quoted = False, byte == _QUOTE
        capital = lower(text, start) != text[u64(start)]
        if start == at + 1 and _KINDS[text[u64(at)]] == _SYMBOL:
            gap = JOINED
        elif capital and not was_capital:
            gap = max(gap, CLAUSE)
        word.gap, word.quoted = gap, quoted
        at, was_capital = start + i64(word.size), capital
