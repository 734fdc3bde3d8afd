"""Build the reader's prompt, and locate each passage's tokens in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from pondera.passage import Span
from pondera.prompt import SEPARATOR, Entry, PromptStyle
from pondera.support.arrays import Floats
from pondera.text.cleaning import clean_text

DEFAULT_INSTRUCTION = "Answer the question from the passages below."

# The chat template renders this instead of the user message, so it never sees a passage.
_PLACEHOLDER = "\ue000pondera-user-message\ue000"


@dataclass(frozen=True)
class TokenizedPrompt:
    """A prompt's token ids, with the token span and the weight of each passage, as shown."""

    token_ids: list[int]
    passage_spans: list[Span]
    weights: list[float]

    def compute_bias(self, strength: float, min_bias: float) -> Floats:
        """The attention bias of each token, up to the end of the last passage.

        It is `max(strength * log(weight / largest weight), min_bias)` in a passage, else 0.
        """
        bias = np.zeros(max((end for _, end in self.passage_spans), default=0))
        largest_weight = max(self.weights, default=0)
        for (start, end), weight in zip(self.passage_spans, self.weights, strict=True):
            if strength and weight < largest_weight:
                log_ratio = np.log(weight) - np.log(largest_weight) if weight else -np.inf
                bias[start:end] = max(strength * log_ratio, min_bias)
        return bias


def build_prompt(
    tokenizer: Any,
    question: str,
    entries: Sequence[Entry],
    style: PromptStyle,
    *,
    lacking: str = "",
    instruction: str = DEFAULT_INSTRUCTION,
    system_prompt: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> TokenizedPrompt:
    """Tokenize the instruction, the passages and the question as one user message."""
    prefix, suffix = _render_chat_template(tokenizer, system_prompt, chat_template_kwargs or {})
    entries = [entries[index] for index in style.arrange([entry.weight for entry in entries])]
    preamble = [clean_text(instruction).strip(), style.explanation if entries else ""]
    text = prefix + "".join(block + SEPARATOR for block in preamble if block)
    character_spans = []
    for number, entry in enumerate(entries, start=1):
        block = style.passage(entry, number)
        character_spans.append((len(text), len(text) + len(block)))
        text += block + SEPARATOR
    if lacking:
        text += clean_text(lacking) + SEPARATOR
    text += f"Question: {clean_text(question).strip()}"

    token_ids, offsets = _tokenize(tokenizer, text + suffix, (len(prefix), len(text)))
    starts, ends = np.array(offsets).T
    token_spans = []
    for start, end in character_spans:
        indices = np.flatnonzero((starts < end) & (ends > start))
        token_spans.append((int(indices[0]), int(indices[-1]) + 1) if len(indices) else (0, 0))
    return TokenizedPrompt(token_ids, token_spans, [entry.weight for entry in entries])


def _render_chat_template(
    tokenizer: Any, system_prompt: str | None, template_kwargs: Mapping[str, Any]
) -> tuple[str, str]:
    """The text before and after the user message."""
    if not tokenizer.chat_template:
        return (system_prompt + SEPARATOR if system_prompt else ""), "\nAnswer:"
    messages = [{"role": "user", "content": _PLACEHOLDER}]
    if system_prompt is not None:
        messages.insert(0, {"role": "system", "content": system_prompt})
    prefix, *suffixes = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, **template_kwargs
    ).split(_PLACEHOLDER)
    if len(suffixes) != 1:
        raise ValueError(
            f"tokenizer.chat_template renders the user message {len(suffixes)} times; "
            "exactly 1 is required to locate the passages."
        )
    return prefix, suffixes[0]


def _tokenize(tokenizer: Any, text: str, message_span: Span) -> tuple[list[int], list[Span]]:
    """Token ids and character offsets. Control tokens within `message_span` are encoded as text.

    `apply_chat_template(sanitize_control_tokens=True)` does the same, but returns no offsets.
    """
    encoding = tokenizer(
        text,
        add_special_tokens=not tokenizer.chat_template,
        return_offsets_mapping=True,
        verbose=False,
    )
    control_ids = _get_control_token_ids(tokenizer)
    token_ids: list[int] = []
    offsets: list[Span] = []
    for token_id, (start, end) in zip(encoding.input_ids, encoding.offset_mapping, strict=True):
        replacement = [token_id]
        if token_id in control_ids and start < message_span[1] and end > message_span[0]:
            replacement = _encode_as_text(tokenizer, text[start:end], token_id)
        token_ids += replacement
        offsets += [(start, end)] * len(replacement)
    return token_ids, offsets


def _get_control_token_ids(tokenizer: Any) -> set[int]:
    """Special tokens, and other added tokens that the chat template uses, such as `<think>`."""
    template = str(tokenizer.chat_template or "")
    return {
        token_id
        for token_id, token in tokenizer.added_tokens_decoder.items()
        if token.special
        or token.content in (tokenizer.chat_control_tokens or ())
        or (token.content.strip() and token.content in template)
    }


def _encode_as_text(tokenizer: Any, text: str, control_id: int) -> list[int]:
    """Encode `text` without added tokens. `split_special_tokens` would mutate `tokenizer`."""
    backend = tokenizer.backend_tokenizer
    encoder = Tokenizer(backend.model)
    encoder.normalizer, encoder.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    token_ids: list[int] = encoder.encode(text).ids
    if control_id in token_ids:  # A Unigram vocabulary contains its special tokens.
        return [token_id for character in text for token_id in encoder.encode(character).ids]
    return token_ids
