"""An encoder's `Operations` as ONNX nodes, for one unpadded sequence.

Activations are quantized per call, so running one sequence per call keeps a passage's score
independent of the others. The inputs are `words`, `segments` and `positions`. `words` holds rows of
the word embedding table, which is most of a multilingual model and is kept outside the graph.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from pondera.models.encoder import Activation, Attention, Disentangled, Layer, Linear, Norm, Pooling
from pondera.models.engines.graph_writer import ORT_DOMAIN, GraphWriter
from pondera.models.engines.quantization import (
    ChannelStatistics,
    QuantizedLinear,
    Smoothing,
    apply_hadamard,
    compute_smoothing,
    create_hadamard_matrix,
    quantize_linear,
)
from pondera.models.engines.weight_limits import WeightLimits
from pondera.support.arrays import TINY

# The attention bias of a masked key.
_MASKED_BIAS = np.float32(-1e30)
# Sliding-window attention processes queries in blocks of this size.
_QUERY_BLOCK_SIZE = 64
# The lower bound of each activation function, which saves a ReduceMin over its output.
_ACTIVATION_MINIMUMS = {"gelu": -0.171, "relu": 0.0, "silu": -0.279, "tanh": -1.0}
# uint8 zero points. An activation's output is mostly positive; a gated product is symmetric.
_ACTIVATION_ZERO_POINT = 24
_SYMMETRIC_ZERO_POINT = 128


class FloatOperations:
    """`Operations` in float32. A value is the name of a tensor of shape (1, rows, width)."""

    def __init__(self, writer: GraphWriter) -> None:
        self._op = writer.op
        self._length = self._op("Shape", "positions")
        self.quantized_inputs: list[str] = []
        """The tensors that `Int8Operations` would quantize, in order."""

    def words(self) -> str:
        return self._op("Cast", "words", to=TensorProto.FLOAT)

    def embed_positions(self, table: NDArray[Any]) -> str:
        return self._op("Gather", table, "positions")

    def embed_segments(self, table: NDArray[Any]) -> str:
        return self._op("Gather", table, "segments")

    def linear(self, value: str, *linears: Linear, pooled: bool) -> list[str]:
        if not pooled:
            self.quantized_inputs.append(value)
        return [
            self._add_bias(self._op("MatMul", value, linear.weight.T), linear.bias)
            for linear in linears
        ]

    def normalize(self, value: str, norm: Norm) -> str:
        return self._op("LayerNormalization", value, norm.gain, norm.bias, epsilon=norm.epsilon)

    def add(self, left: str, right: str) -> str:
        return self._op("Add", left, right)

    def multiply(self, left: str, right: str) -> str:
        return self._op("Mul", left, right)

    def activate(self, value: str, activation: Activation) -> str:
        if activation == "silu":  # x * sigmoid(alpha * x)
            return self._op("QuickGelu", value, domain=ORT_DOMAIN, alpha=1.0)
        return self._op(
            activation.title(), value, domain=ORT_DOMAIN if activation == "gelu" else None
        )

    def rotate(self, value: str, attention: Attention) -> str:
        positions = self._op("Cast", self._op("Unsqueeze", "positions", [1]), to=TensorProto.FLOAT)
        angles = self._op("Mul", positions, attention.frequencies)
        rows = self._op("Unsqueeze", self._create_range(self._length), [0])
        cos_and_sin = self._op("Cos", angles), self._op("Sin", angles)
        return self._op("RotaryEmbedding", value, rows, *cos_and_sin, domain=ORT_DOMAIN)

    def attend(
        self, query: str, key: str, value: str, attention: Attention, *, first_only: bool
    ) -> str:
        if attention.radius is not None and first_only:
            is_in_window = self._op("LessOrEqual", "positions", attention.radius)
            count = self._op("ReduceSum", self._op("Cast", is_in_window, to=TensorProto.INT64))
            key, value = (self._slice_rows(tensor, count) for tensor in (key, value))
        elif attention.radius is not None:
            return self._attend_locally(query, key, value, attention.heads, attention.radius)
        bias = ""
        query_positions = [[0]] if first_only else self._op("Unsqueeze", "positions", [1])
        if (table := attention.offset_bias) is not None:
            columns = self._to_table_indices(
                self._op("Sub", "positions", query_positions), table.shape[1]
            )
            bias = self._op("Gather", table[None], columns, axis=2)
        elif (terms := attention.disentangled) is not None:
            bias = self._compute_disentangled_bias(
                query, key, self._op("Sub", query_positions, "positions"), terms
            )
        return self._add_attention_node(query, key, value, bias, attention.heads)

    def attend_from_first(self, query: str, hidden: str, layer: Layer) -> str:
        # With one query, q·(Wx) = (qW)·x and Σp(Wx) = W(Σpx): project once per head, not per token.
        # The key bias adds the same constant to every score, which softmax cancels.
        heads, width = layer.attention.heads, layer.key.weight.shape[1]
        key_weight, value_weight = (
            linear.weight.reshape(heads, -1, width) for linear in (layer.key, layer.value)
        )
        projected = self._op("MatMul", self._op("Reshape", query, [heads, 1, -1]), key_weight)
        projected = self._op("Reshape", projected, [1, heads, width])
        scale = key_weight.shape[1] ** -0.5
        scores = self._op(
            "FusedMatMul", projected, hidden, domain=ORT_DOMAIN, transB=1, alpha=scale
        )
        averages = self._op("MatMul", self._op("Softmax", scores), hidden)
        values = self._op("MatMul", self._op("Reshape", averages, [heads, 1, -1]), value_weight.mT)
        return self._add_bias(self._op("Reshape", values, [1, 1, -1]), layer.value.bias)

    def pool(self, value: str, pooling: Pooling) -> str:
        if pooling == "mean":
            return self._op("ReduceMean", value, axes=(1,))
        return self._slice_rows(value, [1])

    def _compute_disentangled_bias(
        self, query: str, key: str, offsets: str, terms: Disentangled
    ) -> str:
        heads = len(terms.for_queries)
        buckets = self._op(
            "Gather", terms.buckets, self._to_table_indices(offsets, len(terms.buckets))
        )
        # A short text uses only the middle buckets, so the table is sliced before the product.
        lowest, highest = (
            self._op("Reshape", self._op(kind, buckets), [1]) for kind in ("ReduceMin", "ReduceMax")
        )
        buckets = self._op("Sub", buckets, lowest)

        def compute_term(rows: str, table: NDArray[Any], columns: str) -> str:
            used = self._op("Slice", table, lowest, self._op("Add", highest, 1), [2])
            by_head = self._op("Reshape", rows, [1, 0, heads, -1])
            scores = self._op("MatMul", self._op("Transpose", by_head, perm=(0, 2, 1, 3)), used)
            expanded_columns = self._op("Expand", columns, [1, heads, 1, 1])
            return self._op("GatherElements", scores, expanded_columns, axis=3)

        by_key = compute_term(key, terms.for_keys, self._op("Transpose", buckets))
        by_query = compute_term(query, terms.for_queries, buckets)
        return self.add(by_query, self._op("Transpose", by_key, perm=(0, 1, 3, 2)))

    def _attend_locally(self, query: str, key: str, value: str, heads: int, radius: int) -> str:
        """Attend block by block to the keys within `radius`, in linear time and memory."""
        length = self._op("Squeeze", self._length)
        # Up to this length, a single block is cheaper.
        is_short = self._op("LessOrEqual", length, _QUERY_BLOCK_SIZE + 3 * radius)
        block = self._op("Where", is_short, length, _QUERY_BLOCK_SIZE)
        margin = self._op("Where", is_short, 0, radius)
        starts = self._op("Unsqueeze", self._op("Range", 0, length, block), [1])
        steps = self._op("Range", self._op("Neg", margin), self.add(block, margin), 1)
        unclipped_key_rows = self.add(starts, steps)
        query_rows, key_rows = (
            self._op("Clip", rows, 0, self._op("Sub", length, 1))
            for rows in (self.add(starts, self._op("Range", 0, block, 1)), unclipped_key_rows)
        )

        def gather_positions(rows: str, axes: list[int]) -> str:
            return self._op("Unsqueeze", self._op("Gather", "positions", rows), axes)

        def gather_blocks(values: str, rows: str) -> str:
            return self._op("Gather", self._op("Squeeze", values, [0]), rows)

        exists = self._op("Unsqueeze", self._op("Equal", unclipped_key_rows, key_rows), [1, 2])
        offsets = self._op(
            "Sub", gather_positions(key_rows, [1, 2]), gather_positions(query_rows, [1, 3])
        )
        is_visible = self._op(
            "And", exists, self._op("LessOrEqual", self._op("Abs", offsets), radius)
        )
        bias = self._op("Where", is_visible, np.float32(0), _MASKED_BIAS)
        blocks = (
            gather_blocks(query, query_rows),
            gather_blocks(key, key_rows),
            gather_blocks(value, key_rows),
        )
        attended = self._op("Flatten", self._add_attention_node(*blocks, bias, heads), axis=2)
        return self._slice_rows(self._op("Unsqueeze", attended, [0]), self._length)

    def _add_attention_node(self, query: str, key: str, value: str, bias: str, heads: int) -> str:
        inputs = (query, key, value, "", "", bias)
        return self._op("MultiHeadAttention", *inputs, domain=ORT_DOMAIN, num_heads=heads)

    def _to_table_indices(self, offsets: str, size: int) -> str:
        """Convert offsets to indices of a table that is centered on offset 0, with clipping."""
        return self._op("Clip", self._op("Add", offsets, size // 2), 0, size - 1)

    def _add_bias(self, value: str, bias: NDArray[Any]) -> str:
        return self._op("Add", value, bias) if bias.any() else value

    def _slice_rows(self, value: str, count: str | list[int]) -> str:
        return self._op("Slice", value, [0], count, [1])

    def _create_range(self, end: str) -> str:
        return self._op("Range", 0, self._op("Squeeze", end), 1)


class Int8Operations(FloatOperations):
    """`Operations` with int8 projections.

    Args:
        writer: receives the nodes.
        statistics: the calibration statistics of each projection's input, in order of use.
        limits: the limits of the int8 weights.
    """

    def __init__(
        self, writer: GraphWriter, statistics: Iterator[ChannelStatistics], limits: WeightLimits
    ) -> None:
        super().__init__(writer)
        self._writer, self._statistics, self._limits = writer, statistics, limits
        self._normalized: dict[str, tuple[str, Norm]] = {}
        self._minimums: dict[str, float] = {}
        self._biased: dict[str, tuple[str, NDArray[Any]]] = {}
        self._gated: set[str] = set()

    def normalize(self, value: str, norm: Norm) -> str:
        result = super().normalize(value, norm)
        self._normalized[result] = value, norm
        return result

    def activate(self, value: str, activation: Activation) -> str:
        if activation == "gelu":  # The tanh approximation's error (5e-4) is far below int8's.
            result = self._op("FastGelu", value, domain=ORT_DOMAIN)
        else:
            result = super().activate(value, activation)
        self._minimums[result] = _ACTIVATION_MINIMUMS[activation]
        return result

    def add(self, left: str, right: str) -> str:
        if left in self._biased and right in self._normalized:
            # Fold the bias into the residual's LayerNorm, which saves a pass over the tensor.
            (left, bias), (raw, norm) = self._biased[left], self._normalized[right]
            right = super().normalize(raw, replace(norm, bias=norm.bias + bias))
        return super().add(left, right)

    def multiply(self, left: str, right: str) -> str:
        self._gated.add(result := super().multiply(left, right))
        return result

    def linear(self, value: str, *linears: Linear, pooled: bool) -> list[str]:
        if pooled:
            return super().linear(value, *linears, pooled=True)
        statistics = next(self._statistics)
        mean, is_gated, is_activated = (
            statistics.mean,
            value in self._gated,
            value in self._minimums,
        )
        if is_gated or value in self._normalized:  # These tensors have outlier channels.
            smoothing = compute_smoothing(statistics, linears, subtract_mean=not is_gated)
            value, mean = (
                self._apply_smoothing(value, smoothing),
                (mean - smoothing.center) / smoothing.scale,
            )
            linears = tuple(map(smoothing.fold_into, linears))
        if is_gated:  # Here the outlier channels differ per token.
            value, mean = self._rotate_channels(value, len(mean)), apply_hadamard(mean)
            linears = tuple(
                Linear(apply_hadamard(linear.weight), linear.bias) for linear in linears
            )
        quantized_linears = [quantize_linear(linear, mean, self._limits) for linear in linears]
        if is_gated or is_activated:
            return [self._multiply_per_token(value, linear) for linear in quantized_linears]
        quantized = self._writer.add_node("DynamicQuantizeLinear", [value], {}, output_count=3)
        return [
            self._multiply_quantized(*quantized, linear=linear, bias=linear.bias)
            for linear in quantized_linears
        ]

    def _multiply_per_token(self, value: str, linear: QuantizedLinear) -> str:
        """Quantize with one scale per token: a few tokens have far larger activations than most."""
        rows = self._op("Squeeze", value, [0])
        if value in self._minimums:
            zero_point = _ACTIVATION_ZERO_POINT
            negative_step: Any = np.float32(self._minimums[value] / -zero_point)
        else:
            zero_point = _SYMMETRIC_ZERO_POINT
            minimums = self._op("ReduceMin", rows, axes=(1,), keepdims=0)
            negative_step = self._op("Div", minimums, np.float32(-zero_point))
        maximums = self._op("ReduceMax", rows, axes=(1,), keepdims=0)
        positive_step = self._op("Div", maximums, np.float32(255 - zero_point))
        scales = self._op("Max", positive_step, negative_step, np.float32(TINY))
        zero_points = self._op("Expand", np.uint8(zero_point), self._length)
        quantized = self._op("QuantizeLinear", value, scales, zero_points, axis=1)
        product = self._multiply_quantized(
            quantized, np.float32(1), np.uint8(zero_point), linear=linear
        )
        unbiased = self._op("Mul", product, self._op("Unsqueeze", scales, [1]))
        result = self._add_bias(unbiased, linear.bias)
        self._biased[result] = unbiased, linear.bias
        return result

    def _apply_smoothing(self, value: str, smoothing: Smoothing) -> str:
        if value not in self._normalized:
            return self._op("Mul", value, 1 / smoothing.scale)
        raw, norm = self._normalized[value]
        gain, bias = norm.gain / smoothing.scale, (norm.bias - smoothing.center) / smoothing.scale
        return super().normalize(raw, Norm(gain, bias, norm.epsilon))

    def _rotate_channels(self, value: str, width: int) -> str:
        matrix = create_hadamard_matrix(width)
        groups = self._op("Reshape", value, [-1, len(matrix)])
        return self._op("Reshape", self._op("MatMul", groups, matrix), [1, -1, width])

    def _multiply_quantized(
        self, value: str, scale: Any, zero_point: Any, *, linear: QuantizedLinear, bias: Any = ""
    ) -> str:
        inputs = (value, linear.integers, scale, linear.scales, zero_point, "", bias)
        return self._op("MatMulIntegerToFloat", *inputs, domain=ORT_DOMAIN)
