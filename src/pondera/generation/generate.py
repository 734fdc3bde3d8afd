"""`generate_with_weights`, and the validation of its arguments."""

import copy
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from pondera.context import Context
from pondera.generation.prompt import DEFAULT_INSTRUCTION, build_prompt
from pondera.prompt import Entry, PromptStyle
from pondera.support.checks import check_number, check_type, to_list
from pondera.support.extras import import_optional
from pondera.text.cleaning import is_blank

DEFAULT_STRENGTH = 1.5
DEFAULT_MIN_BIAS = -3.0

# The bias replaces the weight labels, which distract small readers.
_DEFAULT_STYLE = PromptStyle(weights="none")
_DEFAULT_MAX_NEW_TOKENS = 512
_PROMPT_ARGUMENTS = ("inputs", "input_ids", "inputs_embeds", "attention_mask", "position_ids")


def generate_with_weights(
    model: Any,
    tokenizer: Any,
    question: str,
    context: Context | Sequence[Entry],
    strength: float = DEFAULT_STRENGTH,
    *,
    min_bias: float = DEFAULT_MIN_BIAS,
    style: PromptStyle | None = None,
    lacking: str | None = None,
    instruction: str = DEFAULT_INSTRUCTION,
    system_prompt: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    **generate_kwargs: Any,
) -> str:
    """Answer `question` from `context`, attending less to passages with lower weights.

    At the question's and the answer's positions, every attention head adds
    `max(strength * log(weight / largest weight), min_bias)` to the logits of a passage's tokens.
    CrAM (Deng et al. 2024) scales attention by credibility in a similar way.

    Args:
        model: a transformers causal language model. It is not modified.
        tokenizer: its tokenizer. Without a chat template, the prompt ends with "Answer:".
        question: the question, which follows the passages in the prompt.
        context: a selector's result, or passages with their weights.
        strength: the bias's multiplier. With 0, this is plain `model.generate`.
        min_bias: the lower bound of the bias, which keeps a low-weight passage readable.
        style: the passages' layout. The default is the selector's if it was given one, and
            otherwise has no weight labels.
        lacking: the text after the passages. The default is `Context.lacking`.
        instruction: the text before the passages.
        system_prompt: a system message. Unlike other text, it may contain special tokens.
        chat_template_kwargs: variables of the chat template, such as `enable_thinking`.
        **generate_kwargs: passed to `model.generate`. If no length is configured,
            `max_new_tokens` is 512, or the remainder of the model's window if that is less.

    Returns:
        The generated text, without the prompt and special tokens.

    Raises:
        ValueError: the architecture, attention backend or a generation option cannot take the
            bias, or the prompt and the new tokens exceed the model's window.
    """
    torch = import_optional("torch", "torch")
    _check_model_and_tokenizer(model, tokenizer)
    check_type("question", question, str, "a string")
    if is_blank(question):
        raise ValueError(f"question must not be blank, got {question!r}.")
    check_number("strength", strength)
    check_number("min_bias", min_bias, -math.inf, 0)
    check_type("style", style, PromptStyle | None, "a PromptStyle")
    if isinstance(context, Context):
        if style is None and context.style != PromptStyle():
            style = context.style
        lacking = context.lacking if lacking is None else lacking
        context = list(map(Entry.of, context.passages))
    options = _resolve_options(model, generate_kwargs)
    prompt = build_prompt(
        tokenizer,
        question,
        _validate_entries(context),
        style or _DEFAULT_STYLE,
        lacking=lacking or "",
        instruction=instruction,
        system_prompt=system_prompt,
        chat_template_kwargs=chat_template_kwargs,
    )
    prompt_length = len(prompt.token_ids)
    overrides = {"return_dict_in_generate": False} | _resolve_length(model, prompt_length, options)

    if strength:
        from pondera.generation.attention import check_bias_support, create_biased_model

        _check_biased_options(options)
        check_bias_support(model)
        if (bias := prompt.compute_bias(strength, min_bias)).any():
            model = create_biased_model(model, bias)
            # The copy inherits `model`'s compiled call, which would skip the bias.
            overrides["disable_compile"] = True
            if options.get("use_cache") is not False and not options.get("prefill_chunk_size"):
                # The passages need no bias among themselves. As a chunk of their own they keep
                # the causal attention kernel, and no mask grows with their length squared.
                overrides["prefill_chunk_size"] = len(bias)

    input_ids = torch.tensor([prompt.token_ids], device=model.device)
    sequences = model.generate(
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        tokenizer=tokenizer,
        **_apply_overrides(generate_kwargs, overrides),
    )
    return str(tokenizer.decode(sequences[0, prompt_length:], skip_special_tokens=True))


def _check_model_and_tokenizer(model: Any, tokenizer: Any) -> None:
    transformers = import_optional("transformers", "torch")
    expected = "a transformers causal language model"
    unwrap_hint = " without a wrapper (for a LoRA model, pass model.get_base_model())"
    check_type("model", model, transformers.PreTrainedModel, expected + unwrap_hint)
    if model.config.is_encoder_decoder or not model.can_generate():
        raise TypeError(f"model must be {expected}, got {type(model).__name__}.")
    if not getattr(tokenizer, "is_fast", False):
        raise TypeError(
            "tokenizer must be a transformers tokenizer that returns offsets (is_fast=True), "
            f"got {type(tokenizer).__name__}."
        )


def _validate_entries(context: Sequence[Entry]) -> list[Entry]:
    check_type("context", context, list | tuple, "a Context or a list of Entry")
    entries = to_list("context", context)
    for index, entry in enumerate(entries):
        check_type(f"context[{index}]", entry, Entry, "an Entry")
        check_number(f"context[{index}].weight", entry.weight)
    return entries


def _resolve_options(model: Any, generate_kwargs: dict[str, Any]) -> Mapping[str, Any]:
    """The options in `generate`'s order of precedence. Those that no call supports raise."""
    configs = filter(None, [generate_kwargs.get("generation_config"), model.generation_config])
    options = ChainMap(
        generate_kwargs,
        *({k: v for k, v in vars(config).items() if v is not None} for config in configs),
    )
    for name in _PROMPT_ARGUMENTS:
        if name in generate_kwargs:
            raise ValueError(f"{name} is not supported: the prompt is built from context.")
    if (count := options.get("num_return_sequences")) not in (None, 1):
        raise ValueError(f"num_return_sequences must be 1, got {count}: one string is returned.")
    return options


def _check_biased_options(options: Mapping[str, Any]) -> None:
    """Reject options that bypass `forward`, or call it with anything but the whole prompt."""
    caches = [options.get(name) for name in ("cache", "past_key_values")]
    unsupported = {
        "cache_implementation='paged'": options.get("cache_implementation") == "paged",
        "guidance_scale": options.get("guidance_scale") not in (None, 1),
        "token_healing": options.get("token_healing"),
        "A prefilled cache": any(cache is not None and cache.get_seq_length() for cache in caches),
    }
    for name, is_requested in unsupported.items():
        if is_requested:
            raise ValueError(f"{name} is not supported with an attention bias (strength > 0).")


def _resolve_length(model: Any, prompt_length: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the length against the model's window, and return its default if none is set."""
    config = model.config.get_text_config(decoder=True)
    window = getattr(config, "max_position_embeddings", None) or math.inf
    max_new_tokens = options.get("max_new_tokens")
    if max_new_tokens is None and options.get("max_length") is not None:
        max_new_tokens = options["max_length"] - prompt_length
    if prompt_length + max(max_new_tokens or 1, 1) > window:
        raise ValueError(
            f"The prompt's {prompt_length} tokens and {max(max_new_tokens or 1, 1)} new tokens "
            f"exceed the model's window (max_position_embeddings={window}). "
            "Lower the selector's max_tokens, or max_new_tokens."
        )
    if max_new_tokens is None:
        return {"max_new_tokens": min(_DEFAULT_MAX_NEW_TOKENS, window - prompt_length)}
    return {}


def _apply_overrides(generate_kwargs: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """transformers deprecates options as keywords next to a `generation_config`."""
    if generate_kwargs.get("generation_config") is None:
        return generate_kwargs | overrides
    config = copy.deepcopy(generate_kwargs["generation_config"])
    config.update(**overrides)
    remaining = {name: value for name, value in generate_kwargs.items() if name not in overrides}
    return remaining | {"generation_config": config}
