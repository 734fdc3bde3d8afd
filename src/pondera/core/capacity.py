"""The slots and tokens that remain during a selection."""

import numpy as np

from pondera.core.selection import Limits
from pondera.support.arrays import Floats, Ints, Mask
from pondera.support.checks import check_count
from pondera.support.limits import MAX_SELECTED, check_limit

DEFAULT_TOP_N = 5  # passages; the usual setting of a reranker


class SelectionCapacity:
    """The passages selected so far, and which others can still be selected.

    Args:
        eligible: the passages to select from.
        top_n: the number of slots; see `count_slots`.
        limits: the token budget, the minimum relevance and the limit for each document.
        free: passages that use no slot and no tokens, because the model already has them.
    """

    def __init__(
        self, eligible: Mask, top_n: int | None, limits: Limits | None, free: Mask | None = None
    ) -> None:
        self._limits = limits = limits or Limits()
        self.free = np.zeros(len(eligible), dtype=bool) if free is None else free
        self.remaining_slots = count_slots(len(eligible), top_n, limits.costs is not None)
        self.costs: Ints = np.where(self.free, 0, 0 if limits.costs is None else limits.costs)
        self.remaining_tokens = limits.tokens
        self.eligible: Mask = eligible.copy()
        self.selected_indices: list[int] = []

    @property
    def available(self) -> Mask:
        """The eligible passages that fit the remaining tokens."""
        return self.eligible & (self.costs <= self.remaining_tokens)

    @property
    def can_select(self) -> bool:
        """Whether another passage can be selected."""
        return self.remaining_slots > 0 and bool(np.count_nonzero(self.available))

    def get_available_after(self, index: int) -> Mask:
        """Passage `index`, and the available passages that can be selected in addition to it."""
        mask: Mask = self.available & (self.costs <= self.remaining_tokens - self.costs[index])
        mask &= ~self._get_exhausted_mask([*self.selected_indices, index])
        mask[index] = True
        return mask

    def filter_by_relevance(self, relevance: Floats) -> None:
        """Exclude passages with `relevance < min_relevance`. Unscored (NaN) ones stay eligible."""
        self.eligible &= ~(relevance < self._limits.min_relevance)

    def select_index(self, index: int) -> None:
        """Give a slot and its tokens to this passage."""
        self.selected_indices.append(index)
        self.eligible[index] = False
        if self.free[index]:
            return
        self.remaining_slots -= 1
        self.remaining_tokens -= int(self.costs[index])
        self.eligible &= ~self._get_exhausted_mask(self.selected_indices)

    def exclude_index(self, index: int) -> None:
        """Make this passage ineligible."""
        self.eligible[index] = False

    def fill(self, order: Ints) -> Ints:
        """Select the first passages of `order` that the limits allow, and return all selected."""
        for index in order.tolist():
            if not self.remaining_slots:
                break
            if self.eligible[index] and self.costs[index] <= self.remaining_tokens:
                self.select_index(index)
        return np.array(self.selected_indices, dtype=np.int64)

    def _get_exhausted_mask(self, selected_indices: list[int]) -> Mask:
        """The passages of the last selected one's document, if that is at `max_per_document`."""
        if (document_ids := self._limits.document_ids) is None:
            return np.zeros_like(self.free)
        in_document: Mask = (document_ids == document_ids[selected_indices[-1]]) & ~self.free
        is_exhausted = int(in_document[selected_indices].sum()) == self._limits.max_per_document
        return in_document & is_exhausted


def count_slots(pool_size: int, top_n: int | None, budgeted: bool) -> int:
    """The maximum number of passages to select. With a budget, `top_n=None` sets no limit."""
    if top_n is None:
        return min(pool_size, MAX_SELECTED if budgeted else DEFAULT_TOP_N)
    check_count("top_n", top_n, minimum=0)
    check_limit("Passages to choose", min(pool_size, top_n), MAX_SELECTED, "Lower top_n.")
    return min(pool_size, top_n)
