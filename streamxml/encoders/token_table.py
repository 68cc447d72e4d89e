"""A static encoder in Model2Vec's form: a text's vector is the sum of its tokens' rows."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

from streamxml.kernels.types import Array

MAX_TOKENS = 512


class TokenTable:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        tensors = load_file(weights)
        rows = tensors["embeddings"].astype(np.float32)
        if "mapping" in tensors:  # In a quantised vocabulary, tokens share rows.
            rows = rows[tensors["mapping"]]
        if "weights" in tensors:
            rows *= tensors["weights"][:, None]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        if len(rows) < (tokens := self._tokenizer.get_vocab_size()):
            raise ValueError(f"its table has {len(rows)} rows for {tokens} tokens")
        special = [id for id, token in self._tokenizer.added_tokens.items() if token.special]
        rows[special] = 0  # The unknown token is among them.
        self._rows, self._truncation = rows, Truncation(MAX_TOKENS)

    def __call__(self, text: str) -> Array:
        tokens = self._tokenizer.encode(
            text, add_special_tokens=False, padding=None, truncation=self._truncation
        )
        return self._rows.take(tokens.ids, axis=0).sum(axis=0)
