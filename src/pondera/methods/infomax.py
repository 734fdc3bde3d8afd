"""InfoMax, from Angshul Majumdar's "Reranking as Information Maximisation"."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pondera.core.pool import Pool
from pondera.core.selection import Limits, Selection
from pondera.methods.base import create_capacity
from pondera.methods.gains import Gains, select_anchored
from pondera.methods.traits import MethodTraits
from pondera.support.arrays import Floats, compute_zscores, normalize_minmax, normalize_sum
from pondera.support.checks import check_count, check_number


@dataclass(frozen=True, kw_only=True)
class InfoMax:
    """Anchored greedy information gain. The defaults are the published InfoMax+F.

    A passage's weight is its share of the information gained.

    Args:
        aspects: R, the query's direction plus the pool's leading directions.
        sharpness: γ, the power that turns base scores into relevance weights.
        aspect_prior: ρ, the prior variance of the leading aspect.
        noise: σ², each passage's own noise.
        nuisance: β, the variance of what passages share outside the aspects.
        anchor_margin: δ, by how much a gain must beat the best-scored passage's. With
            `math.inf` the base order is returned.
        fusion: a, the cosine's part in the base score.
        min_gain: τ, stop before a passage that gains fewer nats.
    """

    aspects: int = 4
    sharpness: float = 8.0
    aspect_prior: float = 1.0
    noise: float = 0.03
    nuisance: float = 3.0
    anchor_margin: float = 0.0
    fusion: float = 0.5
    min_gain: float = 0.0

    def __post_init__(self) -> None:
        check_count("aspects", self.aspects)
        for name in ("sharpness", "aspect_prior", "nuisance", "min_gain"):
            check_number(name, getattr(self, name))
        check_number("noise", self.noise, exclusive_minimum=True)
        check_number("fusion", self.fusion, maximum=1)
        if self.anchor_margin != math.inf:
            check_number("anchor_margin", self.anchor_margin)

    @classmethod
    def plain(cls) -> Self:
        """The published InfoMax without score fusion."""
        return replace(cls(), aspects=1, sharpness=4.0, aspect_prior=0.3, nuisance=0.0, fusion=0.0)

    def base_scores(self, pool: Pool) -> Floats:
        """r: the fused score, whose best passage is the anchor."""
        return (1 - self.fusion) * compute_zscores(pool.scores) + self.fusion * compute_zscores(
            pool.cosines
        )

    def create_model(self, embeddings: Floats, query_embedding: Floats, relevance: Floats) -> Gains:
        """The Gaussian model that gives each passage's gain."""
        return Gains.from_embeddings(
            embeddings,
            query_embedding,
            relevance,
            aspects=self.aspects,
            aspect_prior=self.aspect_prior,
            noise=self.noise,
            nuisance=self.nuisance,
        )

    @MethodTraits(uses_priors=False)
    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection:
        """Select up to `top_n` passages of `pool` by information gain, within `limits`."""
        capacity = create_capacity(pool, top_n, limits)
        if not capacity.can_select:
            return Selection()
        base = self.base_scores(pool)
        relevance = normalize_minmax(base) ** self.sharpness
        model = self.create_model(pool.embeddings, pool.query_embedding, relevance)
        selected_gains = []
        while capacity.can_select:
            gains = model.compute_gains(relevance)
            margin = self.anchor_margin if capacity.selected_indices else math.inf
            index = select_anchored(base, gains, capacity.available, margin)
            if capacity.selected_indices and gains[index] < self.min_gain:
                break
            capacity.select_index(index)
            selected_gains.append(gains[index])
            if capacity.can_select:
                model.observe(index, relevance[index])
        return Selection(
            np.array(capacity.selected_indices),
            normalize_sum(np.array(selected_gains)),
            np.array(selected_gains),
        )
