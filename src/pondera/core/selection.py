"""The limits that a method is given, and the selection that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pondera.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Selection:
    """The selected passages, in the order of selection.

    Attributes:
        indices: their indices in the pool.
        weights: a positive weight for each.
        gains: what each was expected to add.
        copies: maps an unselected passage to the selected one that has all of its text.
        links: maps a selected passage to the earlier one that names its subject.
        weight_steps: one row of weights for the flow's start and for each of its steps.
        reasons: maps a selected passage to the reason that `explain()` gives.
        anchor: the selected passage that a token budget drops last.
    """

    indices: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    weights: Floats = field(default_factory=lambda: np.empty(0))
    gains: Floats = field(default_factory=lambda: np.empty(0))
    copies: Mapping[int, int] = field(default_factory=dict)
    links: Mapping[int, int] = field(default_factory=dict)
    weight_steps: Floats | None = None
    reasons: Mapping[int, str] = field(default_factory=dict)
    anchor: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Limits:
    """What a selection must respect besides its size.

    Attributes:
        costs: each passage's cost in tokens, or None if there is no budget.
        tokens: the total of those costs that is available.
        min_relevance: the lowest relevance that a selected passage may have.
        document_ids: equal for passages of one document, or None if `max_per_document` is unset.
        max_per_document: the maximum number of selected passages with one document id.
    """

    costs: Ints | None = None
    tokens: int = 0
    min_relevance: float = 0.0
    document_ids: Ints | None = None
    max_per_document: int | None = None

    def restrict_to(self, indices: Ints) -> Self:
        """The same limits, for a pool of only these passages."""
        return replace(
            self,
            costs=None if self.costs is None else self.costs[indices],
            document_ids=None if self.document_ids is None else self.document_ids[indices],
        )
