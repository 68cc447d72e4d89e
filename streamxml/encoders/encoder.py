"""The encoder: texts and labels' names to unit vectors in one space."""

import functools
from collections.abc import Callable
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from streamxml.encoders.wording import own_words, spoken
from streamxml.errors import SettingsError, StateError, StreamxmlError
from streamxml.events.event import EventBatch
from streamxml.kernels.types import Array

REMEMBERED_NAMES = 16_384


class Encoder:
    """A vector is little-endian float32, and depends on its own text alone."""

    def __init__(self, digest: str, function: Callable[[str], Array]) -> None:
        self.digest = digest
        """Names the encoder by content: its weights, tokenizer, pooling and prefix."""
        self._function = function
        (self.width,) = function("a").shape
        self.encode_name = functools.lru_cache(REMEMBERED_NAMES)(self._encode_name)

    def encode(self, text: str) -> bytes | None:
        """Return a text's vector, or None if the encoder finds nothing in it."""
        if not (words := own_words(text)):
            return None
        vector = self._function(words)
        length = np.linalg.norm(vector)
        return (vector / length).astype("<f4").tobytes() if 0 < length < np.inf else None

    def encode_description(self, label: str, description: str) -> bytes | None:
        return self.encode(f"{spoken(label)} {description}")

    def fill(self, events: EventBatch) -> EventBatch:
        """Add the vectors of texts and of labels' names, to the events that came without."""
        vectors = [
            self.encode(text) if text and given is None else given
            for text, given in zip(events.text, events.vector, strict=True)
        ]
        label_vectors = [
            self._encode_names(labels, given or {}) if labels else given
            for labels, given in zip(events.labels, events.label_vectors, strict=True)
        ]
        return replace(events, vector=vectors, label_vectors=label_vectors)

    def _encode_name(self, label: str) -> bytes | None:
        return self.encode(spoken(label))

    def _encode_names(self, labels: list[str], given: dict[str, bytes]) -> dict[str, bytes]:
        vectors = {label: given.get(label) or self.encode_name(label) for label in labels}
        return {label: vector for label, vector in vectors.items() if vector}


_IN_USE: WeakValueDictionary[str, Encoder] = WeakValueDictionary()
"""By digest, so that a replica's next snapshot shares the last one's encoder."""


def load_encoder(name: str, saved_digest: str | None = None) -> Encoder:
    """Return `minilm`, `static`, or the encoder in a folder or a Hugging Face repository.

    With `saved_digest`, it must be the encoder that a saved state has learned with.
    """
    try:
        from streamxml.encoders.loading import locate
    except ImportError as error:
        raise SettingsError(
            f"an encoder needs {error.name}: install streamxml with its `encoders` extra"
        ) from error
    try:
        digest, open_function = locate(name)
        if saved_digest not in (None, digest):
            raise StateError(
                f"the state has learned with the encoder whose digest is {saved_digest}, and "
                f"{name} is another ({digest}): their vectors cannot be compared. Give the "
                "encoder that it was made with, or start a new state"
            )
        encoder = _IN_USE[digest] = _IN_USE.get(digest) or Encoder(digest, open_function())
    except StreamxmlError:
        raise
    except Exception as error:  # ONNX Runtime's and safetensors' errors have no narrower base.
        raise SettingsError(f"the encoder {name} cannot be loaded: {error}") from error
    return encoder
