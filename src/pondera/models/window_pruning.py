"""Reduce the work on long texts: fewer windows for a scorer, fewer tokens for an embedder."""

import math

import numpy as np

from pondera.models.tokenization import BYTE_LEVEL_SPACE, NativeTokenizer
from pondera.support.arrays import Floats, Ints, argsort_descending
from pondera.text.words import STOP_WORDS

# One window in this many is selected by cosine, and as many by term overlap. They often coincide.
_PRUNING_FACTOR = 6
# Weight of the cosine in the lexical score. It only breaks ties.
_TIE_BREAK_WEIGHT = 0.01


class WindowPruner:
    """Drops the least relevant windows or tokens of a long text, based on its token ids."""

    def __init__(self, tokenizer: NativeTokenizer) -> None:
        tokens, word_prefix = tokenizer.get_vocabulary(), tokenizer.word_prefix
        stripped_tokens = [token.removeprefix(word_prefix or "") for token in tokens]
        is_ascii = np.array([token.isascii() for token in stripped_tokens])
        is_punctuation = np.array(
            [len(token) == 1 and not token.isalnum() for token in stripped_tokens]
        )
        if word_prefix == BYTE_LEVEL_SPACE:
            is_punctuation &= is_ascii  # A non-ASCII byte is part of a character.
        has_prefix = np.array([token.startswith(word_prefix or "##") for token in tokens])
        is_stop_word = np.array([token.lower() in STOP_WORDS for token in stripped_tokens])
        table = np.zeros((3, max(tokens.values()) + 1), dtype=bool)
        table[:, list(tokens.values())] = [
            has_prefix | is_punctuation if word_prefix else ~has_prefix,
            is_stop_word | is_punctuation,
            is_ascii,
        ]
        self._starts_word, self._is_stop_token, self._is_ascii = table

    def select_windows(
        self, query: Ints, windows: list[Ints], cosines: Floats | None
    ) -> list[Ints]:
        """Return the best windows by term overlap and by `cosines`, or all without cosines."""
        # An embedder with larger windows cannot rank these windows.
        if cosines is None or len(cosines) < len(windows):
            return windows
        # An embedder with smaller windows has several cosines per window; use their maximum.
        cosines = np.maximum.reduceat(
            cosines, np.arange(len(windows)) * len(cosines) // len(windows)
        )
        query_ids = np.unique(query[~self._is_stop_token[query]])
        has_query_token = np.array(
            [(query_ids[:, None] == window).any(axis=1) for window in windows]
        )
        lexical_scores = (
            has_query_token @ np.maximum(has_query_token.sum(axis=0), 1) ** -0.5
            + _TIE_BREAK_WEIGHT * cosines
        )
        count = math.ceil(len(windows) / _PRUNING_FACTOR)
        indices = np.union1d(
            argsort_descending(cosines)[:count], argsort_descending(lexical_scores)[:count]
        )
        return [windows[index] for index in indices]

    def condense(self, ids: Ints) -> Ints:
        """Remove stop words, punctuation and repeated words. About 40% of prose remains."""
        starts = np.append(0, 1 + np.flatnonzero(self._starts_word[ids[1:]]))
        lengths = np.diff(starts, append=len(ids))
        # Hash each word as the sum of its cubed token ids, which rarely collides.
        word_hashes = np.add.reduceat((ids.astype(np.int64) + 1) ** 3, starts)
        # In other scripts a token may be a single character, so its repetitions are kept.
        is_kept = ~self._is_ascii[ids[starts]]
        is_kept[np.unique(word_hashes, return_index=True)[1]] = True
        is_kept &= (lengths > 1) | ~self._is_stop_token[ids[starts]]
        return ids[np.repeat(is_kept, lengths)] if is_kept.any() else ids
