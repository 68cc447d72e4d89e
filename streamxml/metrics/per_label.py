"""Quality by label, for as many of the frequent labels as fit."""

import msgspec
import numpy as np

from streamxml.kernels.hashing import label_keys
from streamxml.kernels.jit import kernel, routine
from streamxml.kernels.types import Array, Flags, Longs, Records, i64, u64
from streamxml.labels.sets import NOT_FOUND, LabelSets, find_label
from streamxml.metrics.batch import UNRANKED, Revisions, Truth
from streamxml.metrics.quality import DEPTH, LabelQuality

MAX_TRACKED = 8192
MAX_NAME = 120
"""Characters of a name that are kept."""
_WAYS = 8
_MAX_CREDIT = 64
_KEY, _CREDIT, _TRUE, _PREDICTED, _HITS, _FIELDS = range(6)
_BYTES_PER_LABEL = 8 * _FIELDS + 96 + 4 * MAX_NAME


class LabelTracker:
    """A set-associative frequent-items summary of the published model's results.

    A label earns credit each time it is true. A newcomer to a full set takes one credit from the
    poorest label there, and its place once that has none.
    """

    def __init__(self, memory: int) -> None:
        sets = max(min(memory // _BYTES_PER_LABEL, MAX_TRACKED) // _WAYS, 1)
        self._rows = np.zeros((sets * _WAYS, _FIELDS), np.int64)
        self._names = [""] * len(self._rows)

    @property
    def nbytes(self) -> int:
        return len(self._rows) * _BYTES_PER_LABEL

    def update(self, truth: Truth, rankings: Records, revisions: Revisions) -> None:
        taken = np.empty(len(truth.labels.keys), np.int64)
        _track(self._rows, truth, rankings, revisions.labels, revisions.corrects(), taken)
        places = np.flatnonzero(taken != NOT_FOUND)
        for row, name in zip(taken[places].tolist(), truth.labels.names_at(places), strict=True):
            self._names[row] = name[:MAX_NAME]

    def forget(self, name: str) -> None:
        [key] = label_keys([name]).view(np.int64)
        first = _first_way(self._rows, key)
        for row in first + np.flatnonzero(self._rows[first : first + _WAYS, _KEY] == key):
            self._rows[row], self._names[row] = 0, ""

    def names(self) -> list[str]:
        return list(filter(None, self._names))

    def qualities(self) -> list[LabelQuality]:
        """Return the tracked labels, the most frequent first."""
        counts = self._rows[:, [_TRUE, _PREDICTED, _HITS]].tolist()
        found = [
            LabelQuality(n, *row)
            for n, row in zip(self._names, counts, strict=True)
            if n and row[0]
        ]
        return sorted(found, key=lambda label: (-label.true, label.label))

    def state(self) -> dict[str, Array]:
        names = np.frombuffer(msgspec.json.encode(self._names), np.uint8)
        return {"rows": self._rows.copy(), "names": names}

    def restore(self, state: dict[str, Array]) -> None:
        names = msgspec.json.decode(state["names"].tobytes(), type=list[str])
        if len(names) == len(self._names):
            self._rows[:], self._names = state["rows"], names
            return
        sets = len(self._rows) // _WAYS
        for saved in np.argsort(-state["rows"][:, _TRUE], kind="stable"):
            first = state["rows"][saved, _KEY] % sets * _WAYS
            if "" in (ways := self._names[first : first + _WAYS]):
                row = first + ways.index("")
                self._rows[row], self._names[row] = state["rows"][saved], names[saved]


@routine
def _first_way(rows: Longs, key: int) -> int:
    return i64(key) % (len(rows) // _WAYS) * _WAYS


@routine
def _find(rows: Longs, key: int) -> int:
    first = _first_way(rows, key)
    for row in range(first, first + _WAYS):
        if u64(rows[row, _KEY]) == key:
            return row
    return NOT_FOUND


@routine
def _admit(rows: Longs, key: int) -> int:
    first = poorest = _first_way(rows, key)
    for row in range(first, first + _WAYS):
        if rows[row, _CREDIT] < rows[poorest, _CREDIT]:
            poorest = row
    if rows[poorest, _CREDIT]:
        rows[poorest, _CREDIT] -= 1
        return NOT_FOUND
    for field in range(_FIELDS):
        rows[poorest, field] = 0
    rows[poorest, _KEY] = i64(key)
    return poorest


@routine
def _retract(rows: Longs, labels: LabelSets, event: int, ranking: Records) -> None:
    """Take back an earlier verdict. A label may have been tracked only since, hence the floors."""
    for at in range(labels.starts[event], labels.starts[event + 1]):
        row = _find(rows, labels.keys[at])
        if row != NOT_FOUND:
            rows[row, _TRUE] = max(rows[row, _TRUE] - 1, 0)
    for rank in range(min(len(ranking), DEPTH)):
        key = ranking[rank].key
        row = _find(rows, key)
        if key != 0 and row != NOT_FOUND:
            hit = find_label(labels, event, key) != NOT_FOUND
            rows[row, _PREDICTED] = max(rows[row, _PREDICTED] - 1, 0)
            rows[row, _HITS] = max(rows[row, _HITS] - hit, 0)


@kernel
def _track(
    rows: Longs, truth: Truth, rankings: Records, earlier: LabelSets, corrects: Flags, taken: Longs
) -> None:
    """Count the first model's results, from `rankings` of shape [events, models, k].

    rows: [labels, _FIELDS]. taken: for each true label, the row that it newly took, if any.
    An event that `corrects` first takes back its labels in `earlier`.
    """
    for event in range(len(rankings)):
        ranking = rankings[event, 0]
        if corrects[event]:
            _retract(rows, earlier, event, ranking)
        for at in range(truth.labels.starts[event], truth.labels.starts[event + 1]):
            taken[at] = NOT_FOUND
            if ranking[0].score == UNRANKED:
                continue
            row = _find(rows, truth.labels.keys[at])
            if row == NOT_FOUND:
                row = taken[at] = _admit(rows, truth.labels.keys[at])
            if row != NOT_FOUND:
                rows[row, _TRUE] += 1
                rows[row, _CREDIT] = min(rows[row, _CREDIT] + 1, _MAX_CREDIT)
        for rank in range(min(len(ranking), DEPTH)):
            key = ranking[rank].key
            row = _find(rows, key)
            if key != 0 and row != NOT_FOUND:
                rows[row, _PREDICTED] += 1
                rows[row, _HITS] += find_label(truth.labels, event, key) != NOT_FOUND
