"""The scorer's own order, from which the selection departs only for a reason."""

import numpy as np

from pondera.core.capacity import SelectionCapacity
from pondera.core.question import QuestionState
from pondera.support.arrays import Floats, Mask

_BOILERPLATE_OFFSET = 1e6  # subtracted from a logit, to rank after every other passage


class Anchor:
    """The scorer's best passage that can be returned. A slot and its tokens are reserved for it.

    Attributes:
        base_scores: the scorer's order, with boilerplate last.
        index: the anchor, or None if there are no logits or no candidate qualifies.
    """

    def __init__(
        self, question: QuestionState, capacity: SelectionCapacity, is_boilerplate: Mask
    ) -> None:
        self._question, self._capacity = question, capacity
        scores = np.where(question.scored, question.scores, -np.inf)
        self.base_scores: Floats = scores - _BOILERPLATE_OFFSET * is_boilerplate
        # A search result competes by its score, and cannot take this slot from the pool's best.
        mask = capacity.available & ~is_boilerplate & ~question.candidates.is_search_result
        self.index = self.find_best(mask) if question.has_logits and mask.any() else None

    @property
    def is_pending(self) -> bool:
        """Whether it still needs a slot: it is not selected, replaced by another, or seen."""
        capacity = self._capacity
        if self.index is None or capacity.free[self.index]:
            return False
        return bool(capacity.available[self.index])

    @property
    def needs_last_slot(self) -> bool:
        """The scorer does not read the history, so a turn's anchor cannot claim the only slot."""
        if not self.is_pending or self._capacity.remaining_slots > 1:
            return False
        return bool(self._capacity.selected_indices) or not self._question.history_excerpt

    def get_compatible_mask(self) -> Mask:
        """The available candidates whose selection leaves the anchor its tokens and its slot."""
        if self.index is None or not self.is_pending:
            return self._capacity.available
        return self._capacity.get_available_after(self.index)

    def find_best(self, candidate_mask: Mask) -> int:
        """The scorer's best of these candidates."""
        return int(np.where(candidate_mask, self.base_scores, -np.inf).argmax())

    def leads_by(self, logit_gap: float) -> bool:
        """Whether the anchor's logit exceeds every other available one by `logit_gap`."""
        if self.index is None or not self._question.by_scorer or self._question.history_excerpt:
            return False
        is_close = self.base_scores > self.base_scores[self.index] - logit_gap
        is_close[self.index] = False
        return not (is_close & self._capacity.available).any()
