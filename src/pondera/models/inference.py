"""Run a local model on texts: split them into windows, and collect the engine's outputs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pondera.models.protocols import Engine, Role, Score, ScoringRequest, Tokenizer, Use
from pondera.models.window_pruning import WindowPruner
from pondera.models.windows import split_into_windows, truncate_query
from pondera.support.arrays import Floats

# A model that leaves fewer tokens than this for text is misconfigured.
_MIN_TEXT_TOKENS = 8
# Number of special tokens around a text to embed.
_SPECIAL_TOKEN_COUNT = 2


class _Pair(NamedTuple):
    """One passage to score, with its query's tokens."""

    query: NDArray[Any]
    text: str
    window_cosines: Floats | None


class LocalModel:
    """A scorer or embedder that runs in this process, on any engine.

    Args:
        tokenizer: builds the engine's inputs.
        engine: runs the forward pass.
        pruner: skips parts of long texts. Without it, every window is processed in full.
    """

    is_pointwise = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        engine: Engine,
        pruner: WindowPruner | None = None,
    ) -> None:
        self._tokenizer, self._engine = tokenizer, engine
        self._pruner = pruner

    def score(self, requests: Sequence[ScoringRequest]) -> list[Score]:
        """Return a score for each text of each request. A long text gets its best window's."""
        queries = self._tokenizer.encode([request.query for request in requests])
        pairs = [
            _Pair(query, text, cosines)
            for query, request in zip(queries, requests, strict=True)
            for text, cosines in zip_longest(request.texts, request.window_cosines)
        ]
        max_tokens, split_indices = self._get_text_capacity("pair"), set()

        def build_inputs(index: int, passage: NDArray[Any]) -> list[Any]:
            pair = pairs[index]
            # A query may use half of the tokens, or all that a short passage leaves.
            query = truncate_query(pair.query, max(max_tokens // 2, max_tokens - len(passage)))
            if len(passage) > (passage_capacity := max_tokens - len(query)):
                split_indices.add(index)
            windows = self._select_windows(query, passage, passage_capacity, pair.window_cosines)
            return [self._tokenizer.build_input("pair", query, window) for window in windows]

        logits = self._run([pair.text for pair in pairs], build_inputs, use_cache=True)
        return [Score(float(row.max()), index in split_indices) for index, row in enumerate(logits)]

    def embed_windows(self, texts: Sequence[str], role: Role) -> list[Floats]:
        """Return one vector per window for each text. A query has a single window."""
        max_tokens = self._get_text_capacity(role)

        def build_inputs(_: int, tokens: NDArray[Any]) -> list[Any]:
            if role == "query":
                return [self._tokenizer.build_input(role, truncate_query(tokens, max_tokens))]
            windows = split_into_windows(tokens, max_tokens)
            if self._pruner:
                # The first window is not condensed: a vector store holds the vector of that window.
                windows[1:] = map(self._pruner.condense, windows[1:])
            return [self._tokenizer.build_input(role, window) for window in windows]

        return self._run(texts, build_inputs, use_cache=role == "passage")

    def warm_up(self) -> None:
        """Perform the one-time work that would delay a later call."""
        self._engine.warm_up()

    def _select_windows(
        self, query: NDArray[Any], passage: NDArray[Any], max_tokens: int, cosines: Floats | None
    ) -> list[NDArray[Any]]:
        if len(passage) <= max_tokens:
            return [passage]
        # A full window of unrelated text dilutes a short answer. Half of 512 tokens is also the
        # default embedder's window, so both models split a passage at the same offsets.
        half_length = self._tokenizer.max_length // 2 - _SPECIAL_TOKEN_COUNT
        windows = split_into_windows(passage, min(max_tokens, half_length))
        return self._pruner.select_windows(query, windows, cosines) if self._pruner else windows

    def _get_text_capacity(self, use: Use) -> int:
        if (max_tokens := self._tokenizer.get_text_capacity(use)) < _MIN_TEXT_TOKENS:
            raise ValueError(
                f"max_length={self._tokenizer.max_length} leaves {max_tokens} tokens for text; "
                f"at least {_MIN_TEXT_TOKENS} are required."
            )
        return max_tokens

    def _run(
        self,
        texts: Sequence[str],
        build_inputs: Callable[[int, NDArray[Any]], list[Any]],
        *,
        use_cache: bool,
    ) -> list[Floats]:
        """Return each text's output rows. Inference overlaps the creation of later inputs."""
        # Longest first, so that threads finish together and batches need little padding.
        order, ends = sorted(range(len(texts)), key=lambda index: -len(texts[index])), [0]

        def generate_inputs() -> Iterator[Any]:
            encoded = self._tokenizer.encode([texts[index] for index in order], use_cache=use_cache)
            for index, tokens in zip(order, encoded, strict=True):
                text_inputs = build_inputs(index, tokens)
                ends.append(ends[-1] + len(text_inputs))
                yield from text_inputs

        rows = np.asarray(self._engine.run(generate_inputs()), dtype=np.float32)
        return [rows[ends[rank] : ends[rank + 1]] for rank in np.argsort(order)]
