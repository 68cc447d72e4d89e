"""A generated product catalogue with long-tailed labels, for the demo and the benchmarks."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from streamxml.errors import SettingsError
from streamxml.events.event import Event

_KINDS = """oak steel linen wool copper glass bamboo leather ceramic marble cotton walnut brass
folding outdoor compact vintage cordless travel kids office garden kitchen camping heated solar
stackable waterproof insulated adjustable portable antique modular rustic woven enamel velvet
magnetic inflatable digital"""
_PRODUCTS = """lamp chair table kettle blanket shelf mirror basket clock bench rug vase desk stool
jacket backpack tent speaker fan heater knife pan bowl mug bottle pillow curtain cabinet ladder
drill hammock lantern radio scale tray wallet umbrella boots gloves helmet planter grill sofa crate
easel globe teapot toolbox tripod doormat"""
_FILLER = """new with for and set of two large small classic premium sale gift black white green
blue grey pack edition deluxe everyday light sturdy soft slim extra home original bundle"""
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]

MAX_LABELS = 1_000_000
BLOCK = 1024
"""Events are drawn this many at a time, so that they do not depend on how they are asked for."""
BRANDS = 4
MENTION = np.array([0.55, 0.65] + [0.3] * BRANDS)
"""The chance that an item names its label's kind, its product, and each of its brands."""
LABELLED = np.array([1.0, 0.6, 0.25])
"""The chance that an item has its main label, that label's companion, and an unrelated one."""
FILLERS = 3
NEW_EVERY = 5
"""One label in this many first appears at the drift."""

Indices = NDArray[np.intp]


class Catalogue:
    """An endless stream of labelled product titles, the same for the same arguments.

    Args:
        labels: How many labels there are to draw from.
        skew: The exponent of their Zipf distribution. At 0 all are equally common.
        drift_at: After this many events new labels appear, other labels become the common ones,
            and every label's brands change.

    >>> Catalogue(labels=100).events(1)[0].id
    'item-0'
    """

    def __init__(
        self, labels: int = 2000, seed: int = 0, skew: float = 1.0, drift_at: int | None = None
    ) -> None:
        if not NEW_EVERY <= labels <= MAX_LABELS:
            raise SettingsError(f"labels must be from {NEW_EVERY} to {MAX_LABELS:,}, not {labels}")
        self._random = np.random.default_rng(seed % 2**64)
        self._drift_at = drift_at
        self._drawn = 0
        self._ready: list[Event] = []
        kinds, products, filler = _KINDS.split(), _PRODUCTS.split(), _FILLER.split()
        brands = ["".join(parts) for parts in product(_SYLLABLES, repeat=3)]
        self._words = np.array(kinds + products + filler + brands, dtype=object)
        self._filler = len(kinds + products), len(kinds + products + filler)
        self._pairs = len(kinds) * len(products)
        pair = self._random.permutation(self._pairs)[np.arange(labels) % self._pairs]
        self._vocabulary = np.empty((labels, len(MENTION)), np.int32)
        self._vocabulary[:, 0] = pair % len(kinds)
        self._vocabulary[:, 1] = pair // len(kinds) + len(kinds)
        self._skew = skew
        every = np.arange(labels)
        self._start_season(every if drift_at is None else every[every % NEW_EVERY != 1])

    def events(self, count: int) -> list[Event]:
        """Return the next `count` events."""
        while len(self._ready) < count:
            if self._drawn == self._drift_at:
                self._start_season(self._random.permutation(len(self._vocabulary)))
            until_drift = (self._drift_at or 0) - self._drawn
            self._ready += self._draw(min(until_drift, BLOCK) if until_drift > 0 else BLOCK)
        events, self._ready = self._ready[:count], self._ready[count:]
        return events

    def _start_season(self, by_popularity: Indices) -> None:
        self._by_popularity = by_popularity
        self._cumulative = np.cumsum(np.arange(2.0, len(by_popularity) + 2) ** -self._skew)
        labels = len(self._vocabulary)
        self._companions = self._pick(labels)
        brands = self._random.integers(self._filler[1], len(self._words), (labels, BRANDS))
        self._vocabulary[:, -BRANDS:] = brands

    def _pick(self, count: int) -> Indices:
        draws = self._random.random(count) * self._cumulative[-1]
        return self._by_popularity[np.searchsorted(self._cumulative, draws)]

    def _draw(self, count: int) -> list[Event]:
        main = self._pick(count)
        labels = np.stack([main, self._companions[main], self._pick(count)], axis=1)
        has = self._random.random(labels.shape) < LABELLED
        said = has[:, :, None] & (self._random.random((*labels.shape, len(MENTION))) < MENTION)
        own = np.where(said, self._words[self._vocabulary[labels]], "").reshape(count, -1)
        filler = self._words[self._random.integers(*self._filler, (count, FILLERS))]
        titles = np.hstack([filler[:, :1], own, filler[:, 1:]]).tolist()
        kind, item = self._words[self._vocabulary[labels, :2]].transpose(2, 0, 1)
        series = labels // self._pairs
        suffix = np.where(series, np.char.add("-", (series + 1).astype(str)), "").astype(object)
        names = np.where(has, kind + "-" + item + suffix, "").tolist()
        first, self._drawn = self._drawn, self._drawn + count
        return [
            Event(
                id=f"item-{number}",
                text=" ".join(filter(None, title)),
                labels=list(dict.fromkeys(filter(None, true))),
            )
            for number, (title, true) in enumerate(zip(titles, names, strict=True), first)
        ]
