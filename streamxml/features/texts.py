"""A batch's texts, read into words once for each analyser that some model has."""

from typing import NamedTuple

import numpy as np

from streamxml.features.folding import fold
from streamxml.features.text import WORD, read_layout, read_words
from streamxml.kernels.hashing import pack_strings
from streamxml.kernels.jit import kernel
from streamxml.kernels.types import Bytes, Longs, Records


class Words(NamedTuple):
    text: Bytes
    """Every text, folded and NUL-terminated."""
    words: Records
    starts: Longs
    """Event i has the words from `starts[i]` to `starts[i + 1]`."""
    longest: int
    names: Bytes
    """The labels' names, folded. A model reads the name of a label that is new to it."""
    name_starts: Longs


class Texts:
    def __init__(self, texts: list[str], names: Bytes, name_starts: Longs) -> None:
        """`names` has the NUL-terminated names of the batch's labels, at `name_starts`."""
        self._texts, self._names, self._name_starts = texts, names, name_starts
        self._read: dict[int, Words] = {}

    def words(self, analyser: int) -> Words:
        if analyser not in self._read:
            text = _folded(self._texts, analyser)
            # A word takes two bytes at least, with what ends it.
            words = np.empty(len(text) // 2 + 1, WORD)
            starts = np.zeros(len(self._texts) + 1, np.int64)
            longest = _read_texts(text, words, starts)
            names = _folded_names(self._names, self._name_starts, analyser)
            self._read[analyser] = Words(text, words, starts, longest, *names)
        return self._read[analyser]


def _folded(texts: list[str], analyser: int) -> Bytes:
    """Return the texts folded, with a NUL after each and none inside."""
    texts = [text if text.isascii() else fold(text, analyser) for text in texts]
    if "\0" in "".join(texts):
        texts = [text.replace("\0", " ") for text in texts]
    return pack_strings(texts)


def _folded_names(names: Bytes, starts: Longs, analyser: int) -> tuple[Bytes, Longs]:
    if (packed := names.tobytes()).isascii():
        return names, starts
    folded = _folded(packed.decode().split("\0")[:-1], analyser)
    numbers = np.searchsorted(np.flatnonzero(names == 0), starts)
    return folded, np.concatenate([[0], np.flatnonzero(folded == 0) + 1])[numbers]


@kernel
def _read_texts(texts: Bytes, words: Records, starts: Longs) -> int:
    """Read NUL-terminated texts into `words`, and fill `starts`, of shape [texts + 1].

    Return the most words in one text.
    """
    at = longest = 0
    for i in range(len(starts) - 1):
        count, following = read_words(texts, at, words[starts[i] :])
        starts[i + 1] = starts[i] + count
        read_layout(texts, at, words[starts[i] : starts[i + 1]])
        at, longest = following, max(longest, count)
    return longest
