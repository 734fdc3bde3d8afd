"""Allocate a token budget to the units of several passages, in order of score."""

from collections.abc import Callable, Sequence

import numpy as np

from pondera.passage import Span
from pondera.support.arrays import argsort_descending
from pondera.trimming.draft import Draft
from pondera.trimming.unit_scores import score_units

_NOT_SELECTABLE_PENALTY = 1e3  # exceeds the range of scores, so such units rank last


def trim(
    query: str,
    texts: Sequence[str],
    weights: Sequence[float],
    *,
    tokens: int,
    overheads: Sequence[int],
    count: Callable[[str], int],
) -> list[tuple[Span, ...]]:
    """Return the spans to keep of each text. A text with no spans is dropped.

    A text whose best unit does not fit is dropped, so that its other units never stand in for
    the evidence that it was selected for.

    Args:
        query: the question that units are scored for.
        texts: the passages, best first.
        weights: the weight of each passage.
        tokens: the budget for all excerpts and their overheads.
        overheads: the tokens that each passage costs besides its excerpt, if it is kept.
        count: the token counter.
    """
    if sum(overheads) + sum(map(count, texts)) <= tokens:
        return [((0, len(text)),) for text in texts]
    drafts = [Draft(*pair, count) for pair in zip(texts, overheads, strict=True)]
    remaining_tokens = tokens
    history: list[Draft] = []
    dropped: set[Draft] = set()
    for draft, index in _rank_units(query, drafts, weights):
        previous_cost = draft.cost
        if draft not in dropped and draft.add(index, remaining_tokens):
            remaining_tokens -= draft.cost - previous_cost
            history.append(draft)
        elif not draft.kept:
            dropped.add(draft)
    # Token counts are not additive, so the running estimates are checked.
    while (excess := sum(draft.recount() for draft in drafts) - tokens) > 0 and history:
        while excess > 0 and history:
            excess -= history.pop().undo()
    return [draft.get_spans(draft.kept) for draft in drafts]


def _rank_units(
    query: str, drafts: Sequence[Draft], weights: Sequence[float]
) -> list[tuple[Draft, int]]:
    """Return every unit, best first. The order is independent of the budget."""
    units = [(draft, index) for draft in drafts for index in range(len(draft.units))]
    if not units:
        return []
    texts = [draft.text for draft in drafts]
    scores, link_bonuses = score_units(query, texts, [draft.units for draft in drafts], weights)
    scores[[not draft.is_selectable(index) for draft, index in units]] -= _NOT_SELECTABLE_PENALTY
    totals = scores + link_bonuses
    # The best match in the best passage is the likeliest answer, so it has the first claim.
    if first_unit_count := len(drafts[0].units):
        totals[scores[:first_unit_count].argmax()] = np.inf
    return [units[index] for index in argsort_descending(totals)]
