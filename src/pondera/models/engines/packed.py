"""An encoder's `Operations` in torch, on inputs that are packed without padding between them.

CUDA graph capture requires that nothing here reads tensor values on the host or copies to the
device.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pondera.models.encoder import Activation, Attention, Layer, Linear, Norm, Pooling
from pondera.models.engines.packing import BatchShape

# Unfused attention processes queries in blocks of this size, which bounds the memory of its scores:
# 270 MB for 16 heads in float16, at any input length.
_QUERY_BLOCK_SIZE = 512
# Fields that keep their dtype: float16 is too coarse for rotary angles and for indices.
_FULL_PRECISION_FIELDS = ("frequencies", "buckets")


def copy_to_device(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """Copy an `Encoder`, or any of its components, with arrays converted to device tensors."""
    if isinstance(value, np.ndarray):
        return torch.tensor(value, dtype=dtype, device=device)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [copy_to_device(item, device, dtype) for item in value]
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes = {
        name: copy_to_device(
            getattr(value, name), device, None if name in _FULL_PRECISION_FIELDS else dtype
        )
        for name in (field.name for field in fields(value))
    }
    return replace(value, **changes)


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, starts: Tensor, max_length: int, radius: int | None
) -> Tensor:
    """Call the variable-length flash attention kernel of `torch.nn.attention.varlen`."""
    window_size = -1 if radius is None else radius
    attended: Tensor = torch.ops.aten._flash_attention_forward(
        *(query, key, value, starts, starts, max_length, max_length),
        dropout_p=0.0,
        is_causal=False,
        return_debug_mask=False,
        window_size_left=window_size,
        window_size_right=window_size,
    )[0]
    return attended


class PackedOperations:
    """`Operations` for one packed batch. Padding rows are undefined, and affect no other row."""

    def __init__(self, words: Tensor, shape: BatchShape, packed: Tensor, *, flash: bool) -> None:
        self._words, self._shape, self._flash = words, shape, flash
        self._ids, self._segments, self._positions, self._slots, bounds = packed
        self._starts = bounds[: shape.slot_count + 1].int()
        self._first_token_rows = bounds[: shape.slot_count].clamp(max=shape.token_count - 1)

    def words(self) -> Tensor:
        return self._words[self._ids]

    def embed_positions(self, table: Tensor) -> Tensor:
        return table[self._positions]

    def embed_segments(self, table: Tensor) -> Tensor:
        return table[self._segments]

    def linear(self, value: Tensor, *linears: Linear, pooled: bool) -> list[Tensor]:
        return [functional.linear(value, linear.weight, linear.bias) for linear in linears]

    def normalize(self, value: Tensor, norm: Norm) -> Tensor:
        return functional.layer_norm(value, value.shape[1:], norm.gain, norm.bias, norm.epsilon)

    def add(self, left: Tensor, right: Tensor) -> Tensor:
        return left + right

    def multiply(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def activate(self, value: Tensor, activation: Activation) -> Tensor:
        activated: Tensor = getattr(functional, activation)(value)
        return activated

    def rotate(self, value: Tensor, attention: Attention) -> Tensor:
        angles = self._positions[:, None, None] * attention.frequencies
        cos, sin = angles.cos(), angles.sin()
        low, high = value.view(len(value), attention.heads, 2, -1).unbind(2)
        rotated = torch.stack([low * cos - high * sin, high * cos + low * sin], dim=2)
        return rotated.flatten(1).to(value.dtype)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, attention: Attention, *, first_only: bool
    ) -> Tensor:
        # Broadcast each input's query to all its tokens, so that queries and keys share one layout.
        if first_only:
            query = query[self._slots]
        query, key, value = (x.view(len(x), attention.heads, -1) for x in (query, key, value))
        if self._flash and attention.offset_bias is None and attention.disentangled is None:
            max_length = self._shape.max_length
            attended = flash_attention(
                query, key, value, self._starts, max_length, attention.radius
            )
        else:
            attended = self._attend_unfused(query, key, value, attention)
        return self.pool(attended.flatten(1), "first") if first_only else attended.flatten(1)

    def attend_from_first(self, query: Tensor, hidden: Tensor, layer: Layer) -> Tensor:
        key, value = self.linear(hidden, layer.key, layer.value, pooled=False)
        return self.attend(query, key, value, layer.attention, first_only=True)

    def _attend_unfused(
        self, query: Tensor, key: Tensor, value: Tensor, attention: Attention
    ) -> Tensor:
        """Compute attention in query blocks, on any device and with any bias.

        `scaled_dot_product_attention` is avoided: selecting its kernel sets process-wide flags, and
        its default kernel may be planned again for every shape.
        """
        tokens = self._shape.token_count
        radius = self._shape.max_length if attention.radius is None else attention.radius
        query, key, value = (tensor.transpose(0, 1) for tensor in (query, key, value))
        blocks = []
        for start in range(0, tokens, _QUERY_BLOCK_SIZE):
            query_rows = slice(start, start + _QUERY_BLOCK_SIZE)
            key_rows = slice(max(start - radius, 0), query_rows.stop + radius)
            offsets = self._positions[key_rows] - self._positions[query_rows, None]
            is_visible = (self._slots[key_rows] == self._slots[query_rows, None]) & (
                offsets.abs() <= radius
            )
            scores = _compute_scores(query[:, query_rows], key[:, key_rows], offsets, attention)
            blocks.append(
                scores.masked_fill_(~is_visible, -torch.inf).softmax(-1) @ value[:, key_rows]
            )
        return torch.cat(blocks, dim=1).transpose(0, 1)

    def pool(self, value: Tensor, pooling: Pooling) -> Tensor:
        if pooling == "first":
            return value[self._first_token_rows]
        sums = value.new_zeros((self._shape.slot_count, value.shape[1]), dtype=torch.float32)
        sums.index_add_(0, self._slots, value.float())
        return sums.div(self._starts.diff().clamp(min=1)[:, None]).to(value.dtype)


def _compute_scores(query: Tensor, key: Tensor, offsets: Tensor, attention: Attention) -> Tensor:
    """Return scores of shape (heads, queries, keys). `offsets` are key minus query positions."""
    scores: Tensor = (query * query.shape[-1] ** -0.5) @ key.mT
    if (table := attention.offset_bias) is not None:
        scores += table[:, _to_table_indices(offsets, table.shape[1])]
    if (terms := attention.disentangled) is not None:
        buckets = terms.buckets[_to_table_indices(-offsets, len(terms.buckets))].expand_as(scores)
        scores += (query @ terms.for_queries).gather(2, buckets)
        scores += (key @ terms.for_keys).gather(2, buckets.mT).mT
    return scores


def _to_table_indices(offsets: Tensor, size: int) -> Tensor:
    """Convert offsets to indices of a table that is centered on offset 0, with clipping."""
    return (offsets + size // 2).clamp(0, size - 1)
