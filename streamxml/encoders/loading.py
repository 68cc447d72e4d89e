"""From an encoder's name to its function and its identity. This needs the `encoders` extra."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from huggingface_hub import cached_assets_path
from safetensors.numpy import save
from tokenizers import Tokenizer

from streamxml.encoders import bert
from streamxml.encoders.distil import RECIPE, distil
from streamxml.encoders.sources import Source
from streamxml.encoders.token_table import TokenTable
from streamxml.encoders.transformer import POOLINGS, Network, Transformer
from streamxml.kernels.types import Array

log = logging.getLogger(__name__)

MINILM = "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
MAX_TOKENS = 512
_MINILM_TOKENS = 128
_E5 = re.compile(r"intfloat/(multilingual-)?e5-")
"""These models ask for a prefix in their model cards alone."""


class Located(NamedTuple):
    digest: str
    """Of all that decides a text's vector."""
    open: Callable[[], Callable[[str], Array]]


def locate(name: str) -> Located:
    """Fetch an encoder's files, unless they are at hand."""
    if name == "minilm":
        return _minilm()
    if name == "static":
        return _static()
    source = Source(name)
    config = source.json("config.json")
    if config.get("model_type", "model2vec") == "model2vec":
        files = source.require("model.safetensors"), source.require("tokenizer.json")
        return Located(_digest(*files), lambda: TokenTable(*files))
    return _transformer(source, config)


def _minilm() -> Located:
    source = Source(MINILM)
    model, tokenizer = source.require("onnx/model_quantized.onnx"), source.require("tokenizer.json")
    reading = tokenizer, _MINILM_TOKENS, "mean", ""
    return Located(_digest(model, *reading), lambda: Transformer(Network(model), *reading))


def _static() -> Located:
    """The digest is of what the table is made from, since its last bits differ between CPUs."""
    source, digest = Source(MINILM), _digest(MINILM, RECIPE)
    tokenizer = source.require("tokenizer.json")
    table = cached_assets_path("streamxml", "static") / f"{digest}.safetensors"
    if not table.exists():
        _make_table(source, table)
    return Located(digest, lambda: TokenTable(table, tokenizer))


def _make_table(source: Source, table: Path) -> None:
    with FileLock(table.with_suffix(".lock")):
        if table.exists():  # Another process has just made it.
            return
        network = Network(source.require("onnx/model.onnx"))
        log.info("distilling the static encoder into %s, which takes about 30 s, once", table)
        rows = distil(network, Tokenizer.from_file(source.require("tokenizer.json")).compile())
        unfinished = table.with_suffix(".part")
        unfinished.write_bytes(save({"embeddings": rows}))
        unfinished.replace(table)


def _transformer(source: Source, config: Mapping[str, Any]) -> Located:
    """Read a model as sentence-transformers saves it. What it does not state has a default."""
    tokenizer = source.require("tokenizer.json")
    reading = tokenizer, _max_tokens(source, config), _pooling(source), _prefix(source)
    if name := next(filter(source.find, ("onnx/model.onnx", "model.onnx")), None):
        model, large_weights = source.require(name), source.find(f"{name}_data")
        digest = _digest(model, large_weights, *reading)
        return Located(digest, lambda: Transformer(Network(model), *reading))
    weights = source.require("model.safetensors")
    return Located(
        _digest(weights, config.get("num_attention_heads"), *reading),
        lambda: Transformer(Network(bert.build(weights, config)), *reading),
    )


def _max_tokens(source: Source, config: Mapping[str, Any]) -> int:
    stated = source.json("sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
    positions = config.get("max_position_embeddings", MAX_TOKENS) - bert.first_position(config)
    return min(stated, positions, MAX_TOKENS)


def _pooling(source: Source) -> str:
    modes = ["mean"]
    for module in source.json("modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            modes = _pooling_modes(source.json(f"{module['path']}/config.json"))
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"its {kind} module is not supported")
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise ValueError(f"its pooling is {modes}, and must be one of {', '.join(POOLINGS)}")
    return modes[0]


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    """Read `"pooling_mode": "cls"`, or the older `"pooling_mode_cls_token": true`."""
    if mode := config.get("pooling_mode"):
        return [mode] if isinstance(mode, str) else mode
    chosen = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    return [re.sub("^pooling_mode_|_tokens?$", "", key) for key in chosen]


def _prefix(source: Source) -> str:
    config = source.json("config_sentence_transformers.json")
    prompts = {name.lower(): prompt for name, prompt in (config.get("prompts") or {}).items()}
    for name in config.get("default_prompt_name") or "", "classification", "query":
        if prompt := prompts.get(name.lower()):
            return prompt
    return "query: " if _E5.match(source.name) else ""


def _digest(*parts: object) -> str:
    """Return a digest of files' contents, and of other values as they are written."""
    whole = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        else:
            whole.update(repr(part).encode())
    return whole.hexdigest()[:32]
