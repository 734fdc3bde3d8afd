"""Build an `Encoder` from a checkpoint's weights, using the names in its `Architecture`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pondera.models import positions
from pondera.models.architectures import ACTIVATIONS, Architecture, Config
from pondera.models.checkpoint import Checkpoint
from pondera.models.encoder import Attention, Encoder, HeadStep, Layer, Linear, Norm
from pondera.models.modules import StoredStep
from pondera.models.weights import Weights
from pondera.support.arrays import Ints

# DeBERTa sums three terms in each attention score, and divides by the square root of that count.
_DISENTANGLED_TERMS = 3
# torch's default, which sentence-transformers' LayerNorm module keeps.
_MODULE_EPSILON = 1e-5


def read_words(checkpoint: Checkpoint, dtype: DTypeLike) -> NDArray[Any]:
    """Return the word embedding table in `dtype`."""
    return Weights(checkpoint.files.list_safetensors()).read_large_table(
        checkpoint.names.words, dtype
    )


def read_word_rows(checkpoint: Checkpoint, inputs: Sequence[Ints]) -> list[NDArray[Any]]:
    """Return each input's float32 word embeddings, without reading the whole table."""
    weights = Weights(checkpoint.files.list_safetensors())
    return [weights.read_rows(checkpoint.names.words, ids.tolist()) for ids in inputs]


def read_encoder(checkpoint: Checkpoint) -> Encoder:
    """Return the float32 encoder. Each layer is read from disk when it is accessed."""
    names, weights = checkpoint.names, Weights(checkpoint.files.list_safetensors())
    layers = _Layers(checkpoint.config, names, weights)
    position_table = segment_table = None
    if names.positions == "table":
        position_table = weights.read_table("embeddings.position_embeddings")[
            names.first_position :
        ]
    if names.segments and checkpoint.config.get(
        "type_vocab_size", weights.contains(names.segments)
    ):
        segment_table = weights.read_table(names.segments)
        # A model with one segment embedding uses it for both texts of a pair.
        segment_table = (
            segment_table.repeat(2, axis=0) if len(segment_table) == 1 else segment_table
        )
    head = _read_classifier(layers) if checkpoint.head.is_classifier else []
    for step in checkpoint.head.steps:
        head += _read_module(step)
    return Encoder(
        position_table,
        segment_table,
        layers.read_norm(names.embedding_norm),
        layers,
        layers.read_norm(names.final_norm) if names.final_norm else None,
        checkpoint.head.pooling,
        head,
    )


class _Layers(Sequence[Layer]):
    def __init__(self, config: Config, names: Architecture, weights: Weights) -> None:
        self.config, self.names, self.weights = config, names, weights
        self._heads = config.get("num_attention_heads") or config["n_heads"]

    def __len__(self) -> int:
        return int(self.config.get("num_hidden_layers") or self.config["n_layers"])

    def __getitem__(self, index: Any) -> Any:
        index, names = range(len(self))[index], self.names
        prefix, linear = f"{names.layer}.{index}.", self.weights.read_linear
        query, key, value = (
            projection
            for name in names.query_key_value
            for projection in _split_linear(linear(prefix + name), 3 // len(names.query_key_value))
        )
        if names.positions == "disentangled":
            divisor = math.sqrt(_DISENTANGLED_TERMS)
            query = Linear(query.weight / divisor, query.bias / divisor)
        halves = _split_linear(linear(prefix + names.up_projection), 2 if names.gate else 1)
        up_projection, *gates = reversed(halves) if names.gate == "first half" else halves
        is_input_normalized = names.final_norm and index == 0
        return Layer(
            self._read_attention(index, query, key),
            query,
            key,
            value,
            linear(prefix + names.output_projection),
            None if is_input_normalized else self.read_norm(prefix + names.attention_norm),
            up_projection,
            ACTIVATIONS[self.config.get(names.activation_setting, "gelu")],
            gates[0] if gates else None,
            linear(prefix + names.down_projection),
            self.read_norm(prefix + names.feed_forward_norm),
        )

    def read_norm(self, name: str) -> Norm:
        epsilon = self.config.get(self.names.epsilon_setting, self.names.epsilon)
        return self.weights.read_norm(name, epsilon)

    def _read_attention(self, index: int, query: Linear, key: Linear) -> Attention:
        config, heads = self.config, self._heads
        match self.names.positions:
            case "rotary":
                return positions.build_rotary_attention(config, heads)
            case "rotary and local":
                return positions.build_modernbert_attention(config, heads, index)
            case "disentangled":
                table = self.weights.read_table("encoder.rel_embeddings")
                norm = self.read_norm("encoder.LayerNorm")
                return positions.build_deberta_attention(config, heads, table, norm, query, key)
        if name := self.names.offset_bias:
            return Attention(
                heads, offset_bias=positions.build_mpnet_bias(self.weights.read_table(name))
            )
        return Attention(heads)


def _read_classifier(layers: _Layers) -> list[HeadStep]:
    names, linear = layers.names, layers.weights.read_linear
    activation = layers.config.get(names.head_activation_setting or "", names.head_activation)
    norms = [layers.read_norm(names.head_norm)] if names.head_norm else []
    return [linear(names.head_dense), ACTIVATIONS[activation], *norms, linear(names.head_output)]


def _read_module(step: StoredStep) -> list[HeadStep]:
    weights = Weights([step.file])
    if step.kind == "LayerNorm":
        return [weights.read_norm("norm", _MODULE_EPSILON)]
    return [weights.read_linear("linear"), *([step.activation] if step.activation else [])]


def _split_linear(linear: Linear, count: int) -> list[Linear]:
    return list(
        map(Linear, np.split(linear.weight, count), np.split(linear.bias, count), strict=False)
    )
