"""What a signal may read."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.linked.signals.coverage import Coverage
from pondera.support.arrays import Floats, Ints, Mask, argsort_descending, sigmoid

_UNCERTAINTY_RANK = 5  # the logit at this rank shows whether the scorer has found enough
_UNCERTAINTY_MIDPOINT = 1.0  # with this logit at that rank, the uncertainty is 1/2
_UNCERTAINTY_WIDTH = 2.0  # logits
_TOPIC_PASSAGE_COUNT = 10  # the best passages, which show what kind of query it is
# As this fraction of their terms are the query's, the query goes from a topic to a claim.
_CLAIM_FRACTION_RANGE = (0.18, 0.24)
_MAX_TOPIC_TERMS = 3  # so short a query with no question word has no second hop

_QUESTION = re.compile(
    r"(?i)[?？؟]|\b(?:what|who|whom|whose|which|when|where|how|why)\b"
    r"|^\W*(?:are|is|was|were|do|does|did|can|could|has|have|name|find|list|give|tell)\b"
)


class SignalInputs:
    """A question, its candidates' logits, and the passages selected so far.

    Attributes:
        logits: the scorer's or, before the scoring stage, the prefilter's. NaN where unknown.
        embedded_mask: the candidates whose cosines count. The others get the mean of these.
        selected_indices: the selected passages that links start from.
        is_question: the query has a question mark or an English question word.
        claim_probability: a claim asks nothing, and its best matches restate it.
    """

    def __init__(self, question: QuestionState, logits: Floats) -> None:
        self.question, self.logits, self.terms = question, logits, question.term_statistics
        self.terms.update_idf(self.terms.distinct)
        self.embedded_mask: Mask = np.zeros(len(logits), dtype=bool)
        self.selected_indices: Sequence[int] = ()
        self.is_question = bool(_QUESTION.search(question.text))
        self.claim_probability = 0.0 if self.is_question else self._estimate_claim_probability()

    def set_selected_indices(self, indices: Sequence[int]) -> None:
        """Replace the selected passages, and discard the coverage of the previous ones."""
        self.selected_indices = indices
        vars(self).pop("coverage", None)

    @property
    def multi_hop_probability(self) -> float:
        """The factor on every link signal. A claim or a short topic has no second hop."""
        is_topic = not self.is_question and len(self.terms.query_terms.ids) <= _MAX_TOPIC_TERMS
        return 0.0 if is_topic else 1 - self.claim_probability

    @cached_property
    def ranks(self) -> Ints:
        """For each candidate, the number of distinct ones with a higher logit."""
        logits = np.where(np.isnan(self.logits), -np.inf, self.logits)
        sorted_logits = np.sort(logits[self.terms.distinct])
        return len(sorted_logits) - np.searchsorted(sorted_logits, logits, side="right")

    @cached_property
    def uncertainty(self) -> float:
        """In [0, 1]: near 0 where the scorer gives several passages a high logit."""
        logits = np.sort(self.logits[self.terms.distinct & ~np.isnan(self.logits)])
        if not len(logits):
            return 1.0
        logit = logits[-_UNCERTAINTY_RANK:][:1]
        return float(sigmoid((_UNCERTAINTY_MIDPOINT - logit) / _UNCERTAINTY_WIDTH)[0])

    @cached_property
    def coverage(self) -> Coverage:
        """The terms that the selected passages have, lack and refer to."""
        return Coverage(self.terms, self.question.candidates.document_ids, self.selected_indices)

    def _estimate_claim_probability(self) -> float:
        scores = self.logits if self.question.has_logits else self.question.cosines
        best_indices, index = argsort_descending(scores)[:_TOPIC_PASSAGE_COUNT], self.terms.index
        fractions = index.sum_per_passage(index.in_query) / np.maximum(index.term_counts, 1)
        return float(np.interp(fractions[best_indices].mean(), _CLAIM_FRACTION_RANGE, (0, 1)))
