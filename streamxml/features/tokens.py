"""A text as one model reads it."""

import numpy as np

from streamxml.kernels.types import record

TOKEN = record(
    key=np.uint64,
    stem=np.uint64,
    prefix=np.uint64,
    focus=np.float32,  # how much it counts, from 0 to 1
    position=np.float32,  # how much of the text's own wording comes before it
    number=np.int32,  # of the word as it was typed, among the features
    count=np.float32,  # and the learned events that had it
    gap=np.uint8,
    unspaced=np.bool_,
    aside=np.bool_,  # outside the run of words, and so in no pair
    quoted=np.bool_,
    fixed=np.bool_,  # in a sentence that earlier texts had too
    # Log odds, while the text's own span is found.
    evidence=np.float32,
    cut=np.float32,
    odds=np.float32,
)
"""A word of the text, or a known word that it is taken to stand for."""

FAINT = np.float32(0.3)
"""A token with less focus is a feature by itself, and is used for nothing else."""
