"""Passages that belong with a selected one. The stopping rule does not drop them."""

import re

import numpy as np

from pondera.core.candidate_set import CandidateSet
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Mask
from pondera.text.overlaps import continues_list, is_adjacent, measure_overlap

_MAX_LOGIT_GAP = 2.0  # a similar passage that scores this close is an alternative answer
_MIN_TERM_OVERLAP = 0.5  # the fraction of its terms that the selected passage must have
_MAX_SIBLINGS = 200  # chunks of one document that are compared, the scorer's best first
_QUOTATION = re.compile(r'["“`]([^"“”`\n]{4,80})["”`]')


def find_related_passages(inputs: SignalInputs, index: int, candidate_mask: Mask) -> dict[int, str]:
    """The candidates that are related to passage `index`, each with its reason."""
    candidates, scores = inputs.question.candidates, inputs.question.scores
    texts = candidates.texts
    indices = np.flatnonzero(candidate_mask)
    indices = indices[np.argsort(-scores[indices], kind="stable")]
    overlap = inputs.terms.get_term_overlap(index)

    related = {}
    for other in indices[inputs.ranks[indices] < DEFAULT_TOP_N][:_MAX_SIBLINGS].tolist():
        if overlap[other] >= _MIN_TERM_OVERLAP and scores[other] > scores[index] - _MAX_LOGIT_GAP:
            related[other] = f"another answer like #{index}"
        # An amendment quotes the words that it changes.
        if any(
            " " in quote and quote in texts[index] for quote in _QUOTATION.findall(texts[other])
        ):
            related[other] = f"quotes #{index}"

    document = candidates.metadata[index].document
    siblings = [i for i in indices.tolist() if candidates.metadata[i].document == document]
    siblings = siblings[:_MAX_SIBLINGS]
    following = (other for other in siblings if _continues_list(candidates, index, other))
    preceding = (other for other in siblings if _continues_list(candidates, other, index))
    for neighbor in (next(following, None), next(preceding, None)):
        if neighbor is not None:
            related[neighbor] = f"of one list with #{index}"
    return related


def _continues_list(candidates: CandidateSet, first: int, second: int) -> bool:
    texts = candidates.texts
    position, next_position = (candidates.metadata[index].position for index in (first, second))
    if position is None or next_position is None:
        is_next = bool(measure_overlap(texts[first], texts[second]))
    elif not (is_next := is_adjacent(position, texts[first], next_position)):
        return False
    return continues_list(texts[first], texts[second], is_next=is_next)
