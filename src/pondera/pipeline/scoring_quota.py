"""How many passages a billed scorer is sent for one query.

One question costs its pool and at most `SEARCH_RESULT_QUOTA` more. With sub-questions, a query
costs at most three pools, or one for each sub-question.
"""

from collections.abc import Sequence

import numpy as np

from pondera.context import FollowUp
from pondera.pipeline.partial_ranking import estimate_scores_without_models
from pondera.pipeline.runner import Runner
from pondera.pipeline.scoring import is_pointwise_scorer
from pondera.pipeline.state import QuestionTask
from pondera.support.arrays import argsort_descending

SEARCH_RESULT_QUOTA = 25  # new passages: of all searches if billed, otherwise of each search
MAX_HISTORY_RESULTS = 16  # for any scorer; they are scored with the pool, in one request
_MAX_BILLED_RESULTS_PER_SEARCH = 7  # three searches, each with one text resent, fit the quota
_MAX_POOLS_WITH_SUB_QUESTIONS = 3
_MIN_SUB_QUESTION_QUOTA = 20  # passages; a small pool is cheap enough to score whole


def count_allowed_results(searches: Sequence[FollowUp], *, is_billed: bool) -> int:
    """How many new passages the next search may add."""
    if not is_billed:
        return SEARCH_RESULT_QUOTA
    billed_count = sum(len(search.found) + 1 for search in searches if search.found)
    return max(min(_MAX_BILLED_RESULTS_PER_SEARCH, SEARCH_RESULT_QUOTA - billed_count - 1), 0)


def limit_billed_sub_question(task: QuestionTask, runner: Runner) -> None:
    """Exclude the candidates that a new sub-question's share of the quota does not cover."""
    state, question = task
    is_new_sub_question = (
        question is not state.main_question
        and state.selects_for_main_question
        and np.isnan(question.logits).all()
    )
    if not (is_new_sub_question and question.by_scorer) or is_pointwise_scorer(
        state.models, runner
    ):
        return
    count = len(state.sub_questions)
    quota = (max(_MAX_POOLS_WITH_SUB_QUESTIONS, count) - 1) * len(state.candidates)
    if state.request.follow_ups:
        quota -= SEARCH_RESULT_QUOTA
    order = argsort_descending(estimate_scores_without_models(question))
    share = max(quota // count, _MIN_SUB_QUESTION_QUOTA)
    question.exclude_candidates(order[question.eligible[order]][share:].tolist())
