"""Real pretrained encoders, and a tiny one that needs no download."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from streamxml.encoders.encoder import load_encoder
from streamxml.errors import SettingsError
from tests.data import skip_outside_ci

MEANINGS = [("bread", "loaf", "dough"), ("fish", "trout", "cod"), ("coffee", "espresso", "mocha")]
WIDTH = 32


def pretrained(name):
    """Return a real encoder. Where it cannot be downloaded, skip the test, or fail in CI."""
    try:
        return load_encoder(name)
    except SettingsError as error:
        if "cannot be downloaded" not in str(error):
            raise
        skip_outside_ci(str(error))


def tiny_table(folder, seed=0, **tensors):
    """Write a Model2Vec folder in which the words of each of `MEANINGS` lie close together."""
    folder.mkdir(exist_ok=True)
    words = ["[UNK]", *(word for meaning in MEANINGS for word in meaning)]
    tokenizer = Tokenizer(models.WordLevel(dict(map(reversed, enumerate(words))), "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[UNK]"])
    tokenizer.save(folder / "tokenizer.json")
    random = np.random.default_rng(seed)
    centres = random.normal(size=(len(MEANINGS), WIDTH)).repeat(3, axis=0)
    rows = np.vstack([np.ones(WIDTH), random.normal(centres, 0.2)]).astype(np.float32)
    save_file({"embeddings": rows} | tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "model2vec"}))
    return str(folder)


def numbers(vector):
    return np.frombuffer(vector, "<f4")


def cosine(encoder, one, other):
    return float(numbers(encoder.encode(one)) @ numbers(encoder.encode(other)))
