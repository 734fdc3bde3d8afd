"""Why each passage that is not in the context was left out."""

from collections.abc import Mapping, Sequence

import numpy as np

from pondera.core.capacity import count_slots
from pondera.core.question import QuestionResult
from pondera.passage import Dropped, Passage, Reason
from pondera.pipeline.passages import to_optional
from pondera.pipeline.state import QueryState
from pondera.support.arrays import Mask
from pondera.text.containment import contains_sentences


def find_drop_reasons(
    state: QueryState, result: QuestionResult, returned: Sequence[Passage]
) -> dict[int, Reason]:
    """A reason for each candidate that is not among `returned`."""
    selection, records = result.selection, state.candidates.records
    texts = {passage.index: passage.text for passage in returned}
    reasons = _find_general_reasons(state, result)
    reasons |= dict.fromkeys(selection.indices.tolist(), "over max_tokens")
    for copy, index in selection.copies.items():
        # It is a copy only while its text is in the context, which trimming may have changed.
        is_returned = index in texts and (
            texts[index] == records[index].original
            or contains_sentences(texts[index], records[copy].original)
        )
        if not state.candidates.seen[copy]:
            reasons[copy] = "copy" if is_returned else "over max_tokens"
    return {index: reason for index, reason in reasons.items() if index not in texts}


def build_dropped(result: QuestionResult, reasons: Mapping[int, Reason]) -> tuple[Dropped, ...]:
    """The caller's passages and search results that have a reason, in index order."""
    question, selection = result
    relevance, cosines = question.relevance.tolist(), question.cosines.tolist()
    return tuple(
        Dropped(
            index=index,
            reason=reason,
            text=question.candidates.records[index].original,
            relevance=to_optional(relevance[index]),
            similarity=to_optional(cosines[index]),
            copy_of=selection.copies[index] if reason == "copy" else None,
        )
        for index, reason in sorted(reasons.items())
        if index not in question.candidates.recalled
    )


def _find_general_reasons(state: QueryState, result: QuestionResult) -> dict[int, Reason]:
    """For each candidate, the first reason that applies."""
    candidates, limits, indices = state.candidates, state.limits, result.selection.indices
    count, relevance = len(candidates), result.question.relevance
    costs = np.zeros(count) if limits.costs is None else limits.costs
    is_full = len(indices) >= count_slots(count, state.config.top_n, limits.costs is not None)
    document_counts = np.bincount(candidates.document_ids[indices], minlength=count)
    conditions: list[tuple[Reason, Mask]] = [
        ("blank", ~candidates.usable),
        ("seen", candidates.seen),
        ("over max_tokens", costs > limits.tokens),
        ("not scored", np.isnan(relevance)),
        ("below min_relevance", relevance < limits.min_relevance),
        (
            "over max_per_document",
            document_counts[candidates.document_ids] == limits.max_per_document,
        ),
        ("outranked", np.full(count, is_full)),
        ("over max_tokens", costs > limits.tokens - costs[indices].sum()),
        ("adds too little", np.ones(count, dtype=bool)),
    ]
    first_matches = np.argmax([mask for _, mask in conditions], axis=0).tolist()
    return {index: conditions[match][0] for index, match in enumerate(first_matches)}
