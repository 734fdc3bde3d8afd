"""Convert a `Context` to the scored total order that callers of a rerank API expect."""

import math
from typing import NamedTuple

from pondera import Context, ContextSelector, Dropped

DEFAULT_SELECTION_SIZE = 8
"""Passages to select when a request does not say how many of them the caller keeps. It is the
largest `top_n` that does not enlarge the scorer's default shortlist."""

# Scores are multiples of 1 / _SCORE_STEPS, so adjacent ones stay distinct even in float32.
_SCORE_STEPS = 1_000_000


class RankedDocument(NamedTuple):
    """A document's index in the request, its score, and its weight (0 if it was not selected)."""

    document_index: int
    score: float
    weight: float


def get_selection_size(selector: ContextSelector, top_n: int | None, document_count: int) -> int:
    """Return the `top_n` to select with.

    A caller that requests every index truncates the list itself. Selecting its whole pool would
    run the scorer on every document and spread the weights over documents that it discards.
    """
    if top_n and top_n < document_count:
        return top_n
    return selector.top_n or DEFAULT_SELECTION_SIZE


def rank_documents(context: Context) -> list[RankedDocument]:
    """Return every candidate: the selected ones in selection order, then the others by relevance.

    Scores lie in [0, 1] and strictly decrease, so sorting by score reproduces the order. Each is
    the smallest such value that is at least the document's relevance and, for a selected passage,
    `max_relevance * weight / max_weight`. With the first bound, reordering never pushes a relevant
    document below a caller's threshold. The second raises a second-hop passage, whose own relevance
    is near 0. Neither exceeds the best relevance, so a threshold still rejects an off-topic pool.
    """
    selected = sorted(context.passages, key=lambda passage: passage.rank)
    max_relevance = max((passage.relevance for passage in selected), default=0.0)
    max_weight = max((passage.weight for passage in selected), default=1.0)
    lower_bounds = [
        RankedDocument(
            passage.index,
            max(passage.relevance, max_relevance * passage.weight / max_weight),
            passage.weight,
        )
        for passage in selected
    ]
    lower_bounds += [
        RankedDocument(dropped.index, _get_added_relevance(dropped), 0.0)
        for dropped in sorted(context.dropped, key=_get_sort_key)
    ]
    return _make_strictly_decreasing(lower_bounds)


def _get_added_relevance(dropped: Dropped) -> float:
    """Return 0 for a copy of a selected passage, and for a document that was not scored."""
    return 0.0 if dropped.reason == "copy" else dropped.relevance or 0.0


def _get_sort_key(dropped: Dropped) -> tuple[bool, bool, float]:
    """Copies and blanks sort last. Unscored documents tie, and so keep the retriever's order."""
    return dropped.reason == "blank", dropped.reason == "copy", -_get_added_relevance(dropped)


def _make_strictly_decreasing(documents: list[RankedDocument]) -> list[RankedDocument]:
    """Raise each score to at least one step above its successor's, without exceeding 1."""
    adjusted, steps = [], -1
    for rank, document in reversed(list(enumerate(documents))):
        steps = max(steps + 1, min(math.ceil(document.score * _SCORE_STEPS), _SCORE_STEPS - rank))
        adjusted.append(document._replace(score=steps / _SCORE_STEPS))
    return adjusted[::-1]
