"""The retriever's order as a weak prior, as far as the logits confirm that it is an order."""

import numpy as np

from pondera.core.question import QuestionState
from pondera.support.arrays import Floats, compute_zscores

# The correlation of the prior with the logits, in standard errors, at which it starts to count
# and at which it counts in full. A shuffled pool is near 0.
_SIGNIFICANCE_RANGE = (0.5, 2.5)


def compute_rank_prior(question: QuestionState) -> Floats:
    """For each candidate, −log(1 + its retriever rank), scaled to 0 for an unordered pool."""
    prior = -np.log1p(question.retriever_ranks)
    # The prefilter reads the whole pool, whereas the scorer's shortlist depends on the ranks.
    has_prefilter_logits = not np.isnan(question.prefilter_logits).all()
    logits = question.prefilter_logits if has_prefilter_logits else question.logits
    mask = ~np.isnan(logits) & ~question.candidates.is_search_result
    if question.candidates.request.ranked is False or not mask.any():
        return np.zeros(len(prior))
    products = compute_zscores(prior[mask]) * compute_zscores(logits[mask])
    significance = products.sum() / np.sqrt(len(products))
    return np.asarray(prior * np.interp(significance, _SIGNIFICANCE_RANGE, (0, 1)))
