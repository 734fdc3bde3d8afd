"""The scorer's own order."""

from dataclasses import dataclass

import numpy as np

from pondera.core.capacity import SelectionCapacity
from pondera.core.pool import Pool
from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.methods.base import select_top_scores
from pondera.methods.traits import MethodTraits
from pondera.support.arrays import argsort_descending, normalize_sum


def _select_for_question(
    method: TopK, question: QuestionState, top_n: int | None, limits: Limits
) -> Selection:
    capacity = SelectionCapacity(question.candidates.unseen & question.scored, top_n, limits)
    capacity.filter_by_relevance(question.relevance)
    indices = capacity.fill(argsort_descending(question.scores))
    reasons = dict.fromkeys(indices.tolist(), "among the best matches")
    weights = normalize_sum(np.ones(len(indices)))
    return Selection(indices, weights, question.relevance[indices], reasons=reasons)


@dataclass(frozen=True)
class TopK:
    """Select the highest logits and weigh them equally. A passage's gain is its relevance."""

    @MethodTraits(select_for_question=_select_for_question, uses_vectors=False, uses_priors=False)
    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection:
        """Select up to `top_n` passages from `pool`, within `limits`."""
        indices = select_top_scores(pool, pool.scores, top_n, limits)
        return Selection(indices, normalize_sum(np.ones(len(indices))), pool.relevance[indices])
