"""The general-purpose engine: any sentence-transformers model, on any device."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pondera.models.checkpoint import UNLIMITED_LENGTH
from pondera.models.prompts import map_prompts_to_uses
from pondera.models.protocols import Scale, Use
from pondera.models.remote import convert_to_logits
from pondera.models.tokenization import PROMPT_BOUNDARY_TOKENS, encode_in_chunks
from pondera.runtime.cancellation import check_deadline
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats
from pondera.support.extras import import_optional

_TASKS = {"query": "query", "passage": "document"}
# Small batches need less padding, and a CPU gains nothing from large ones.
_CPU_BATCH_SIZE = 8
# A GPU needs large batches to be fully used.
_GPU_BATCH_SIZE = 128

TextInput = tuple[Use, list[str]]
"""One text to embed, or a query and a passage."""


class LibraryModel:
    """The `Tokenizer` and `Engine` for a `CrossEncoder` or a `SentenceTransformer`.

    The library accepts only strings, so a token is represented by the substring that it covers. The
    model is used only on the torch thread, one batch per task, so that concurrent calls interleave.
    """

    def __init__(self, model: Any, prompts: dict[Use, str] | None = None) -> None:
        self._model = model
        self._prompts = prompts or map_prompts_to_uses(model.prompts, model.default_prompt_name)
        # Static embedding models have no maximum length, and no tokenizer that reports offsets.
        self._has_offsets = getattr(getattr(model, "tokenizer", None), "is_fast", False)
        self.max_length = int(
            min(model.max_seq_length, UNLIMITED_LENGTH) if self._has_offsets else UNLIMITED_LENGTH
        )

    @property
    def _is_on_cpu(self) -> bool:
        return bool(self._model.device.type == "cpu")

    def get_text_capacity(self, use: Use) -> int:
        """Return `max_length` minus the special tokens, prompt and template."""
        if not self._has_offsets:
            return self.max_length
        return self.max_length - executors.torch.submit(self._count_overhead_tokens, use).result()

    def encode(self, texts: Sequence[str], *, use_cache: bool = False) -> Iterator[NDArray[Any]]:
        """Yield each text as an array of substrings, one per token. Nothing is cached."""
        if not self._has_offsets:
            return (np.array([text], dtype=object) for text in texts)
        return encode_in_chunks(
            lambda chunks: executors.torch.submit(self._split_into_tokens, chunks).result(), texts
        )

    def build_input(self, use: Use, *texts: NDArray[Any]) -> TextInput:
        """Join the substrings into the strings that the library takes."""
        return use, ["".join(tokens) for tokens in texts]

    def run(self, inputs: Iterable[TextInput]) -> Floats:
        """Return one output row per input."""
        batches = map(
            list,
            batched(inputs, _CPU_BATCH_SIZE if self._is_on_cpu else _GPU_BATCH_SIZE, strict=False),
        )
        outputs = []
        for batch in batches:
            check_deadline()
            outputs.append(executors.torch.submit(self.run_batch, batch).result())
        return np.concatenate(outputs)

    def warm_up(self) -> None:
        """Do nothing: the model is ready."""

    def run_batch(self, batch: list[TextInput]) -> Floats:
        """Return one output row per input. Call this on the torch thread."""
        use, model = batch[0][0], self._model
        options: dict[str, Any] = {"batch_size": len(batch), "show_progress_bar": False}
        if use == "pair":
            nn = import_optional("torch", "torch").nn
            options = _filter_options(model.predict, options | {"activation_fn": nn.Identity()})
            activation = options.get("activation_fn", model.activation_fn)
            scale: Scale = "probability" if isinstance(activation, nn.Sigmoid) else "logit"
            raw = model.predict([tuple(pair) for _, pair in batch], **options)
            if not np.isfinite(raw).all():
                raise FloatingPointError("its output holds NaN or infinity.")
            return convert_to_logits(raw, scale, len(batch))[:, None]
        encode = getattr(model, f"encode_{_TASKS[use]}")
        if encode.__module__.startswith("sentence_transformers."):
            # The method is not overridden, and would pass `encode` a keyword that a subclass may
            # lack.
            encode = model.encode
            options |= {"prompt": self._prompts[use], "task": _TASKS[use]}
        return np.asarray(
            encode([text for _, (text,) in batch], **_filter_options(encode, options))
        )

    def _count_overhead_tokens(self, use: Use) -> int:
        """Count the tokens that special tokens, prompt and template add to a sample input."""
        pair, tokenizer = use == "pair", self._model.tokenizer
        task = {} if pair else {"task": _TASKS[use]}
        sample = [("a", "a") if pair else "a"]
        features = self._model.preprocess(sample, prompt=self._prompts[use], **task)
        mask = features.get("attention_mask")
        length = features["input_ids"].numel() if mask is None else mask.sum()
        overhead = int(length) - len(tokenizer.tokenize("a")) * (1 + pair)
        has_prompt = overhead > tokenizer.num_special_tokens_to_add(pair)
        return overhead + PROMPT_BOUNDARY_TOKENS if has_prompt else overhead

    def _split_into_tokens(self, texts: list[str]) -> list[NDArray[Any]]:
        tokenizer = self._model.tokenizer
        template = str(tokenizer.chat_template or "")
        control_tokens = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special or token.content in template
        }
        encode = partial(
            tokenizer, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        encoded, split = encode(texts), []
        for text, ids, offsets in zip(
            texts, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            # The tokenizer locates the control tokens, including spellings that normalize to one.
            for escape in _generate_escapes():
                tokens = _slice_by_offsets(text, offsets)
                control_indices = [
                    index
                    for index, token_id in enumerate(ids)
                    if token_id in control_tokens
                    and tokens[index].strip()
                    and (
                        token_id != tokenizer.unk_token_id
                        or control_tokens[token_id] in tokens[index]
                    )
                ]
                if not control_indices:
                    break
                tokens[control_indices] = [escape(token) for token in tokens[control_indices]]
                reencoded = encode(text := "".join(tokens))
                ids, offsets = reencoded["input_ids"], reencoded["offset_mapping"]
            split.append(tokens)
        return split


def _slice_by_offsets(text: str, offsets: list[tuple[int, int]]) -> NDArray[Any]:
    """Return one substring per token. Their concatenation is `text`."""
    starts = [0, *(start for start, _ in offsets[1:]), len(text)] if offsets else []
    return np.array([text[start:end] for start, end in pairwise(starts)], dtype=object)


def _generate_escapes() -> Iterator[Callable[[str], str]]:
    """Yield escape functions: first insert a space into a control token, then replace it."""
    yield lambda token: token.replace(first := token.lstrip()[0], f"{first} ", 1)
    while True:
        yield lambda token: " "


def _filter_options(method: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that `method` accepts. An override may declare fewer than the library."""
    parameters = inspect.signature(method, annotation_format=Format.FORWARDREF).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return options
    return {name: value for name, value in options.items() if name in parameters}
