"""Position encodings for attention: rotary frequencies, offset biases and relative buckets."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pondera.models.architectures import Config
from pondera.models.encoder import Attention, Disentangled, Linear, Norm

# MPNet's implementation hard-codes these values, regardless of its config.
_MPNET_BUCKETS = 32
_MPNET_MAX_OFFSET = 128
# For each ModernBERT layer type: the config key of its rotary base in transformers 4, and the
# default.
_MODERNBERT_BASES = {
    "sliding_attention": ("local_rope_theta", 10_000.0),
    "full_attention": ("global_rope_theta", 160_000.0),
}
# gte's default rotary base in its remote code ("new") and in transformers ("gte").
_GTE_BASES = {"new": 10_000.0, "gte": 160_000.0}


def build_rotary_attention(config: Config, heads: int) -> Attention:
    """Return gte's attention, which is the same in every layer."""
    settings = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = config.get("rope_theta") or _GTE_BASES[config["model_type"]]
    return Attention(heads, _compute_frequencies(settings, base, config["hidden_size"] // heads))


def build_modernbert_attention(config: Config, heads: int, layer: int) -> Attention:
    """Return a ModernBERT layer's attention, from a config of transformers 4 or 5."""
    if kinds := config.get("layer_types"):
        is_local = kinds[layer] == "sliding_attention"
    else:
        is_local = layer % config.get("global_attn_every_n_layers", 3) > 0
    kind = "sliding_attention" if is_local else "full_attention"
    settings = (config.get("rope_parameters") or {}).get(kind, {})
    base, width = config.get(*_MODERNBERT_BASES[kind]), config["hidden_size"] // heads
    radius = config.get("local_attention", 128) // 2 if is_local else None
    return Attention(heads, _compute_frequencies(settings, base, width), radius)


def _compute_frequencies(settings: Config, default_base: float, width: int) -> NDArray[Any]:
    base, kind = settings.get("rope_theta") or default_base, settings.get("rope_type")
    divisor = settings["factor"] if kind == "linear" else 1
    if (kind or settings.get("type")) == "ntk":
        base, divisor = base * settings["factor"], settings["factor"] ** (2 / width)
    frequencies = 1 / np.float32(base) ** (np.arange(0, width, 2, dtype=np.float32) / width)
    return np.asarray(frequencies / divisor, dtype=np.float32)


def build_mpnet_bias(by_bucket: NDArray[Any]) -> NDArray[Any]:
    """Return MPNet's `offset_bias`. Small offsets have their own buckets; large ones share."""
    offsets = np.arange(-_MPNET_MAX_OFFSET, _MPNET_MAX_OFFSET + 1)
    buckets_per_side, linear_range = _MPNET_BUCKETS // 2, _MPNET_BUCKETS // 4
    log_ratios = np.log2(np.maximum(abs(offsets), linear_range) / linear_range) / np.log2(
        _MPNET_MAX_OFFSET / linear_range
    )
    log_buckets = np.minimum(
        linear_range + (log_ratios * (buckets_per_side - linear_range)).astype(int),
        buckets_per_side - 1,
    )
    buckets = np.where(
        abs(offsets) < linear_range, abs(offsets), log_buckets
    ) + buckets_per_side * (offsets > 0)
    return np.ascontiguousarray(by_bucket[buckets].T)


def build_deberta_attention(
    config: Config, heads: int, table: NDArray[Any], norm: Norm, query: Linear, key: Linear
) -> Attention:
    """Return DeBERTa's attention. `table` has the relative embeddings, which all layers share."""
    centered = table - table.mean(axis=1, keepdims=True)
    table = centered / np.sqrt(centered.var(axis=1, keepdims=True) + norm.epsilon)
    table = table * norm.gain + norm.bias

    def project_per_head(linear: Linear) -> NDArray[Any]:
        projected = (linear.weight @ table.T + linear.bias[:, None]).reshape(heads, -1, len(table))
        return np.asarray(projected / math.sqrt(projected.shape[1]))

    buckets = _compute_deberta_buckets(config, len(table) // 2)
    return Attention(
        heads, disentangled=Disentangled(project_per_head(key), project_per_head(query), buckets)
    )


def _compute_deberta_buckets(config: Config, span: int) -> NDArray[Any]:
    """Return each offset's bucket: linear up to `span / 2`, and logarithmic beyond."""
    max_offset = config.get("max_relative_positions", -1)
    if max_offset < 1:
        max_offset = config["max_position_embeddings"]
    # Twice the maximum offset, so that the last bucket is reached at any input length.
    offsets = buckets = np.arange(-2 * max_offset, 2 * max_offset + 1)
    if config.get("position_buckets", -1) > 0:
        linear_range = span // 2
        # float32, as in transformers, so that offsets on a bucket boundary round identically.
        ratios = np.maximum(abs(offsets), linear_range).astype(np.float32) / linear_range
        log_ratios = np.log(ratios) / np.log(np.float32((max_offset - 1) / linear_range))
        log_buckets = np.ceil(log_ratios * (linear_range - 1)).astype(np.int64) + linear_range
        buckets = np.where(abs(offsets) <= linear_range, offsets, log_buckets * np.sign(offsets))
    return np.asarray(np.clip(buckets + span, 0, 2 * span - 1), dtype=np.int64)
