"""An ONNX graph for a BERT or RoBERTa whose weights come as safetensors alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from safetensors.numpy import load_file

from streamxml.kernels.types import Array

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")
_OPSET = 20
_IR_VERSION = 9


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa and its kin number positions from after the padding token's id."""
    return config["pad_token_id"] + 1 if config.get("model_type") in MODEL_TYPES[1:] else 0


def build(weights: Path, config: Mapping[str, Any]) -> bytes:
    """Return a model from unpadded `input_ids` and `position_ids` to the last states."""
    if config["model_type"] not in MODEL_TYPES:
        raise ValueError(f"a {config['model_type']} model must be exported to onnx/model.onnx")
    for setting, usual in ("hidden_act", "gelu"), ("position_embedding_type", "absolute"):
        if config.get(setting, usual) != usual:
            raise ValueError(f"with its {setting} it must be exported to onnx/model.onnx")
    graph = _Graph(load_file(weights), config)
    states = graph.embeddings()
    for layer in range(config["num_hidden_layers"]):
        states = graph.layer(states, f"encoder.layer.{layer}")
    return graph.serialise(states)


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, tensors: Mapping[str, Array], config: Mapping[str, Any]) -> None:
        self._tensors = {_standard_name(name): tensor for name, tensor in tensors.items()}
        self._config = config
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def embeddings(self) -> str:
        words = self._weight("embeddings.word_embeddings")
        positions = self._weight("embeddings.position_embeddings")[first_position(self._config) :]
        first_segment = self._weight("embeddings.token_type_embeddings")[0]
        return self._add_and_normalise(
            self._node("Gather", words, "input_ids"),
            self._node("Gather", positions + first_segment, "position_ids"),
            "embeddings.LayerNorm",
        )

    def layer(self, states: str, name: str) -> str:
        attended = self._attention(states, f"{name}.attention.self")
        attended = self._linear(attended, f"{name}.attention.output.dense")
        states = self._add_and_normalise(states, attended, f"{name}.attention.output.LayerNorm")
        hidden = self._node("Gelu", self._linear(states, f"{name}.intermediate.dense"))
        output = self._linear(hidden, f"{name}.output.dense")
        return self._add_and_normalise(states, output, f"{name}.output.LayerNorm")

    def serialise(self, output: str) -> bytes:
        declare = onnx.helper.make_tensor_value_info
        inputs = [
            declare(name, onnx.TensorProto.INT64, ["texts", "tokens"])
            for name in ("input_ids", "position_ids")
        ]
        outputs = [declare(output, onnx.TensorProto.FLOAT, None)]
        graph = onnx.helper.make_graph(self._nodes, "bert", inputs, outputs, self._constants)
        opsets = [onnx.helper.make_opsetid("", _OPSET)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return model.SerializeToString()

    def _attention(self, states: str, name: str) -> str:
        heads = self._config["num_attention_heads"]
        head_width = self._config["hidden_size"] // heads

        def by_head(part: str, axes: list[int]) -> str:
            projected = self._linear(states, f"{name}.{part}")
            split = self._node("Reshape", projected, np.array([0, 0, heads, head_width]))
            return self._node("Transpose", split, perm=axes)

        scores = self._node("MatMul", by_head("query", [0, 2, 1, 3]), by_head("key", [0, 2, 3, 1]))
        shares = self._node("Softmax", self._node("Mul", scores, np.float32(head_width**-0.5)))
        mixed = self._node("MatMul", shares, by_head("value", [0, 2, 1, 3]))
        by_token = self._node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self._node("Reshape", by_token, np.array([0, 0, -1]))

    def _linear(self, states: str, name: str) -> str:
        return self._node(
            "Add", self._node("MatMul", states, self._weight(name).T), self._bias(name)
        )

    def _add_and_normalise(self, first: str, second: str, name: str) -> str:
        total, epsilon = self._node("Add", first, second), self._config["layer_norm_eps"]
        scale, shift = self._weight(name), self._bias(name)
        return self._node("LayerNormalization", total, scale, shift, epsilon=epsilon)

    def _weight(self, name: str) -> Array:
        return self._tensors[f"{name}.weight"].astype(np.float32, copy=False)

    def _bias(self, name: str) -> Array:
        return self._tensors[f"{name}.bias"].astype(np.float32, copy=False)

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"node{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Array) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def _standard_name(name: str) -> str:
    """Undo the prefix of a model saved with a task's head, and the first checkpoints' spelling."""
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
