"""Explanations for any model: leave each word or feature out, and see how far the scores fall."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from streamxml.engine.rankings import Ranked
from streamxml.events.event import Event
from streamxml.events.predictions import Reason, ScoredLabel
from streamxml.model.model import Model

MAX_REASONS = 5
MAX_VARIANTS = 256
"""How many distinct words, how many features and how many known labels are tried."""
MAX_CHARACTERS = 2_000_000
"""Over all variants of each kind. A large event has fewer of its parts tried."""
_CHARACTERS_PER_ENTRY = 16
"""What a feature or a known label costs beside its name."""
_DECIMALS = 4
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Scripts that put no space between words. They are left out two characters at a time."""
_PUNCTUATION = r"""\s.,;:!?"()\[\]{}<>/|“”«»、。，！？"""
_WORD = re.compile(f"[{_UNSPACED}]{{1,2}}|[^{_UNSPACED}{_PUNCTUATION}]+")


def add_reasons(model: Model, event: Event, labels: list[ScoredLabel]) -> None:
    """Fill in `because` for the labels that this model predicted for an unlabelled event."""
    if not labels:
        return
    whole = replace(event, allow=[x.label for x in labels])
    most = min(MAX_VARIANTS, MAX_CHARACTERS // _size(whole))
    variants = [("", whole)]
    for kind in (_without_words, _without_features, _without_known):
        variants += islice(kind(whole), most)
    answers = Ranked(model, [variant for _, variant in variants], len(labels), 0.0).labels()
    scores = [{x.label: x.score for x in answer} for answer in answers]
    for label in labels:
        full, *partial = (score.get(label.label, 0.0) for score in scores)
        reasons = [
            Reason(name, round(full - score, _DECIMALS))
            for (name, _), score in zip(variants[1:], partial, strict=True)
        ]
        reasons.sort(key=lambda reason: -reason.weight)
        label.because = [reason for reason in reasons[:MAX_REASONS] if reason.weight > 0]


def _size(event: Event) -> int:
    names = [*(event.features or ()), *(event.known or ())]
    return 1 + len(event.text or "") + sum(map(len, names)) + _CHARACTERS_PER_ENTRY * len(names)


def _without_words(event: Event) -> Iterator[tuple[str, Event]]:
    text = event.text or ""
    places: dict[str, list[re.Match[str]]] = {}
    for match in _WORD.finditer(text):
        places.setdefault(unicodedata.normalize("NFKC", match[0]).casefold(), []).append(match)
    for matches in places.values():
        starts, stops = [0, *(m.end() for m in matches)], [*(m.start() for m in matches), len(text)]
        rest = " ".join(text[start:stop] for start, stop in zip(starts, stops, strict=True))
        yield matches[0][0], replace(event, text=rest)


def _without_features(event: Event) -> Iterator[tuple[str, Event]]:
    features = event.features or {}
    for name in sorted(features, key=lambda name: (-abs(features[name]), name)):
        yield name, replace(event, features={n: x for n, x in features.items() if n != name})


def _without_known(event: Event) -> Iterator[tuple[str, Event]]:
    known = event.known or []
    for name in dict.fromkeys(known):
        yield f"known: {name}", replace(event, known=[label for label in known if label != name])
