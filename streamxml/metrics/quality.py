"""The sums that scoring keeps, and the figures that follow from them."""

from collections.abc import Sequence

import msgspec

KS = (1, 3, 5)
DEPTH = KS[-1]
"""How many of the best labels count towards calibration and the head and tail figures."""
BINS = 10
HEADLINE = ("P@1", "P@5", "PSP@5")
"""The figures to show where there is room for only a few."""

# The columns of a row of sums. A group takes one column for each k, band or bin.
EVENTS, ANSWERED, PUBLISHED, CORRECT = range(4)
HITS, GAIN, RECALL, PS_HITS, PS_BEST_HITS, PS_GAIN, PS_BEST_GAIN, _BANDS = (
    CORRECT + 1 + group * len(KS) for group in range(8)
)
BANDS = ("head", "tail")
BAND_TRUE, BAND_PREDICTED, BAND_HITS, _BINS = (_BANDS + group * len(BANDS) for group in range(4))
BIN_COUNT, BIN_SCORE, BIN_HITS, COLUMNS = (_BINS + group * BINS for group in range(4))


class Bin(msgspec.Struct, frozen=True):
    """The labels whose scores fell in one tenth of the range from 0 to 1."""

    count: int
    score: float
    """Their mean score."""
    accuracy: float
    """The share of them that was right."""


class Quality(msgspec.Struct, frozen=True):
    """How good the predictions for some scored events were."""

    events: int
    ratios: dict[str, tuple[float, float]]
    """The numerator and the denominator of every figure."""
    figures: dict[str, float]
    """`P@1`, `PSP@5`, `coverage` and so on. A figure is absent while its denominator is 0."""
    calibration: list[Bin]
    """The bins that are not empty."""


class LabelQuality(msgspec.Struct, frozen=True):
    """How one label has fared in the top five since tracking of it began."""

    label: str
    true: int
    predicted: int
    hits: int

    @property
    def precision(self) -> float:
        return self.hits / self.predicted if self.predicted else 0.0

    @property
    def recall(self) -> float:
        return self.hits / self.true if self.true else 0.0


def summarise(sums: Sequence[float]) -> Quality:
    """Turn a row of sums into figures."""
    events = sums[EVENTS]
    ratios = {}
    for i, k in enumerate(KS):
        ratios[f"P@{k}"] = sums[HITS + i], k * events
        ratios[f"nDCG@{k}"] = sums[GAIN + i], events
        ratios[f"PSP@{k}"] = sums[PS_HITS + i], sums[PS_BEST_HITS + i]
        ratios[f"PSnDCG@{k}"] = sums[PS_GAIN + i], sums[PS_BEST_GAIN + i]
        ratios[f"R@{k}"] = sums[RECALL + i], events
        ratios[f"unnormalised PSP@{k}"] = sums[PS_HITS + i], k * events
    for i, band in enumerate(BANDS):
        ratios[f"{band} precision"] = sums[BAND_HITS + i], sums[BAND_PREDICTED + i]
        ratios[f"{band} recall"] = sums[BAND_HITS + i], sums[BAND_TRUE + i]
    ratios["coverage"] = sums[ANSWERED], events
    ratios["precision"] = sums[CORRECT], sums[PUBLISHED]

    bins = [
        Bin(int(count), sums[BIN_SCORE + i] / count, sums[BIN_HITS + i] / count)
        for i in range(BINS)
        if (count := sums[BIN_COUNT + i])
    ]
    ratios["ECE"] = (
        sum(b.count * abs(b.score - b.accuracy) for b in bins),
        sum(b.count for b in bins),
    )
    figures = {name: above / below for name, (above, below) in ratios.items() if below}
    return Quality(int(events), ratios, figures, bins)
