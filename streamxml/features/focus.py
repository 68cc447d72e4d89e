"""Find the part of a text that is like those learned, when a banner or a greeting surrounds it.

A word is strange when its pair with the one before has seldom been learned. Its evidence is how
much less strange it is than the learned texts' words were. The text's own part is one span, and a
span's log odds are

    the sum of its words' evidence - the cost of a cut at each end that is inside the text

A cut is cheapest between lines or sentences, and in a text that is much longer than usual. A word's
focus comes from the total odds of the spans that hold it, which a forward and a backward pass sum.
A text of the usual length and layout is left alone.
"""

import numpy as np

from streamxml.features.counts import Counts, count_of
from streamxml.features.courtesies import Courtesies, is_among
from streamxml.features.text import LINE, SENTENCE
from streamxml.kernels.hashing import combine
from streamxml.kernels.jit import routine
from streamxml.kernels.maths import exp, log
from streamxml.kernels.table import prefetch_slot
from streamxml.kernels.types import Record, Records, f32, record, u64

HABITS = record(
    texts=np.int64,
    log_length=np.float32,
    log_length_variance=np.float32,
    several_lines=np.float32,
    strangeness=np.float32,
)
"""Running means over the learned texts."""

_MEMORY = 1000
_LEAST_TEXTS = 8
_SAMPLED = 8
"""Once its mean has settled, strangeness is measured on one text in this many."""
_LEAST_VARIANCE = f32(0.04)

_LEAST_EXCESS, _MOST_EXCESS = f32(1.2), f32(3)
"""Excess is in standard deviations of the log length."""
_LONGEST_USUAL = f32(np.log(48))
"""Where texts are longer than this, most of their pairs are not learned, and length says little."""
_RARE_LAYOUT = f32(0.1)

_UNKNOWN_PAIR = f32(1.5)
_FIRST_PAIR_SHARE = f32(0.25)
"""The first word has no pair, and takes this share of its own count for one."""
_MARGIN = f32(0.5)
"""The evidence of a word of usual strangeness, unless it is so common that any text has it."""
_COMMON_SHARE, _COMMON_COUNT = f32(0.01), f32(8)
_FIXED, _OPENING, _CONTINUING = f32(-0.5), f32(-3), f32(-1.4)

_CUT_COSTS = np.array([6.5, 6.5, 3.8, 3.5, 3.5], np.float32)
"""By the kind of gap."""
_DISCOUNT_BY_EXCESS, _NEW_LAYOUT_DISCOUNT = f32(1.5), f32(4)
_NO_SPAN = f32(-6)
"""The log odds that a text has no familiar part. Gibberish then stays whole, and scores low."""
_SHARPNESS = f32(0.5)
_LEAST_FOCUS = f32(0.1)
_NEVER = f32(-1e30)


@routine
def learn_habits(habits: Record, counts: Counts, tokens: Records, lead: int) -> None:
    log_length, several_lines = _shape(tokens)
    habits["texts"] += 1
    rate = f32(1) / f32(min(habits["texts"], _MEMORY))
    deviation = log_length - habits["log_length"]
    habits["log_length"] += rate * deviation
    square = deviation * (log_length - habits["log_length"])
    habits["log_length_variance"] += rate * (square - habits["log_length_variance"])
    habits["several_lines"] += rate * (f32(several_lines) - habits["several_lines"])
    if habits["texts"] < _MEMORY or habits["texts"] % _SAMPLED == 0:
        change = _weigh_evidence(habits, counts, tokens[:lead]) - habits["strangeness"]
        habits["strangeness"] += min(f32(_SAMPLED) * rate, f32(1)) * change


@routine
def narrow(habits: Record, counts: Counts, courtesies: Courtesies, tokens: Records) -> None:
    """Lower the focus of the tokens that are likely to be outside the text's own span."""
    log_length, several_lines = _shape(tokens)
    excess = f32(0)
    if habits["log_length"] < _LONGEST_USUAL:
        spread = np.sqrt(habits["log_length_variance"] + _LEAST_VARIANCE)
        excess = min(max((log_length - habits["log_length"]) / spread, f32(0)), _MOST_EXCESS)
    new_layout = several_lines and habits["several_lines"] < _RARE_LAYOUT
    if habits["texts"] < _LEAST_TEXTS or (excess < _LEAST_EXCESS and not new_layout):
        return
    _weigh_evidence(habits, counts, tokens)
    _count_against_courtesies(courtesies, tokens)
    for token in tokens:
        token.cut = _DISCOUNT_BY_EXCESS * excess - _CUT_COSTS[token.gap]
        if new_layout and token.gap == LINE:
            token.cut += _NEW_LAYOUT_DISCOUNT
    best = _log_add(_sum_spans(tokens), _NO_SPAN)
    for token in tokens:
        if _is_running(token):
            token.focus = max(
                exp(_SHARPNESS * (_log_add(token.odds, _NO_SPAN) - best)), _LEAST_FOCUS
            )


@routine
def _is_running(token: Record) -> bool:
    return not (token["aside"] | token["quoted"])


@routine
def _shape(tokens: Records) -> tuple[float, bool]:
    """Return the log of a text's length, and whether it has several lines."""
    length, several_lines = 0, False
    for token in tokens:
        if _is_running(token):
            several_lines |= (length > 0) & (token.gap == LINE)
            length += 1
    return log(f32(length + 1)), several_lines


@routine
def _weigh_evidence(habits: Record, counts: Counts, tokens: Records) -> float:
    """Set each running token's evidence. Return their mean strangeness."""
    common = _COMMON_SHARE * f32(habits["texts"]) + _COMMON_COUNT
    for i in range(1, len(tokens)):
        prefetch_slot(counts.table, combine(tokens[i - 1].stem, tokens[i].stem))
    total, size, stem = f32(0), 0, u64(0)
    for token in tokens:
        if _is_running(token):
            pairs = _FIRST_PAIR_SHARE * token.count
            if size:
                pairs = count_of(counts, combine(stem, token.stem))
            strangeness = _UNKNOWN_PAIR / np.sqrt(pairs + f32(1))
            margin = _MARGIN if token.count <= common else f32(0)
            token.evidence = _FIXED if token.fixed else habits["strangeness"] + margin - strangeness
            total, size, stem = total + strangeness, size + 1, token.stem
    return total / f32(max(size, 1))


@routine
def _count_against_courtesies(courtesies: Courtesies, tokens: Records) -> None:
    polite = False
    for token in tokens:
        if is_among(courtesies.opening, token.key):
            polite, token.evidence = True, _OPENING
        elif polite and token.gap < SENTENCE and is_among(courtesies.continuing, token.key):
            token.evidence = _CONTINUING
        else:
            polite = False


@routine
def _sum_spans(tokens: Records) -> float:
    """Set each running token's `odds` to the log sum over the spans that hold it.

    Return the greatest.
    """
    up_to = _NEVER
    for token in tokens:
        if _is_running(token):
            begins = f32(0) if up_to == _NEVER else token.cut
            token.odds = up_to = _log_add(up_to, begins) + token.evidence
    after, best = f32(0), _NEVER
    for i in range(len(tokens) - 1, -1, -1):
        token = tokens[i]
        if _is_running(token):
            token.odds += after
            best = max(best, token.odds)
            after = _log_add(after + token.evidence, token.cut)
    return best


@routine
def _log_add(a: float, b: float) -> float:
    return max(a, b) + log(f32(1) + exp(-abs(a - b)))
