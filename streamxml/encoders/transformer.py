"""A transformer on ONNX Runtime, and the ways to pool its tokens' states into one vector."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from streamxml.kernels.types import Array

POOLINGS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda states: states.mean(axis=0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "lasttoken": lambda states: states[-1],
}


class Network:
    """Token ids of shape [texts, tokens] to their states, of shape [texts, tokens, width]."""

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        # The order of a sum, and so its last bits, could depend on the number of threads.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [argument.name for argument in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name

    def __call__(self, ids: Array) -> Array:
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        inputs = {name: value for name, value in offered.items() if name in self._inputs}
        return self._session.run([self._output], inputs)[0]


class Transformer:
    """Takes one text at a time, since a quantised network scales numbers by their whole batch."""

    def __init__(
        self, network: Network, tokenizer: Path, max_tokens: int, pooling: str, prefix: str
    ) -> None:
        self._network, self._pool, self._prefix = network, POOLINGS[pooling], prefix
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._truncation = Truncation(max_tokens)

    def __call__(self, text: str) -> Array:
        tokens = self._tokenizer.encode(
            self._prefix + text, padding=None, truncation=self._truncation
        )
        return self._pool(self._network(np.array([tokens.ids], np.int64))[0])
