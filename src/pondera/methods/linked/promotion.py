"""The candidates that the default method adds to the shortlist of the cascade."""

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.linked.greedy import Parameters
from pondera.methods.linked.ranking import Ranking
from pondera.support.arrays import Floats, Ints, argsort_descending

_PROVISIONAL_SELECTIONS = 3  # passages whose links can promote a candidate
_PROMOTIONS_PER_STEP = 5  # the best candidates before and after each of those
_HISTORY_PROMOTIONS = 3  # the best candidates for the turn with its history


def find_promoted_candidates(
    method: Parameters, question: QuestionState, estimated_logits: Floats
) -> Ints:
    """The candidates that a link, a named document or the history would bring forward.

    It runs the first steps of a selection on `estimated_logits`, which are the prefilter's.
    """
    ranking = Ranking(question, method.ranking, estimated_logits)
    candidate_mask = question.eligible & ranking.inputs.terms.distinct
    selected_indices: list[int] = []
    promoted_indices: list[int] = []
    if question.history_excerpt:  # the prefilter reads only the turn
        by_history = np.argsort(question.get_history_ranks())
        promoted_indices += by_history[candidate_mask[by_history]][:_HISTORY_PROMOTIONS].tolist()
    while candidate_mask.any():
        order = argsort_descending(ranking.scores)
        best_indices = order[candidate_mask[order]][:_PROMOTIONS_PER_STEP].tolist()
        promoted_indices += best_indices
        if len(selected_indices) == _PROVISIONAL_SELECTIONS:
            break
        selected_indices.append(best_indices[0])
        candidate_mask[best_indices[0]] = False
        ranking.set_selected_indices(selected_indices)
    return np.array(promoted_indices, dtype=np.int64)
