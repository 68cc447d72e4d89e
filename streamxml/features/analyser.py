"""A text's words to the tokens that one model takes from them, given what it has learned.

The first analyser takes each word as it is. The second lowers the focus of quoted lines, of ids and
of what surrounds the text's own part, and adds the known words that rare ones may stand for.
"""

from typing import NamedTuple

import numpy as np

from streamxml.features import focus, spelling
from streamxml.features.counts import Counts, count_in, count_of
from streamxml.features.courtesies import Courtesies, make_courtesies
from streamxml.features.repairs import repair
from streamxml.features.spelling import Spellings
from streamxml.features.text import SENTENCE
from streamxml.kernels import table
from streamxml.kernels.arena import Arena, Extent
from streamxml.kernels.hashing import mix
from streamxml.kernels.jit import routine
from streamxml.kernels.simd import prefetch
from streamxml.kernels.tenancy import Tenancy
from streamxml.kernels.types import Bytes, Keys, Record, Records, f32, i64, u64

_QUOTED_FOCUS = f32(0.15)
_ID_SIZE, _ID_DIGITS = 6, 3
_FREE_IDS = 2
"""When a text has more unknown ids than this, they share the focus of one word."""
_MAX_SENTENCES = 8
_SENTENCE_WORDS = 3
_FIXED_AT = 3
"""A sentence is fixed text once this many learned texts have had it beside others."""
_SHORT = 32
"""In a text with more words of its own, one misspelling does little harm, and is left as it is."""
_LOG_SHORT = f32(np.log(_SHORT))
_FILED_AT = (2, 8, 32, 128)
"""The counts at which a word is filed, each time taking its variants from rarer words."""
_YOUNG = 1000
"""Up to this many events, a word is filed when it is first seen."""


class Analyser(NamedTuple):
    version: int
    counts: Counts
    spellings: Spellings
    courtesies: Courtesies
    habits: Records
    """By tenant."""
    lead: int
    trust: float
    """The most credit that a known word gets for a rare one."""


def make_analyser(
    arena: Arena,
    tenancy: Tenancy,
    features: Extent,
    counts: Counts,
    version: int,
    lead: int,
    trust: float,
) -> Analyser:
    if version == 1:
        spellings, habits = spelling.no_spellings(), np.zeros(1, focus.HABITS)
    else:
        spellings = spelling.make_spellings(arena, tenancy, features, counts)
        habits = tenancy.array("features.habits", focus.HABITS)
    return Analyser(version, counts, spellings, make_courtesies(), habits, lead, f32(trust))


@routine
def analyse(
    analyser: Analyser,
    text: Bytes,
    words: Records,
    tokens: Records,
    keys: Keys,
    clock: int,
    events: int,
    learn: bool,
) -> int:
    """Fill `tokens`, and return how many. They are the same whether or not the text is learned.

    `keys` is working space. The model has learned `clock` events, of which `events` were the
    present tenant's.
    """
    as_typed = tokens[: len(words)]
    for i in range(len(words)):
        _take(as_typed[i], words[i], i)
    if analyser.version == 1 or len(words) == 0:
        return len(words)

    counts, habits = analyser.counts, analyser.habits[table.entered(analyser.counts.table)]
    _look_up(counts, as_typed)
    _dim_ids_and_quotes(words, as_typed)
    sentences = _mark_fixed_sentences(counts, as_typed, keys)
    focus.narrow(habits, counts, analyser.courtesies, as_typed)
    if learn:
        focus.learn_habits(habits, counts, as_typed, analyser.lead)
        for key in keys[:sentences]:
            count_in(counts, key, clock)
    size = len(words)
    length = _set_positions(as_typed)
    if not analyser.trust:
        return size
    # Where texts are long, few are repaired, and filing all their words would not pay.
    has_short_texts = length <= _SHORT or habits.log_length < _LOG_SHORT
    if length <= _SHORT:
        size = repair(analyser.spellings, counts, text, words, tokens, keys, events, analyser.trust)
    for i in range(len(words) if learn else 0):
        count = i64(as_typed[i].count) + 1
        is_due = count in _FILED_AT or (count == 1 and events < _YOUNG)
        if is_due and has_short_texts and not words[i].unspaced:
            spelling.file_word(analyser.spellings, counts, text, words[i], keys)
    return size


@routine
def _take(token: Record, word: Record, position: int) -> None:
    token["key"], token["stem"], token["prefix"] = word["key"], word["stem"], word["prefix"]
    token["gap"], token["quoted"], token["unspaced"] = word["gap"], word["quoted"], word["unspaced"]
    token["focus"], token["position"], token["aside"], token["fixed"] = 1, position, False, False


@routine
def _look_up(counts: Counts, tokens: Records) -> None:
    """Set each token's count, in passes that let the loads from memory overlap."""
    for token in tokens:
        table.prefetch_slot(counts.table, token.key)
    for token in tokens:
        token.number = table.find(counts.table, token.key)
        prefetch(counts.usage, token.number)
    for token in tokens:
        token.count = 0 if token.number == table.MISSING else counts.usage[u64(token.number)].count


@routine
def _is_unknown_id(word: Record, token: Record) -> bool:
    return (token["count"] == 0) & (word["size"] >= _ID_SIZE) & (word["digits"] >= _ID_DIGITS)


@routine
def _dim_ids_and_quotes(words: Records, tokens: Records) -> None:
    ids = quoted = 0
    for i in range(len(words)):
        ids += _is_unknown_id(words[i], tokens[i])
        quoted += words[i].quoted
    for i in range(len(words) if quoted or ids > _FREE_IDS else 0):
        token = tokens[i]
        if ids > _FREE_IDS and _is_unknown_id(words[i], token):
            token.focus, token.aside = f32(1) / f32(ids), True
        token.quoted &= quoted < len(words)
        token.focus *= _QUOTED_FOCUS if token.quoted else f32(1)


@routine
def _mark_fixed_sentences(counts: Counts, tokens: Records, keys: Keys) -> int:
    """Mark the sentences that earlier texts had too. Write the keys of all, and return how many."""
    size = start = 0
    while start < len(tokens) and size < _MAX_SENTENCES:
        stop, state = start + 1, tokens[start].key
        while stop < len(tokens) and tokens[stop].gap < SENTENCE:
            stop, state = stop + 1, state * u64(31) + tokens[stop].key
        if _SENTENCE_WORDS <= stop - start < len(tokens):
            keys[size] = mix(state)
            if count_of(counts, keys[size]) >= _FIXED_AT:
                for token in tokens[start:stop]:
                    token.fixed = True
            size += 1
        start = stop
    return size


@routine
def _set_positions(tokens: Records) -> float:
    """Place the tokens so that fixed text and faint words push no others out of the lead.

    Return the length of the text's own wording.
    """
    own = fixed = f32(0)
    for token in tokens:
        if token.fixed:
            token.position = own + fixed
            fixed += token.focus
        else:
            token.position = own
            own += token.focus
    return own
