"""Add a bias to a transformers model's attention logits, through its 4D attention mask."""

import copy
import functools
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers.masking_utils import create_masks_for_generate

from pondera.support.arrays import Floats

_SUPPORTED_BACKENDS = ("sdpa", "eager")
_SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}

# Maps each model that passed `_check_mask_is_additive` to the backend that it passed with.
_verified_backends: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def check_bias_support(model: Any) -> None:
    """Raise `ValueError` unless every layer of `model` adds the mask to its attention logits."""
    config = model.config.get_text_config(decoder=True)
    layer_types = set(getattr(config, "layer_types", None) or ()) - _SUPPORTED_LAYER_TYPES
    if layer_types:
        raise _create_error(model, f"it has layers of type {', '.join(sorted(layer_types))}")
    if not model.is_backend_compatible():
        raise _create_error(model, "it does not use transformers' attention interface")
    if "generate" in vars(model):
        raise _create_error(model, "its generate method was replaced on the instance")
    backend = config._attn_implementation
    if backend not in _SUPPORTED_BACKENDS:
        raise _create_error(
            model,
            f"attn_implementation={backend!r} takes no additive mask. "
            "Call model.set_attn_implementation with 'sdpa' or 'eager'",
        )
    if _verified_backends.get(model) != backend:
        _check_mask_is_additive(model)
        _verified_backends[model] = backend


def create_biased_model(model: Any, bias: Floats) -> Any:
    """A shallow copy of `model` that shares its weights and takes unpadded sequences.

    For each query position from `len(bias)` on, its `forward` adds `bias[i]` to the attention
    logit of key position `i`. `model` itself is not modified, so threads can share it.
    """
    # With the eager backend, transformers always materializes masks, and as floats.
    mask_config = copy.deepcopy(model.config)
    mask_config._attn_implementation = "eager"
    key_bias = torch.as_tensor(bias, dtype=model.dtype, device=model.device)

    @functools.wraps(model.forward)  # `generate` inspects the signature.
    def forward(input_ids: torch.Tensor, **kwargs: Any) -> Any:
        cache = kwargs.get("cache")
        query_start = 0 if cache is None else int(cache.get_seq_length())
        if query_start + input_ids.shape[1] > len(bias):
            masks = create_masks_for_generate(
                config=mask_config,
                # Only its batch size, length, dtype and device are read.
                inputs_embeds=key_bias.new_empty((*input_ids.shape, 0)),
                attention_mask=None,
                cache=cache,
            )
            kwargs["attention_mask"] = (
                {name: _add_bias(mask, key_bias, query_start) for name, mask in masks.items()}
                if isinstance(masks, dict)
                else _add_bias(masks, key_bias, query_start)
            )
        return model.forward(input_ids=input_ids, **kwargs)

    biased_model = copy.copy(model)
    biased_model.forward = forward
    return biased_model


def _add_bias(mask: torch.Tensor, key_bias: torch.Tensor, query_start: int) -> torch.Tensor:
    query_length, key_length = mask.shape[-2:]
    # A full sliding-window cache has dropped its first keys; a static cache has unused last slots.
    key_start = max(query_start + query_length - key_length, 0)
    visible_bias = key_bias[key_start:]
    first_biased_row = max(len(key_bias) - query_start, 0)
    mask = mask.clone()
    mask[..., first_biased_row:, : len(visible_bias)] += visible_bias
    return mask


@torch.no_grad()
def _check_mask_is_additive(model: Any) -> None:
    """A model that ignores the mask, or reads it as booleans, gives equal logits for two biases."""
    input_ids = torch.arange(1, 4, device=model.device)[None]
    first, second = (
        create_biased_model(model, torch.tensor([value]).numpy())(
            input_ids, position_ids=input_ids - 1, use_cache=False
        ).logits
        for value in (-0.5, -8.0)
    )
    if torch.equal(first, second):
        raise _create_error(model, "its logits do not depend on the attention mask's values")


def _create_error(model: Any, reason: str) -> ValueError:
    return ValueError(
        f"{type(model).__name__} cannot take an attention bias: {reason}. "
        "With strength=0 it generates without one."
    )
