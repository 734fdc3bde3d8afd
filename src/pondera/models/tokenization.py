"""Tokenize texts, and build the inputs of the native engines."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched, chain, islice
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from pondera.models.checkpoint import Checkpoint
from pondera.models.files import UnsupportedError
from pondera.models.protocols import Use
from pondera.models.tokenizer_rules import read_rules
from pondera.runtime.caches import TextCache
from pondera.support.arrays import Ints

PROMPT_BOUNDARY_TOKENS = 4
"""Tokens reserved because text next to a prompt may tokenize differently than on its own."""
BYTE_LEVEL_SPACE = "Ġ"
"""The prefix that a byte-level tokenizer uses for the space before a word."""
# Maximum characters per tokenizer input. A tokenizer needs hundreds of bytes for each.
_CHUNK_CHARACTERS = 8_192
# Maximum chunks per call of a parallel tokenizer, which also bounds its memory.
_MAX_CHUNKS_PER_CALL = 64
# Only a lossless tokenizer decodes this text unchanged.
_ROUND_TRIP_SAMPLE = "Café,  夜\n"
# Size of a NumPy array object, without its data.
_ARRAY_HEADER_BYTES = 120

_token_ids: TextCache[Ints] = TextCache(
    megabytes=16, size_of=lambda ids: ids.nbytes + _ARRAY_HEADER_BYTES
)


def encode_in_chunks(
    encode: Callable[[list[str]], list[NDArray[Any]]], texts: Sequence[str]
) -> Iterator[NDArray[Any]]:
    """Yield each text's tokens. Long texts are chunked, for bounded memory and linear time."""
    chunked_texts = [list(_split_into_chunks(text)) for text in texts]
    encoded = chain.from_iterable(
        map(encode, map(list, batched(chain(*chunked_texts), _MAX_CHUNKS_PER_CALL, strict=False)))
    )
    return (np.concatenate(list(islice(encoded, len(chunks)))) for chunks in chunked_texts)


def _split_into_chunks(text: str) -> Iterator[str]:
    """Split before a space, which belongs to the next word, so that no token spans two chunks."""
    start = 0
    while (limit := start + _CHUNK_CHARACTERS) < len(text):
        space = text.rfind(" ", limit - _CHUNK_CHARACTERS // 2, limit)
        yield text[start:space] if space > 0 else text[start:limit] + " "
        start = space if space > 0 else limit
    yield text[start:]


class Tokens(NamedTuple):
    """One input of the native engines. `segments` has the token type ids."""

    ids: Ints
    segments: Ints


class NativeTokenizer:
    """The `Tokenizer` of the native engines. Models with equal rules share cached token ids."""

    def __init__(self, checkpoint: Checkpoint, *, parallel: bool) -> None:
        """With `parallel`, use the tokenizer library's thread pool, which is not fork-safe."""
        rules = read_rules(checkpoint.files)
        tokenizer_json = json.dumps(rules.tokenizer_json, sort_keys=True)
        self._identity = hashlib.sha256(tokenizer_json.encode()).digest()
        tokenizer, options = _load_tokenizer(tokenizer_json)
        self._encode_one = partial(tokenizer.encode, **options)
        # `encode_batch_fast` omits the offsets, which are not used.
        batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
        self._encode_batch = partial(batch, **options) if parallel else None
        self.max_length, self.get_vocabulary = checkpoint.max_length, tokenizer.get_vocab
        self.word_prefix = _get_word_prefix(rules.tokenizer_json)
        self._layouts = {"query": rules.single, "passage": rules.single, "pair": rules.pair}
        self._prompts = {use: self._tokenize([text])[0] for use, text in checkpoint.prompts.items()}
        self._decode = tokenizer.decode
        # Prompts whose last token merges with the first word of the text that follows.
        self._merging_prompts = {
            use: prompt
            for use, prompt in checkpoint.prompts.items()
            if self._encode_one(f"{prompt}a").ids
            != [*self._prompts[use], *self._encode_one("a").ids]
        }
        # Such a text is decoded and tokenized again with its prompt, so decoding must be lossless.
        if (
            self._merging_prompts
            and self._decode(self._encode_one(_ROUND_TRIP_SAMPLE).ids) != _ROUND_TRIP_SAMPLE
        ):
            raise UnsupportedError("its prompt merges with the first word of the text")

    def get_text_capacity(self, use: Use) -> int:
        """Return `max_length` minus the special tokens and the prompt."""
        special_token_count = sum(len(slot.ids or ()) for slot in self._layouts[use])
        return (
            self.max_length
            - special_token_count
            - len(self._prompts[use])
            - PROMPT_BOUNDARY_TOKENS * (use in self._merging_prompts)
        )

    def encode(self, texts: Sequence[str], *, use_cache: bool = False) -> Iterator[Ints]:
        """Yield each text's token ids, without special tokens."""

        def tokenize(batch: Sequence[str]) -> list[Ints]:
            return list(encode_in_chunks(self._tokenize, batch))

        # On a CPU, inference on one text overlaps the tokenization of the next.
        for batch in batched(
            texts, _MAX_CHUNKS_PER_CALL if self._encode_batch else 1, strict=False
        ):
            if use_cache:
                yield from _token_ids.get_many(self._identity, batch, tokenize)
            else:
                yield from tokenize(batch)

    def build_input(self, use: Use, *texts: Ints) -> Tokens:
        """Combine the texts' token ids with the prompt and the special tokens."""
        remaining_texts, layout = (
            iter([self._prepend_prompt(use, texts[0]), *texts[1:]]),
            self._layouts[use],
        )
        chunks = [next(remaining_texts) if slot.ids is None else slot.ids for slot in layout]
        segments = np.repeat([slot.segment for slot in layout], list(map(len, chunks)))
        return Tokens(np.concatenate(chunks, dtype=np.int64), segments)

    def _prepend_prompt(self, use: Use, text: Ints) -> Ints:
        if use not in self._merging_prompts:
            return np.concatenate([self._prompts[use], text])
        (ids,) = self._tokenize([self._merging_prompts[use] + self._decode(text.tolist())])
        return ids[: len(self._prompts[use]) + len(text) + PROMPT_BOUNDARY_TOKENS]

    def _tokenize(self, chunks: list[str]) -> list[Ints]:
        batch = self._encode_batch
        encoded = batch(chunks) if batch else map(self._encode_one, chunks)
        return [np.array(encoding.ids, dtype=np.int32) for encoding in encoded]


@lru_cache(maxsize=2)
def _load_tokenizer(tokenizer_json: str) -> tuple[Any, dict[str, bool]]:
    """Return a tokenizer and its encode options. It is cached, since models often share one."""
    tokenizer: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
    # "[SEP]" in a user's text is ordinary text. In tokenizers 1.0, that is a per-call option.
    if hasattr(tokenizer, "compile"):
        return tokenizer.compile(), {"add_special_tokens": False, "encode_special_tokens": True}
    tokenizer.encode_special_tokens = True
    return tokenizer, {"add_special_tokens": False}


def _get_word_prefix(tokenizer_json: dict[str, Any]) -> str | None:
    """Return the prefix of a word's first token, or None for WordPiece, which marks the others."""
    if tokenizer_json["model"].get("continuing_subword_prefix"):
        return None
    return BYTE_LEVEL_SPACE if "ByteLevel" in json.dumps(tokenizer_json["pre_tokenizer"]) else "▁"
