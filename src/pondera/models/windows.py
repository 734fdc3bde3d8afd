"""Split a long text into overlapping windows, and truncate a long query."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Adjacent windows overlap by a tenth, so that a short statement is complete in one of them.
_OVERLAP_DIVISOR = 10
# The last window has at least a quarter of `max_tokens`, since a few tokens lack context.
_LAST_WINDOW_DIVISOR = 4


def split_into_windows(tokens: NDArray[Any], max_tokens: int) -> list[NDArray[Any]]:
    """Return overlapping slices of at most `max_tokens` tokens that cover the text."""
    if len(tokens) <= max_tokens:
        return [tokens]
    stride = max_tokens - max_tokens // _OVERLAP_DIVISOR
    starts = range(0, len(tokens) - max_tokens, stride)
    last_start = min(starts[-1] + stride, len(tokens) - max_tokens // _LAST_WINDOW_DIVISOR)
    return [tokens[start : start + max_tokens] for start in [*starts, last_start]]


def truncate_query(query: NDArray[Any], max_tokens: int) -> NDArray[Any]:
    """Keep the start and the end of a long query, where the question usually is."""
    if len(query) <= max_tokens:
        return query
    return np.concatenate([query[: max_tokens // 2], query[max_tokens // 2 - max_tokens :]])
