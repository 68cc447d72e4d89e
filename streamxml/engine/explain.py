"""Explanations for any model: mask each word or feature, and see how far the scores fall.

Masking puts a name that no model knows in its place. Leaving it out would also change the event's
length, and with it every score, so that a word that was never seen would pass for a reason.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Reason
from streamxml.features.text import UNSPACED
from streamxml.model.model import Model
from streamxml.model.tokenised import tokenise

MAX_REASONS = 5
MAX_VARIANTS = 256
"""How many distinct words, how many features and how many known labels are tried."""
MAX_CHARACTERS = 2_000_000
"""Over all variants of each kind. A large event has fewer of its parts tried."""
_CHARACTERS_PER_ENTRY = 16
"""What a feature or a known label costs beside its name."""
_DECIMALS = 4
_MASK = "qzxjqv"
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
"""Scripts that put no space between words. They are left out two characters at a time."""
_PUNCTUATION = r"""\s.,;:!?"()\[\]{}<>/|“”«»、。，！？"""
_WORD = re.compile(f"[{_UNSPACED}]{{1,2}}|[^{_UNSPACED}{_PUNCTUATION}]+")


def find_reasons(model: Model, event: Event, labels: list[str]) -> list[list[Reason]]:
    """Return the reasons for each label that this model predicted for an event."""
    if not labels:
        return []
    whole = replace(event, allow=labels)
    most = min(MAX_VARIANTS, MAX_CHARACTERS // _size(whole))
    variants = [("", whole)]
    for kind in (_masked_words, _masked_features, _masked_known):
        variants += islice(kind(whole), most)
    questions = tokenise(EventBatch.of(variant for _, variant in variants), learn=False)
    answers = model.step(questions, len(labels)).above(0).labels()
    scores = [{x.label: x.score for x in answer} for answer in answers]
    names = [name for name, _ in variants[1:]]
    return [_strongest(names, *(score.get(label, 0.0) for score in scores)) for label in labels]


def _strongest(names: list[str], whole: float, *without: float) -> list[Reason]:
    falls = (round(whole - score, _DECIMALS) for score in without)
    reasons = sorted(map(Reason, names, falls), key=lambda reason: -reason.weight)
    return [reason for reason in reasons[:MAX_REASONS] if reason.weight > 0]


def _size(event: Event) -> int:
    names = [*(event.features or ()), *(event.known or ())]
    return 1 + len(event.text or "") + sum(map(len, names)) + _CHARACTERS_PER_ENTRY * len(names)


def _masked_words(event: Event) -> Iterator[tuple[str, Event]]:
    text = event.text or ""
    places: dict[str, list[re.Match[str]]] = {}
    for match in _WORD.finditer(text):
        places.setdefault(unicodedata.normalize("NFKC", match[0]).casefold(), []).append(match)
    for matches in places.values():
        starts, stops = [0, *(m.end() for m in matches)], [*(m.start() for m in matches), len(text)]
        rest = f" {_MASK} ".join(
            text[start:stop] for start, stop in zip(starts, stops, strict=True)
        )
        yield matches[0][0], replace(event, text=rest)


def _masked_features(event: Event) -> Iterator[tuple[str, Event]]:
    features = event.features or {}
    for name in sorted(features, key=lambda name: (-abs(features[name]), name)):
        yield name, replace(event, features={_mask(n, name): x for n, x in features.items()})


def _masked_known(event: Event) -> Iterator[tuple[str, Event]]:
    known = event.known or []
    for name in dict.fromkeys(known):
        shown = name.removeprefix(str(event.tenant or ""))
        yield f"known: {shown}", replace(event, known=[_mask(label, name) for label in known])


def _mask(name: str, hidden: str) -> str:
    return _MASK if name == hidden else name
