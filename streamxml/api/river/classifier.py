"""Any of streamxml's models as a River classifier."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Number
from typing import Any

from msgspec.structs import replace

from streamxml.api.inputs import checked_k, to_event
from streamxml.api.river.base import Labels, RankingClassifier, true_labels
from streamxml.encoders.encoder import load_encoder
from streamxml.engine.quantities import parse_size
from streamxml.engine.settings import MIB
from streamxml.events.event import Event, EventBatch
from streamxml.events.predictions import Rankings
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings
from streamxml.model.tokenised import tokenise


class TopKClassifier(RankingClassifier):
    """A streamxml model behind River's `learn_one` and `predict_one`.

    Parameters
    ----------
    model
        A name that `--model` takes.
    k
        How many labels a prediction ranks.
    threshold
        The probability from which `predict_one` marks a ranked label True.
    on
        The key of `x` that holds text. Other numbers are features, and other strings categories.
        `x` may also be a string.
    memory
        The model's budget, in bytes or like "256MiB".
    tail
        From 0 to 1, how far the ranking favours rare labels.
    seed
        For the model's random choices.
    options
        The model's own settings, as `--set` takes them.
    encoder
        For the text: "minilm", "static", a Hugging Face repository or a folder.

    Examples
    --------
    >>> model = TopKClassifier()
    >>> model.learn_one({"text": "my sourdough does not rise"}, {"bread": True, "fish": False})
    >>> list(model.predict_one({"text": "sourdough starter"}))
    ['bread']
    """

    def __init__(
        self,
        model: str = "ensemble",
        k: int = 5,
        threshold: float = 0.5,
        on: str = "text",
        memory: int | str = 1024 * MIB,
        tail: float = 0.0,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        encoder: str | None = None,
    ) -> None:
        self.model = model
        self.k = checked_k(k)
        self.threshold = threshold
        self.on = on
        self.memory = memory
        self.tail = tail
        self.seed = seed
        self.options = options
        self.encoder = encoder
        self._encoder = load_encoder(encoder) if encoder else None
        settings = ModelSettings(model, parse_size(memory), seed or 0, tail, options=options or {})
        self._model = Model(replace(settings, vectors=bool(encoder)))
        self._originals: dict[str, Hashable] = {}
        """The labels that are not strings, by the names that the model knows them by."""

    def learn_one(self, x: Any, y: Labels) -> None:
        labels = true_labels(y)
        self._step(self._event(x, [str(label) for label in labels]), 1)
        self._originals.update((str(label), label) for label in labels if type(label) is not str)

    def _step(self, event: Event, k: int) -> Rankings:
        events = EventBatch.of([event])
        if self._encoder:
            events = self._encoder.fill(events)
        return self._model.step(tokenise(events), k)

    def _rank(self, x: Any) -> Iterable[tuple[Hashable, float]]:
        [best] = self._step(self._event(x, None), self.k).above(0).labels()
        return [(self._originals.get(item.label, item.label), item.score) for item in best]

    def _event(self, x: str | Mapping[Hashable, Any], labels: list[str] | None) -> Event:
        fields: dict[Hashable, Any] = {self.on: x} if isinstance(x, str) else dict(x)
        # After a vectoriser, a number under this key is the weight of a word such as "text".
        text = None if isinstance(fields.get(self.on), Number) else fields.pop(self.on, None)
        # Sorted, because sums of floats depend on their order and predictions must not.
        features = {str(name): fields[name] for name in sorted(fields, key=str)}
        return to_event({"text": text, "features": features, "labels": labels})

    def __getstate__(self) -> dict[str, Any]:
        model = self._model.settings, self._model.arrays()
        digest = self._encoder.digest if self._encoder else None
        return {**self.__dict__, "_model": model, "_encoder": digest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _model=Model.from_arrays(*state["_model"]))
        self.encoder = state.get("encoder")
        self._encoder = load_encoder(self.encoder, state["_encoder"]) if self.encoder else None

    @property
    def _raw_memory_usage(self) -> int:
        return sum(self._model.memory().values())
