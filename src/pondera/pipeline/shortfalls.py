"""Why a question's best evidence is not in its context, as far as that is known."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.confidence import WEAK_LOGIT
from pondera.passage import Shortfall
from pondera.pipeline.merge import MIN_ANSWERED_CONFIDENCE
from pondera.pipeline.state import QueryState


@dataclass(frozen=True)
class ShortfallFinder:
    """Finds the shortfall of the main question or of any sub-question.

    Attributes:
        fitted_indices: the passages whose text fits, even if `min_confidence` then withheld them.
    """

    state: QueryState
    fitted_indices: Collection[int]
    timed_out: bool

    def find_shortfall(self, question: QuestionState) -> Shortfall:
        """The reason, for a question that has no convincing passage in the context."""
        candidates, min_relevance = question.candidates, self.state.config.min_relevance
        if set(np.flatnonzero(candidates.usable).tolist()) <= set(candidates.recalled):
            return "empty pool"
        if not candidates.unseen.any() or self.is_best_match_seen(question):
            return "already shown"
        if (best_index := find_best_match(question)) is None:
            is_withheld = bool(self.fitted_indices) or min_relevance > 0
            return "no time" if self.timed_out and is_withheld else "no room"
        is_omitted = (
            candidates.unseen[best_index]
            and question.relevance[best_index] >= min_relevance
            and best_index not in self.fitted_indices
        )
        if is_omitted and (not self.fitted_indices or self._is_convincing(question, best_index)):
            return "no room"
        return "no time" if self.timed_out else "weak match"

    def is_best_match_seen(self, question: QuestionState) -> bool:
        """Whether the model already has the question's best match, and that is a good one."""
        seen = question.candidates.seen
        if not seen.any() or (best_index := find_best_match(question)) is None:
            return False
        return bool(seen[best_index]) and self._is_convincing(question, best_index)

    def are_all_matches_weak(self, question: QuestionState, confidence: float) -> bool:
        """Whether the models read the pool and found nothing that matches well."""
        if self.timed_out or self.state.failure or self.state.models.lacking:
            return False
        # The scorer reads a turn without its history, so its low logits say little then.
        if not question.by_scorer or question.history_excerpt:
            return confidence < MIN_ANSWERED_CONFIDENCE and not question.candidates.seen.any()
        return bool(np.nanmax(question.logits) < WEAK_LOGIT)

    def _is_convincing(self, question: QuestionState, index: int) -> bool:
        texts = {index: question.candidates.texts[index]}
        confidence = self.state.config.calibration.compute_confidence(question, texts)
        return confidence >= MIN_ANSWERED_CONFIDENCE


def find_best_match(question: QuestionState) -> int | None:
    """The most relevant candidate, if any has been scored."""
    relevance = np.where(question.eligible, question.relevance, np.nan)
    return None if np.isnan(relevance).all() else int(np.nanargmax(relevance))
