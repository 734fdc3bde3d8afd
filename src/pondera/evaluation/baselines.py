"""Baseline selection methods."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pondera.core.capacity import count_slots
from pondera.core.pool import Pool
from pondera.core.selection import Limits, Selection
from pondera.methods.base import select_top_scores
from pondera.methods.infomax import InfoMax
from pondera.support.arrays import Floats, normalize_minmax, normalize_sum
from pondera.support.extras import import_optional


@dataclass(frozen=True)
class Baseline:
    """The first-stage order, plain score fusion, or pyversity's MMR or DPP on the fused score."""

    kind: Literal["first stage", "fusion", "mmr", "dpp"]
    diversity: float = 0.0

    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection:
        """Return the first `top_n` passages in the order of this baseline, with equal weights."""
        slot_count = count_slots(len(pool), top_n, limits is not None and limits.costs is not None)
        indices = select_top_scores(pool, self._compute_scores(pool, slot_count), top_n, limits)
        return Selection(indices, normalize_sum(np.ones(len(indices))), pool.relevance[indices])

    def _compute_scores(self, pool: Pool, slot_count: int) -> Floats:
        if self.kind == "first stage":
            return -np.arange(len(pool), dtype=float)
        fused = normalize_minmax(InfoMax().base_scores(pool))
        if self.kind == "fusion":
            return fused
        diversified = import_optional("pyversity", "eval").diversify(
            pool.embeddings, fused, slot_count, strategy=self.kind, diversity=self.diversity
        )
        fused[diversified.indices] = 2 + np.arange(len(diversified.indices))[::-1]
        return fused
