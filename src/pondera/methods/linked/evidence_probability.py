"""The probability that a candidate adds evidence to the selection. It decides when to stop."""

import math

import numpy as np

from pondera.methods.linked.ranking import Ranking
from pondera.support.arrays import Floats, Mask, log_sigmoid

MIN_EVIDENCE_PROBABILITY = 0.07
"""A candidate with at least this probability is probable evidence."""

PROBABILITY_SIGNALS = {
    "bias": "1",
    "first": "no passage is selected yet",
    "rank": "the logarithm of 1 plus the number of selected passages",
    "lead": "the log-softmax of its score over the available candidates",
    "behind": "its score less the first selected passage's",
    "claim": "the query is a claim",
    "link": "the logarithm of 1 plus its link score",
    "unanswered": "the fraction of the query's terms that the selected passages lack",
    "named": "a selected passage names it, while some query terms are missing",
    "implausible_after_link": "a link was followed, none leads to it, and its logit is low",
}
"""The stored name and the meaning of each input of the logistic model."""

# A small pool has few competitors, so one is assumed at this distance below the first score.
_VIRTUAL_COMPETITOR_GAP = 2.0
_PLAUSIBLE_LOGIT = -3.0  # below this, a passage is probably off topic
_SCALE = 1 / 4  # scales a difference of scores or logits to a range of about 1


def compute_probability_signals(
    ranking: Ranking,
    scores: Floats,
    candidate_mask: Mask,
    *,
    first_score: float,
    selected_count: int,
    has_followed_link: bool,
) -> Floats:
    """A row for each of `PROBABILITY_SIGNALS`, and a column for each candidate."""
    inputs, named = ranking.inputs, ranking.get_signal("subject_named")
    competitors = np.append(scores[candidate_mask], first_score - _VIRTUAL_COMPETITOR_GAP)
    missing_fraction = inputs.coverage.missing_fraction if selected_count else 0.0
    signals = np.zeros((len(PROBABILITY_SIGNALS), len(scores)))
    rows = dict(zip(PROBABILITY_SIGNALS, signals, strict=True))
    rows["bias"][:] = 1
    rows["first"][:] = not selected_count
    rows["rank"][:] = math.log1p(selected_count)
    rows["lead"][:] = np.minimum(scores - np.logaddexp.reduce(competitors), 0)
    rows["behind"][:] = _SCALE * (scores - first_score)
    rows["claim"][:] = inputs.claim_probability
    rows["link"][:] = np.log1p(np.maximum(ranking.link_scores, 0))
    rows["unanswered"][:] = missing_fraction
    rows["named"][:] = named * math.sqrt(missing_fraction)
    if has_followed_link:
        rows["implausible_after_link"][:] = (1 - named) * compute_implausibility(inputs.logits)
    return signals


def compute_implausibility(logits: Floats) -> Floats:
    """About 0 for a plausible logit or a missing one, and 1 for each four logits below that."""
    return -_SCALE * log_sigmoid(np.where(np.isnan(logits), np.inf, logits) - _PLAUSIBLE_LOGIT)
