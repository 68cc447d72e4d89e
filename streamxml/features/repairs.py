"""Let the rare words of a short text stand for the known words that they may be.

The word as it was typed stays a token too, so a new word that only resembles another is learned.
"""

from streamxml.features import spelling
from streamxml.features.counts import Counts, count_of
from streamxml.features.spelling import NONE, Spellings
from streamxml.features.text import JOINED, SPACE
from streamxml.features.tokens import FAINT
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import log
from streamxml.kernels.types import Bytes, Keys, Record, Records, f32

MAX_ADDED_TOKENS = 16

_MAX_SEARCHES = 6
_SURE_SIZE, _DOUBT_BY_BYTE = f32(8), f32(0.1)
"""A shorter word is more often one letter from another by chance."""
_CHANCE_SHARE = f32(1e-4)
"""A known word that is in this share of events is as likely to be near by chance as by a typo."""
_SEEN_CREDIT = f32(0.5)
"""For a word that has been learned once as it is typed."""
_TYPED_SHARE = f32(0.6)


@routine
def repair(
    spellings: Spellings,
    counts: Counts,
    text: Bytes,
    words: Records,
    tokens: Records,
    keys: Keys,
    clock: int,
    trust: float,
) -> int:
    """Add to `tokens`, which has one for each of `words` and room for more. Return how many."""
    size, searches = len(words), 0
    for i in range(len(words)):
        word, token, before = words[i], tokens[i], tokens[max(i - 1, 0)]
        if token.focus < FAINT or size + 2 > len(words) + MAX_ADDED_TOKENS:
            continue
        has_unknown = min(before.count, token.count) == 0
        if i and (word.gap == JOINED or (word.gap == SPACE and has_unknown)):
            whole = spelling.joined(spellings, text, words[i - 1], word)
            if whole != NONE:
                known = spellings.entries[whole]
                _add(tokens[size], known, token, token.focus)
                size += 1
                share = _typed_share(count_of(counts, known.key), clock)
                before.focus *= f32(1) if before.count else share
                token.focus *= f32(1) if token.count else share
                continue
        if token.count <= 1 and searches < _MAX_SEARCHES and not word.unspaced:
            searches += 1
            entries = spelling.nearest(spellings, counts, text, word, keys), NONE
            if entries[0] == NONE:
                entries = spelling.parts(spellings, counts, text, word, keys)
            for entry in entries:
                if entry != NONE:
                    known = spellings.entries[entry]
                    size += _stand_in(counts, known, word, token, tokens[size], clock, trust)
    return size


@routine
def _stand_in(
    counts: Counts,
    known: Record,
    word: Record,
    token: Record,
    spare: Record,
    clock: int,
    trust: float,
) -> bool:
    """Credit a known word for a rare one, using a spare token. Return whether it is credible."""
    count = count_of(counts, known["key"])
    credit = trust * count / (count + _CHANCE_SHARE * f32(clock))
    if not word["digits"]:
        credit *= f32(1) - _DOUBT_BY_BYTE * max(_SURE_SIZE - f32(word["size"]), f32(0))
    if token["count"]:
        credit *= _SEEN_CREDIT
    if credit < FAINT:
        return False
    if token["key"] != word["key"]:  # The first part of a compound has taken its place.
        _add(spare, known, token, token["focus"])
    elif token["count"]:
        _add(spare, known, token, token["focus"] * credit)
    else:
        # The known word takes its place, and so makes the pairs.
        typed = max(credit * _typed_share(count, clock), f32(1) - credit)
        _add(spare, word, token, token["focus"] * typed)
        token["focus"] *= credit
        _spell(token, known)
    return True


@routine
def _typed_share(known_count: float, clock: int) -> float:
    """Return the focus that keeps an unknown word's great IDF from outweighing a known word's."""
    return _TYPED_SHARE * (f32(1) - log(known_count + f32(1)) / (log(f32(clock + 1)) + f32(1)))


@routine
def _add(token: Record, spelled: Record, beside: Record, focus: float) -> None:
    _spell(token, spelled)
    token["focus"], token["position"], token["aside"] = focus, beside["position"], True


@routine
def _spell(token: Record, spelled: Record) -> None:
    token["key"] = spelled["key"]
    token["stem"] = spelled["stem"]
    token["prefix"] = spelled["prefix"]
