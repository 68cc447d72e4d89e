"""Small models and streams for the model's tests."""

import functools
import hashlib
import re
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamxml.events.event import Event, EventBatch
from streamxml.events.synthetic import Catalogue
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from streamxml.model.tokenised import tokenise

MIB = 1 << 20


def make(name="ensemble", memory=64 * MIB, **settings):
    """With `+vectors` after its name, a model takes vectors, and `step` gives its events some."""
    if name.endswith("+vectors"):
        options = {"vectors.width": 64, "dense-linear.learned_start": 0.2}
        settings = {"vectors": True, "options": options} | settings
    return Model(ModelSettings(name.removesuffix("+vectors"), memory, **settings))


@functools.cache
def _word_vector(word):
    return np.frombuffer(hashlib.blake2b(word.encode(), digest_size=48).digest(), np.int8)


def encoded(text):
    """Return the sum of a random vector for each word, as a stand-in for an encoder."""
    words = re.findall(r"\w+", text or "")
    return np.sum([*map(_word_vector, words)], axis=0).astype("<f4").tobytes() if words else None


def _with_vectors(event):
    if event.vector is not None:
        return event
    names = {label: encoded(label) for label in event.labels or ()}
    return replace(event, vector=encoded(event.text), label_vectors=names)


def stream(count, labels=60, seed=0, **options):
    return Catalogue(labels=labels, seed=seed, **options).events(count)


def questions(events):
    return [replace(event, labels=None) for event in events]


class Correction(NamedTuple):
    """An event whose labels replace the former ones that it was learned with."""

    event: Event
    former: list[str]


def step(model, events, k):
    replaced = {row: e.former for row, e in enumerate(events) if isinstance(e, Correction)}
    events = [e.event if isinstance(e, Correction) else e for e in events]
    if model.settings.options.get("vectors.width") == 64:
        events = list(map(_with_vectors, events))
    return model.step(tokenise(EventBatch.of(events), replaced=replaced), k)


def ranked(model, events, k=5):
    """Step the model, and return each event's (label, score) pairs."""
    ranking = step(model, events, k)
    names = ranking.names()
    return [
        list(zip(names[i * k : i * k + count], ranking.scores[i].tolist(), strict=False))
        for i, count in enumerate(ranking.counts)
    ]


def best(model, text=None, k=5, **fields):
    return [label for label, _ in ranked(model, [Event(text=text, **fields)], k)[0]]


def precision(model, events):
    """Return P@1 on events that the model does not learn."""
    tops = ranked(model, questions(events), 1)
    return np.mean([bool(t) and t[0][0] in e.labels for t, e in zip(tops, events, strict=True)])


def copy_of(model):
    return {name: array.copy() for name, array in model.arrays().items()}


def differences(one, other):
    """Return the names of the arrays in which two states differ."""
    return [name for name in one | other if one[name].tobytes() != other[name].tobytes()]
