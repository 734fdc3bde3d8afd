"""An engine-independent description of a transformer encoder, and its forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

type Array = Any
"""A NumPy array, or a tensor once an engine has moved the encoder to its device."""
Activation = Literal["gelu", "relu", "silu", "tanh"]
Pooling = Literal["mean", "first"]


@dataclass(frozen=True, eq=False)
class Linear:
    """An affine projection."""

    weight: Array
    """Shape (outputs, inputs), as in torch."""
    bias: Array


@dataclass(frozen=True, eq=False)
class Norm:
    """LayerNorm parameters."""

    gain: Array
    bias: Array
    epsilon: float


type HeadStep = Linear | Norm | Activation


@dataclass(frozen=True, eq=False)
class Disentangled:
    """DeBERTa's relative-position terms, one for queries and one for keys."""

    for_queries: Array
    """Shape (heads, head size, buckets), already scaled like the attention scores."""
    for_keys: Array
    buckets: Array
    """The bucket of each query-minus-key offset, in non-decreasing order. The middle entry is
    offset 0, and larger offsets are clipped to the ends.
    """


@dataclass(frozen=True, eq=False)
class Attention:
    """One layer's attention settings and position encoding."""

    heads: int
    frequencies: Array | None = None
    """Rotary frequencies: the angle per position for each pair of a head's dimensions."""
    radius: int | None = None
    """For sliding-window attention, the number of positions attended to on each side."""
    offset_bias: Array | None = None
    """Shape (heads, offsets): an additive bias by key-minus-query offset. The middle column is
    offset 0, and larger offsets are clipped to the ends.
    """
    disentangled: Disentangled | None = None

    @property
    def uses_positions(self) -> bool:
        """Whether attention scores depend on token positions."""
        terms = (self.frequencies, self.radius, self.offset_bias, self.disentangled)
        return any(term is not None for term in terms)


@dataclass(frozen=True)
class Layer:
    """An attention block and a feed-forward block."""

    attention: Attention
    query: Linear
    key: Linear
    value: Linear
    output_projection: Linear
    attention_norm: Norm | None
    up_projection: Linear
    activation: Activation
    gate: Linear | None
    """In a gated feed-forward block, its output multiplies the activated `up_projection`."""
    down_projection: Linear
    feed_forward_norm: Norm


@dataclass(frozen=True)
class Encoder:
    """All weights except the word embedding table, which each engine stores itself."""

    positions: Array | None
    segments: Array | None
    embedding_norm: Norm
    layers: Sequence[Layer]
    """Layers may be read from disk on each access, so that only one is in memory at a time."""
    final_norm: Norm | None
    """Present in pre-norm encoders; None in post-norm encoders."""
    pooling: Pooling
    head: list[HeadStep]
    """Applied in order to the pooled vector. A scorer's head outputs one logit."""


class Operations[Value](Protocol):
    """An engine's tensor operations. A value has one row per token, or per input after pooling."""

    def words(self) -> Value:
        """Return each token's word embedding."""
        ...

    def embed_positions(self, table: Array) -> Value:
        """Return the row of `table` for each token's position."""
        ...

    def embed_segments(self, table: Array) -> Value:
        """Return the row of `table` for each token's segment."""
        ...

    def linear(self, value: Value, *linears: Linear, pooled: bool) -> list[Value]:
        """Apply each projection to `value`. `pooled` rows are few, so they are not quantized."""
        ...

    def normalize(self, value: Value, norm: Norm) -> Value:
        """Apply LayerNorm to each row."""
        ...

    def add(self, left: Value, right: Value) -> Value:
        """Return the element-wise sum."""
        ...

    def multiply(self, left: Value, right: Value) -> Value:
        """Return the element-wise product."""
        ...

    def activate(self, value: Value, activation: Activation) -> Value:
        """Apply an activation function element-wise."""
        ...

    def rotate(self, value: Value, attention: Attention) -> Value:
        """Apply rotary position embeddings."""
        ...

    def attend(
        self, query: Value, key: Value, value: Value, attention: Attention, *, first_only: bool
    ) -> Value:
        """Apply attention. With `first_only`, `query` and the result have one row per input."""
        ...

    def attend_from_first(self, query: Value, hidden: Value, layer: Layer) -> Value:
        """Attend from each input's first token, in a layer whose attention ignores positions.

        `hidden` has not been projected to keys and values, so an engine can avoid doing that for
        every token.
        """
        ...

    def pool(self, value: Value, pooling: Pooling) -> Value:
        """Reduce the tokens to one row per input."""
        ...


def forward[Value](encoder: Encoder, operations: Operations[Value]) -> Value:
    """Return one logit or one vector per input."""
    hidden = operations.words()
    for layer_index in range(len(encoder.layers)):
        hidden = forward_layer(encoder, operations, layer_index, hidden)
    return hidden


def forward_layer[Value](
    encoder: Encoder, operations: Operations[Value], layer_index: int, hidden: Value
) -> Value:
    """Run one layer. The first includes the embeddings, and the last the pooling and head."""
    if layer_index == 0:
        hidden = _add_embeddings(encoder, operations, hidden)
    is_last = layer_index == len(encoder.layers) - 1
    first_only = is_last and encoder.pooling == "first"
    hidden = _run_blocks(
        operations, encoder.layers[layer_index], hidden, encoder.final_norm is not None, first_only
    )
    return _apply_head(encoder, operations, hidden) if is_last else hidden


def _add_embeddings[Value](encoder: Encoder, operations: Operations[Value], hidden: Value) -> Value:
    if encoder.segments is not None:
        hidden = operations.add(hidden, operations.embed_segments(encoder.segments))
    if encoder.positions is not None:
        hidden = operations.add(hidden, operations.embed_positions(encoder.positions))
    return operations.normalize(hidden, encoder.embedding_norm)


def _apply_head[Value](encoder: Encoder, operations: Operations[Value], hidden: Value) -> Value:
    hidden = _normalize_optional(operations, hidden, encoder.final_norm)
    if encoder.pooling == "mean":
        hidden = operations.pool(hidden, "mean")
    for step in encoder.head:
        if isinstance(step, Linear):
            (hidden,) = operations.linear(hidden, step, pooled=True)
        elif isinstance(step, Norm):
            hidden = operations.normalize(hidden, step)
        else:
            hidden = operations.activate(hidden, step)
    return hidden


def _run_blocks[Value](
    operations: Operations[Value], layer: Layer, hidden: Value, is_pre_norm: bool, first_only: bool
) -> Value:
    def normalize_input(value: Value, norm: Norm | None) -> Value:
        return _normalize_optional(operations, value, norm if is_pre_norm else None)

    def project_and_add(value: Value, linear: Linear, residual: Value, norm: Norm | None) -> Value:
        total = operations.add(operations.linear(value, linear, pooled=first_only)[0], residual)
        return _normalize_optional(operations, total, None if is_pre_norm else norm)

    attended = _run_attention(
        operations, layer, normalize_input(hidden, layer.attention_norm), first_only
    )
    residual = operations.pool(hidden, "first") if first_only else hidden
    hidden = project_and_add(attended, layer.output_projection, residual, layer.attention_norm)
    projections = [layer.up_projection, layer.gate] if layer.gate else [layer.up_projection]
    intermediate, *gates = operations.linear(
        normalize_input(hidden, layer.feed_forward_norm), *projections, pooled=first_only
    )
    intermediate = operations.activate(intermediate, layer.activation)
    if gates:
        intermediate = operations.multiply(intermediate, *gates)
    return project_and_add(intermediate, layer.down_projection, hidden, layer.feed_forward_norm)


def _run_attention[Value](
    operations: Operations[Value], layer: Layer, hidden: Value, first_only: bool
) -> Value:
    if first_only:
        (query,) = operations.linear(operations.pool(hidden, "first"), layer.query, pooled=True)
        if not layer.attention.uses_positions:
            return operations.attend_from_first(query, hidden, layer)
        key, value = operations.linear(hidden, layer.key, layer.value, pooled=False)
    else:
        query, key, value = operations.linear(
            hidden, layer.query, layer.key, layer.value, pooled=False
        )
    if layer.attention.frequencies is not None:
        key = operations.rotate(key, layer.attention)
        # The rotation angle at position 0 is zero.
        query = query if first_only else operations.rotate(query, layer.attention)
    return operations.attend(query, key, value, layer.attention, first_only=first_only)


def _normalize_optional[Value](
    operations: Operations[Value], value: Value, norm: Norm | None
) -> Value:
    return operations.normalize(value, norm) if norm else value
