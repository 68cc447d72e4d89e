"""Make a token table from a transformer with BERT's vocabulary.

Each token is encoded once, alone. The rows are then centred and partly whitened over the tokens as
often as they occur in text, which removes what all texts share, and weighted by smooth inverse
frequency. BERT's vocabulary lists its words by frequency, so Zipf's law estimates those.
"""

import numpy as np
from tokenizers import CompiledTokenizer

from streamxml.encoders.transformer import Network
from streamxml.kernels.types import Array

RECIPE = 1
"""Part of the table's identity. Any change to the method needs a new one."""
_SMOOTHING = 3e-3
"""A token with this share of all text has half weight."""
_WHITENING = 0.35
"""Each principal direction is divided by its variance to this power; 0.5 would level them."""
_TOKENS_AT_ONCE = 256


def distil(network: Network, tokenizer: CompiledTokenizer) -> Array:
    """Return a table of shape [tokens, width]."""
    rows = _encode_alone(network, tokenizer).astype(np.float64)
    commonest = tokenizer.token_to_id("the") or 0
    # The tokens before it are single characters, which count as common, and unused places.
    ranks = np.maximum(np.arange(len(rows)) - commonest, 0)
    frequencies = 1 / (ranks + 2)
    frequencies /= frequencies[commonest:].sum()
    weights = _SMOOTHING / (_SMOOTHING + frequencies)

    shares = frequencies * weights
    shares[:commonest] = 0
    rows -= np.average(rows, axis=0, weights=shares)
    return (rows @ _whitening(rows, shares) * weights[:, None]).astype(np.float32)


def _encode_alone(network: Network, tokenizer: CompiledTokenizer) -> Array:
    start, end = tokenizer.encode("", padding=None).ids
    texts = np.array([[start, id, end] for id in range(tokenizer.get_vocab_size())], np.int64)
    batches = np.split(texts, range(_TOKENS_AT_ONCE, len(texts), _TOKENS_AT_ONCE))
    return np.concatenate([network(batch).mean(axis=1) for batch in batches])


def _whitening(rows: Array, shares: Array) -> Array:
    """Return a symmetric matrix, which is the same whichever signs the eigenvectors get."""
    variances, directions = np.linalg.eigh(np.cov(rows.T, aweights=shares))
    # Layer normalisation leaves a few directions with nothing but rounding error.
    scales = np.maximum(variances, np.median(variances) / 10) ** -_WHITENING
    return directions * scales @ directions.T
