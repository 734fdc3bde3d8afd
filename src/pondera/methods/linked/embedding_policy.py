"""Which candidates' embeddings can change the default method's selection."""

import numpy as np

from pondera.core.capacity import DEFAULT_TOP_N
from pondera.core.question import QuestionState
from pondera.methods.confidence import WEAK_LOGIT
from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Mask, argsort_descending

_CANDIDATES_PER_SLOT = 2  # the embedder can reorder this many candidates for each slot
_MAX_LOGIT_SHIFT = 2.5  # by which a cosine can move a candidate, at an uncertainty of 1
_STATEMENT_CANDIDATES = 16  # a statement's evidence or views can rank lower
_MIN_STATEMENT_UNCERTAINTY = 0.1  # below this, a cosine changes no order
_EXTRA_HISTORY_CANDIDATES = 9  # beyond the slots
_HISTORY_RANK_PENALTY = 1.5  # logits, times the logarithm of a candidate's rank by the history


def compute_embedding_mask(question: QuestionState, top_n: int | None) -> Mask:
    """The scored candidates to embed, in addition to any that are embedded already."""
    mask = question.scored
    if not question.has_logits:
        return mask
    slot_count = max(top_n or 0, DEFAULT_TOP_N)
    if question.history_excerpt:
        estimates = question.logits - _HISTORY_RANK_PENALTY * np.log1p(question.get_history_ranks())
        ranks = np.argsort(argsort_descending(np.where(mask, estimates, -np.inf)))
        return mask & (ranks < slot_count + _EXTRA_HISTORY_CANDIDATES)

    inputs = SignalInputs(question, question.logits)
    max_rank = _CANDIDATES_PER_SLOT * slot_count
    if not inputs.is_question:
        is_useful = inputs.uncertainty > _MIN_STATEMENT_UNCERTAINTY or inputs.claim_probability > 0
        return mask & is_useful & (inputs.ranks < max(_STATEMENT_CANDIDATES, max_rank))

    if not (question.logits[mask] >= WEAK_LOGIT).any():
        return mask & (inputs.ranks < max_rank)  # the scorer's order says little

    # For a question, only the candidates near the last slot's logit can change sides.
    inside, outside = mask & (inputs.ranks < slot_count), mask & (inputs.ranks >= slot_count)
    if not (inside.any() and outside.any()):
        return np.zeros_like(mask)
    boundary = (question.logits[inside].min() + question.logits[outside].max()) / 2
    is_near = np.abs(question.logits - boundary) < _MAX_LOGIT_SHIFT * inputs.uncertainty
    return np.asarray(mask & is_near & (inputs.ranks < max_rank))
