"""Words and named features to a unit vector of positive TF-IDF values."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamxml.features.analyser import Analyser, make_analyser
from streamxml.features.counts import USAGE, Counts
from streamxml.features.repairs import MAX_ADDED_TOKENS
from streamxml.features.spelling import MAX_KEYS
from streamxml.features.text import WORD
from streamxml.features.tokens import FAINT, TOKEN
from streamxml.kernels import table
from streamxml.kernels.arena import Arena, Extent, lazy_zeros
from streamxml.kernels.hashing import combine, mix
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import log
from streamxml.kernels.simd import prefetch
from streamxml.kernels.tenancy import Tenancy
from streamxml.kernels.types import Array, Floats, Ids, Ints, Keys, Records, f32, record, u64

_TERM = record(key=np.uint64, amount=np.float64, weight=np.float32, number=np.int32)
_NAMED, _NEGATIVE = u64(1), u64(2)
_TERMS_PER_WORD = 3
_LARGEST_LOG_RATIO = 2.5
"""A value counts as at most e to this power times its feature's typical one."""
_SCALE_MEMORY = 1000
_MAX_SIGNATURES = 16
_SIGNATURE_WEIGHT = f32(0.3)
_YOUNG_TENANT = 200
"""In so few events, pairs and signatures seldom recur, and would be two thirds of the features."""


class FeatureSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pairs: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.5
    """The weight of a pair of adjacent words, against 1 for a word."""
    prefixes: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.5
    """The weight of a word's first five letters."""
    lead: Annotated[int, msgspec.Meta(ge=1)] = 24
    """How many words at the start of a text get pairs and prefixes."""
    signatures: Annotated[int, msgspec.Meta(ge=0, le=_MAX_SIGNATURES)] = 4
    """Terms that each stand for a few of the event's words, so similar events share some."""
    settled: Annotated[int, msgspec.Meta(ge=0)] = 0
    """After this many events, only those with named features get signatures. 0 is never."""
    spelling: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.7
    """The most credit that a known word gets for a rare one that resembles it."""
    analyser: Annotated[int, msgspec.Meta(ge=1, le=2)] = 2
    """How text becomes words. A saved model keeps its own."""


class Vocabulary(NamedTuple):
    table: table.Table
    usage: Records
    analyser: Analyser
    pairs: float
    prefixes: float
    signatures: int
    settled: int
    young: int
    """A tenant's first events get no pairs or signatures."""


class Workbench(NamedTuple):
    """Space for one event's terms: its distinct words, features, pairs and the like."""

    tokens: Records
    keys: Keys
    """For the analyser."""
    name_words: Records
    """For the words of a new label's name."""
    terms: Records
    lookup: Ints
    """A hash table of positions in `terms`, plus one."""


def saved_analyser(arrays: Mapping[str, Array]) -> int:
    """Return the analyser of a model saved with these arrays, since 0.1.0 named none."""
    return 2 if "features.habits" in arrays else 1


def make_vocabulary(
    arena: Arena, tenancy: Tenancy, extent: Extent, settings: FeatureSettings
) -> Vocabulary:
    owners = tenancy.extra("features.owners", np.uint32, per=extent)
    counts = Counts(
        table.make_table(arena, "features", extent, owners),
        arena.array("features.usage", USAGE, per=extent),
    )
    return Vocabulary(
        *counts,
        make_analyser(
            arena, tenancy, extent, counts, settings.analyser, settings.lead, settings.spelling
        ),
        f32(settings.pairs),
        f32(settings.prefixes),
        settings.signatures,
        settings.settled,
        _YOUNG_TENANT if tenancy.extent else 0,
    )


def make_workbench(size: int, name_words: int) -> Workbench:
    """Return space for an event of at most this many words and named features."""
    tokens = size + MAX_ADDED_TOKENS
    terms = tokens * _TERMS_PER_WORD + _MAX_SIGNATURES
    return Workbench(
        lazy_zeros((tokens,), TOKEN),
        lazy_zeros((MAX_KEYS,), np.uint64),
        lazy_zeros((name_words,), WORD),
        lazy_zeros((terms,), _TERM),
        lazy_zeros((4 * terms,), np.int32),
    )


@routine
def enter(vocabulary: Vocabulary, tenant: int) -> None:
    """Look words up among this tenant's from now on."""
    table.enter(vocabulary.table, tenant)
    table.enter(vocabulary.analyser.spellings.table, tenant)


@routine
def gather(
    vocabulary: Vocabulary,
    bench: Workbench,
    tokens: Records,
    names: Keys,
    values: Array,
    events: int,
) -> tuple[int, int, int]:
    """List the terms of an event's tokens and named features, in `bench.terms`.

    Return where the named features end, where the single words end, and where the rest ends.
    """
    mask = 1
    while mask < 2 * (vocabulary.signatures + len(tokens) * _TERMS_PER_WORD + len(values)):
        mask *= 2
    for slot in range(mask):
        bench.lookup[slot] = 0
    mask -= 1

    named = 0
    for i, value in enumerate(values):
        if value != 0:
            # A negative value is a feature of its own, so every learner sees positive numbers.
            key = combine(names[i], _NAMED if value > 0 else _NEGATIVE)
            named = _note(vocabulary, bench, mask, named, key, abs(value), f32(1))
    plain = named
    for token in tokens:
        # A text tends to name its subject early.
        weight = token.focus / (f32(1) + f32(0.5) * log(f32(1) + token.position / f32(8)))
        plain = _note(vocabulary, bench, mask, plain, token.key, token.focus, weight)
    size, before, is_grown = plain, -1, events >= vocabulary.young
    for i, token in enumerate(tokens):
        leading = token.position < vocabulary.analyser.lead and token.focus >= FAINT
        if leading and token.prefix and vocabulary.prefixes:
            weight = token.focus * vocabulary.prefixes
            size = _note(vocabulary, bench, mask, size, token.prefix, token.focus, weight)
        if token.aside:
            continue
        previous = tokens[max(before, 0)]
        focus = min(token.focus, previous.focus)
        weight = vocabulary.pairs if leading and is_grown else f32(0)
        if token.unspaced and previous.unspaced:
            weight = f32(1)
        if before >= 0 and weight and focus >= FAINT:
            key = combine(previous.stem, token.stem)
            size = _note(vocabulary, bench, mask, size, key, focus, focus * weight)
        before = i
    # Once pairs of words have been learned, a text's signatures add little but new features.
    needs_signatures = named > 0 or not 0 < vocabulary.settled <= events
    for band in range(vocabulary.signatures if plain > 1 and is_grown and needs_signatures else 0):
        key = _signature(bench.terms[:plain], named, band)
        size = _note(vocabulary, bench, mask, size, key, 1.0, _SIGNATURE_WEIGHT)
    return named, plain, size


@routine
def _signature(terms: Records, named: int, band: int) -> int:
    """Return a MinHash band: the key of the first two or three terms in one random order."""
    first = second = third = ~u64(0)
    salt = mix(band) | u64(1)
    for i, term in enumerate(terms):
        rank = term.key * salt if i < named or term.amount >= FAINT else ~u64(0)
        third = min(third, max(second, rank))
        second = min(second, max(first, rank))
        first = min(first, rank)
    return combine(combine(first, second), third if band & 1 else u64(0))


@routine
def _note(
    vocabulary: Vocabulary,
    bench: Workbench,
    mask: int,
    size: int,
    key: int,
    amount: float,
    weight: float,
) -> int:
    """Add to a term, listing it if it is new. Return the number of terms."""
    slot = key & u64(mask)
    while bench.lookup[slot]:
        term = bench.terms[u64(bench.lookup[slot] - 1)]
        if term.key == key:
            term.amount += amount
            term.weight = max(term.weight, weight)
            return size
        slot = (slot + u64(1)) & u64(mask)
    table.prefetch_slot(vocabulary.table, key)
    bench.lookup[slot] = size + 1
    term = bench.terms[u64(size)]
    term.key, term.amount, term.weight = key, amount, weight
    return size + 1


@routine
def weigh(
    vocabulary: Vocabulary,
    terms: Records,
    named: int,
    plain: int,
    clock: int,
    events: int,
    learn: bool,
    features: Ids,
    values: Floats,
) -> tuple[int, int]:
    """Write the vector of `terms`. Return where its plain terms end, and where it ends.

    The plain terms alone have unit length. Weights come from the tenant's earlier `events`, so
    they are the same whether or not this one is learned. A new term is left out unless it is.
    """
    for term in terms:
        term.number = table.find(vocabulary.table, term.key)
        prefetch(vocabulary.usage, term.number)
    rarest = log(f32(events + 1)) + f32(1)
    size, plain_size, squares = 0, 0, f32(0)
    for i in range(len(terms)):
        term = terms[i]
        if term.number == table.MISSING and learn:
            term.number = table.add(vocabulary.table, term.key)
        value = term.weight * rarest
        if i >= named and term.amount > 1:
            value *= f32(1) + log(term.amount)
        if term.number != table.MISSING:
            usage = vocabulary.usage[u64(term.number)]
            value *= f32(1) - log(usage.count + f32(1)) / rarest
            if i < named:
                value *= _magnitude(usage, term.amount, learn)
            if learn:
                usage.count += f32(1)
                usage.seen = clock
            features[size], values[size] = term.number, value
            size += 1
        if i < plain:
            plain_size = size
            squares += value * value
    scale = f32(1) / np.sqrt(max(squares, f32(1e-12)))
    for i in range(size):
        values[i] *= scale
    return plain_size, size


@routine
def _magnitude(usage: Records, amount: float, learn: bool) -> float:
    """Return a number's size against what is typical of its feature, where typical is 1.

    Units then do not matter, and neither a timestamp nor an outlier can drown other features.
    """
    level = f32(0) if amount == 1 else f32(np.log(amount))
    if usage["count"] == 0 or level == usage["mean_log"]:
        if learn:
            usage["mean_log"] = level
        return f32(1)
    ratio = level - usage["mean_log"]
    if learn:
        # An outlier moves a settled scale by a bounded step, and a young one is soon put right.
        bound = f32(_LARGEST_LOG_RATIO) + f32(_SCALE_MEMORY) / usage["count"] ** 2
        step = min(max(ratio, -bound), bound)
        usage["mean_log"] += step / min(usage["count"] + f32(1), f32(_SCALE_MEMORY))
    return f32(np.log2(1 + np.exp(min(max(ratio, -12.0), _LARGEST_LOG_RATIO))))
