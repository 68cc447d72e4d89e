"""Labels whose own names appear in the text. It needs one example, or a description."""

import numpy as np

from streamxml.kernels import table
from streamxml.kernels.hashing import mix
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.maths import log
from streamxml.kernels.state import State, make_state
from streamxml.kernels.types import Flags, Ids, Record, f32, record, u64
from streamxml.labels.registry import NAME_WORDS
from streamxml.learners import base, minibatch
from streamxml.learners.minibatch import CORRECT, LEARN, Minibatch

_MAX_SHARED = 7
"""A word lists the first few labels that have it. Later ones are found by their other words."""
_COMMON = 20
"""A word proposes no labels once it is in about this many times more texts than names."""
_LEAST_SHARE = f32(0.3)

_WORD = record(
    labels=(np.uint32, _MAX_SHARED),
    sharers=np.uint32,  # labels whose names have the word
    texts=np.float32,  # learned texts that had the word
    position=np.uint32,  # where it first is in the open row, plus one
)
_NAME = record(
    words=(np.uint32, NAME_WORDS),
    size=np.uint8,
    indexed=np.bool_,
    visited=np.bool_,
    matches=np.float32,  # how much it has matched as a candidate
    hits=np.float32,  # and how much of that when it was true
)


class LabelNames(base.Learner):
    """Signals: the share of the name that is in the text, how rare and early that part is, and
    how often such a match has been right for this label."""

    class Settings(base.Settings, frozen=True):
        proposals: base.Count = 6

    signals = 4

    def __init__(self, settings: Settings, space: base.Space) -> None:
        self.proposals = settings.proposals
        self._words = space.extent("words", share=0.25)
        self._state = make_state(
            table=table.make_table(space.arena, f"{space.name}.words", self._words),
            words=space.array("words", _WORD, per=self._words),
            names=space.array("names", _NAME, per=space.labels),
            label_words=space.label_words,
            found=space.scratch(np.uint32, per=self._words),
            packed=space.scratch(np.int64, per=space.labels),
            visited=space.scratch(np.uint32, per=space.labels),
            proposals=settings.proposals,
        )
        space.labels.on_clear(self._forget_labels)

    def step(self, batch: Minibatch, column: int) -> None:
        _step(self._state, batch, column)

    def _forget_labels(self, gone: Flags) -> None:
        _forget(self._state, gone)
        self._words.clear(self._state.words["sharers"][: self._words.used[0]] == 0)
        table.reindex(self._state.table)


@kernel
def _step(state: State, batch: Minibatch, column: int) -> None:
    """For each row: find the words of names in its text, propose, write four signals, and count.

    state.words: [distinct words of names]. state.names: [labels].
    state.label_words: [labels, NAME_WORDS].
    """
    for i in range(batch.size):
        row = minibatch.open_row(batch, i)
        table.enter(state.table, row.tenant)
        found = state.found[: _find_words(state, batch.stems[row.first_stem : row.last_stem])]
        rarest = log(f32(row.events + 2))
        _propose(state, batch, i, found, rarest)
        for position in range(row.size if len(found) else 0):
            label = batch.candidates[i, position]
            name = state.names[label]
            if _has_any_word(state, name):
                share, rarity, first = _match(state, name, rarest)
                signals = batch.signals[i, position, column:]
                signals[0] = share
                signals[1] = log(f32(1) + rarity)
                signals[2] = f32(4) / (f32(3) + f32(first))
                signals[3] = share * _precision(name)
                if row.mode == LEARN and not row.partial:
                    name.matches += share * share
                    name.hits += share * share * f32(minibatch.is_true(batch, label))
                elif row.mode == CORRECT:
                    hits = name.hits + share * share * minibatch.change_of(batch, label)
                    name.hits = min(max(hits, f32(0)), name.matches)
        for number in found:
            state.words[number].position = 0
            state.words[number].texts += f32(row.mode == LEARN)
        if minibatch.is_counted(row):
            for annotation in minibatch.truths(batch, row):
                if not state.names[annotation.label].indexed:
                    _index_name(state, annotation.label)
        minibatch.close_row(batch, i)


@routine
def _find_words(state: State, stems: Ids) -> int:
    for stem in stems:
        table.prefetch_slot(state.table, mix(stem))
    count = 0
    for position in range(len(stems)):
        number = table.find(state.table, mix(stems[position]))
        if number != table.MISSING and state.words[u64(number)].position == 0:
            state.words[u64(number)].position = position + 1
            state.found[count] = number
            count += 1
    return count


@routine
def _has_any_word(state: State, name: Record) -> bool:
    """Return whether some word of the name is in the text."""
    positions = 0
    for j in range(name.size):
        positions |= state.words[name.words[j]].position
    return positions != 0


@routine
def _match(state: State, name: Record, rarest: float) -> tuple[float, float, int]:
    """Return the share of a name's rarity that is in the text, that rarity, and its position."""
    whole, present, first = f32(1e-6), f32(0), 1 << 30
    for j in range(name.size):
        word = state.words[name.words[j]]
        rarity = rarest - log(word.texts + f32(word.sharers)) + f32(0.5)
        rarity = max(rarity, f32(0.1))
        whole += rarity
        if word.position:
            present += rarity
            first = min(first, word.position)
    return present / whole, present, first


@routine
def _precision(name: Record) -> float:
    return (name.hits + f32(0.2)) / (name.matches + f32(1))


@routine
def _propose(state: State, batch: Minibatch, i: int, found: Ids, rarest: float) -> None:
    row, size, visited = batch.rows[i], 0, 0
    for number in found:
        word = state.words[number]
        common = word.texts > _COMMON * (word.sharers + 8) or word.sharers > 2 * _MAX_SHARED
        for j in range(0 if common else min(word.sharers, _MAX_SHARED)):
            label = word.labels[j]
            name = state.names[label]
            if not name.visited:
                name.visited = True
                state.visited[visited] = label
                visited += 1
                share, rarity, _ = _match(state, name, rarest)
                if share > _LEAST_SHARE:
                    score = share * rarity * _precision(name)
                    size = minibatch.consider(batch, row, state.packed, size, label, score)
    minibatch.propose_best(batch, i, state.packed, size, state.proposals)
    for label in state.visited[:visited]:
        state.names[label].visited = False


@routine
def _index_name(state: State, label: int) -> None:
    name = state.names[label]
    name.indexed = True
    for stem in state.label_words[label]:
        if stem:
            number = table.find(state.table, mix(stem))
            if number == table.MISSING:
                number = table.add(state.table, mix(stem))
            if number != table.MISSING:
                name.words[name.size] = number
                name.size += 1
                _link(state.words[number], label)


@routine
def _link(word: Record, label: int) -> None:
    if word.sharers < _MAX_SHARED:
        word.labels[word.sharers] = label
    word.sharers += 1


@kernel
def _forget(state: State, gone: Flags) -> None:
    """Rebuild each word's list of labels without those flagged in `gone`, of shape [labels]."""
    for word in state.words[: state.table.used[0]]:
        word.sharers = 0
    for label in range(len(gone)):
        name = state.names[label]
        for j in range(0 if gone[label] else name.size):
            _link(state.words[name.words[j]], label)
