"""What to fix next: labels that are confused, labels that do badly, and likely duplicates."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streamxml.metrics.quality import LabelQuality

SHOWN = 10
MIN_EXAMPLES = 10
"""A label's results are judged once it has been true this often."""
MIN_CONFUSIONS = 2
"""One mistake is no pattern."""
MIN_SIMILARITY = 0.5

_WORD_BREAK = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W\d_])")
"""Only before a letter, since `1-10` is not `11-0`, nor is `-1` the same as `1`."""


class Confusion(NamedTuple):
    true: str
    predicted: str
    times: int


class Duplicate(NamedTuple):
    """Two labels that may mean the same. The first is the rarer, to be merged into the second."""

    label: str
    other: str
    similarity: float
    """1 for two spellings of a name. Else how often they are confused, per item of the rarer."""


class Advice(NamedTuple):
    """Each list has the most pressing first."""

    confused: list[Confusion]
    worst: list[LabelQuality]
    duplicates: list[Duplicate]

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "confused_labels": [pair._asdict() for pair in self.confused],
            "worst_labels": list(map(label_as_json, self.worst)),
            "likely_duplicates": [pair._asdict() for pair in self.duplicates],
        }


def label_as_json(label: LabelQuality) -> dict[str, Any]:
    return {
        "label": label.label,
        "examples": label.true,
        "precision": label.precision,
        "recall": label.recall,
    }


def advise(
    labels: Sequence[LabelQuality], confusions: Mapping[tuple[str, str], int], shown: int = SHOWN
) -> Advice:
    """`labels` come most frequent first, and `confusions` counts (true, predicted) among them."""
    confused = [Confusion(*pair, n) for pair, n in confusions.items() if n >= MIN_CONFUSIONS]
    confused.sort(key=lambda pair: (-pair.times, pair))
    found = [*_indistinguishable(labels, confusions), *_spelled_alike(labels)]
    duplicates = list({frozenset(pair[:2]): pair for pair in found}.values())
    duplicates.sort(key=lambda pair: (-pair.similarity, pair))
    return Advice(confused[:shown], best_and_worst(labels)[1][:shown], duplicates[:shown])


def best_and_worst(
    labels: Sequence[LabelQuality],
) -> tuple[list[LabelQuality], list[LabelQuality]]:
    """Return the better half of the labels by F1, best first, and the rest, worst first."""
    ranked = sorted((x for x in labels if x.true >= MIN_EXAMPLES), key=_f1, reverse=True)
    middle = (len(ranked) + 1) // 2
    return ranked[:middle], ranked[middle:][::-1]


def _f1(label: LabelQuality) -> float:
    return 2 * label.hits / (label.true + label.predicted)


def _indistinguishable(
    labels: Sequence[LabelQuality], confusions: Mapping[tuple[str, str], int]
) -> Iterator[Duplicate]:
    """Find pairs that the model mixes up in both directions.

    If people choose between two names at random, no model can tell them apart, and the confusions
    come to about the number of the rarer one's items. One direction alone is a label not learned.
    """
    examples = {x.label: x.true for x in labels}
    for (rarer, other), forth in confusions.items():
        back = confusions.get((other, rarer), 0)
        in_order = (MIN_EXAMPLES, "") < (examples[rarer], rarer) < (examples[other], other)
        if in_order and min(forth, back) >= MIN_CONFUSIONS:
            similarity = min((forth + back) / examples[rarer], 1.0)
            if similarity >= MIN_SIMILARITY:
                yield Duplicate(rarer, other, similarity)


def _spelled_alike(labels: Sequence[LabelQuality]) -> Iterator[Duplicate]:
    """Find names that differ only in case, in what joins their words, or in a plural's s."""
    commonest: dict[str, str] = {}
    for name in (x.label for x in labels):
        words = _WORD_BREAK.split(name.casefold())
        plain = "".join(word.removesuffix("s") if len(word) > 3 else word for word in words)
        if commonest.setdefault(plain, name) != name:
            yield Duplicate(name, commonest[plain], 1.0)
