"""JKO-RAG, from Murari Ambati.

The paper is "Distributional Retrieval as Wasserstein Free-Energy Gradient Flow".
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pondera.core.capacity import count_slots
from pondera.core.pool import Pool
from pondera.core.selection import Limits, Selection
from pondera.flow import response
from pondera.flow.dual import dual_rank
from pondera.flow.energy import Dynamics, Landscape, check_flow_size
from pondera.flow.metric import GroundMetric
from pondera.flow.multiresolution import select_cluster_members
from pondera.flow.solver import Flow, run_flow
from pondera.methods.base import select_top_scores
from pondera.methods.traits import MethodTraits
from pondera.support.arrays import Floats, log_softmax, normalize_minmax, normalize_sum
from pondera.support.checks import check_count, check_number, check_type

# A prior can add this fraction of the energy range, so it decides only among similar matches.
_MAX_PRIOR_ENERGY_FRACTION = 0.3


def _check_size(method: JKO, size: int) -> None:
    if method.keep_groups is None:
        check_flow_size(size)


@dataclass(frozen=True, kw_only=True)
class JKO(Dynamics):
    """Weights from a gradient flow; the heaviest passages are the selection.

    The defaults are the published tuned setting. It takes every argument of `Dynamics`, and:

    Args:
        cosine_weight: a, the cosine's part in the energy.
        logit_weight: c, the logit's part in the energy.
        metric: a learned ground metric (NM-JKO).
        keep_groups: run only on this many of the pool's heaviest groups (SAM-JKO).
        group_relevance: β, how much relevance counts when those groups are formed.
    """

    cosine_weight: float = 0.4
    logit_weight: float = 0.3
    metric: GroundMetric | None = None
    keep_groups: int | None = None
    group_relevance: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cosine_weight", "logit_weight", "group_relevance"):
            check_number(name, getattr(self, name))
        check_type("metric", self.metric, GroundMetric | None, "a GroundMetric")
        if self.keep_groups is not None:
            check_count("keep_groups", self.keep_groups)

    @classmethod
    def robust(cls) -> Self:
        """The published robust setting."""
        return cls(
            step_size=0.5,
            entropy=0.05,
            blur=0.1,
            steps=3,
            start_temperature=0.1,
            cosine_weight=0.0,
            logit_weight=1.0,
        )

    def energy(self, pool: Pool) -> Floats:
        """E: lower for a passage that suits the query better."""
        if len(pool) == 0:
            return np.empty(0)
        match = self.cosine_weight * normalize_minmax(
            pool.cosines
        ) + self.logit_weight * normalize_minmax(pool.scores)
        # At the flow's equilibrium, this makes a weight proportional to its prior.
        prior_energy = -self.entropy * np.log(pool.priors / pool.priors.max())
        return np.asarray(
            np.minimum(
                prior_energy, _MAX_PRIOR_ENERGY_FRACTION * (self.cosine_weight + self.logit_weight)
            )
            - match
        )

    def landscape(self, pool: Pool) -> Landscape:
        """The energy with the pool's costs of transport and redundancy."""
        return Landscape.of(self.energy(pool), pool.embeddings, self.metric)

    def flow(self, pool: Pool) -> Flow:
        """Weights over the whole pool. With `keep_groups`, those outside the groups are 0."""
        return self._run_flow(pool, min_count=1)

    @MethodTraits(check_size=_check_size)
    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection:
        """Run the flow, and take the heaviest passages that the limits allow."""
        flow = self._run_flow(pool, min_count=count_slots(len(pool), top_n, budgeted=False))
        if not flow.converged:
            raise ArithmeticError(f"The flow did not converge for {self}. Raise blur or entropy.")
        indices = select_top_scores(pool, flow.log_path[-1], top_n, limits)
        indices = indices[np.isfinite(flow.log_path[-1, indices])]
        if len(indices) == 0:
            return Selection()
        steps = np.array(
            [normalize_sum(np.exp(log_softmax(row))) for row in flow.log_path[:, indices]]
        )
        return Selection(indices, steps[-1], flow.weights[indices], weight_steps=steps)

    def dual_rank(self, pool: Pool) -> float:
        """The DUAL-RANK signal of the full flow. It cannot see that a whole pool is off topic."""
        landscape = self.landscape(pool)
        return dual_rank(run_flow(landscape, self).log_path[-1], landscape.cost, self.blur)

    def response(self, pool: Pool) -> Floats:
        """The matrix that takes δE to δp in the flow's last step, with its start held fixed."""
        return response.response_operator(*self._build_last_step(pool))

    def response_by_band(self, pool: Pool, *, bands: int = 4) -> Floats:
        """The size of that response in each frequency band of the pool, smoothest first."""
        return response.response_by_band(*self._build_last_step(pool), bands=bands)

    def certified_radius(self, pool: Pool, *, top_n: int) -> float:
        """No change of energy smaller than this in every entry alters the full flow's top set."""
        return response.certified_radius(self.landscape(pool), self, top_n)

    def searched_radius(self, pool: Pool, *, top_n: int, directions: int = 8) -> float:
        """The smallest change of energy that a random search found to alter the top set."""
        return response.searched_radius(self.landscape(pool), self, top_n, directions=directions)

    def _build_last_step(self, pool: Pool) -> tuple[Landscape, Dynamics, Floats]:
        check_count("steps", self.steps)
        landscape = self.landscape(pool)
        return landscape, self, run_flow(landscape, replace(self, steps=self.steps - 1)).weights

    def _run_flow(self, pool: Pool, min_count: int) -> Flow:
        if self.keep_groups is None or len(pool) == 0:
            return run_flow(self.landscape(pool), self)
        energy = self.energy(pool)
        members = select_cluster_members(
            energy,
            pool.embeddings,
            groups=self.keep_groups,
            relevance_scale=self.group_relevance,
            min_count=min_count,
        )
        fine = run_flow(Landscape.of(energy[members], pool.embeddings[members], self.metric), self)
        log_path = np.full((self.steps + 1, len(pool)), -np.inf)
        log_path[:, members] = fine.log_path
        return replace(fine, log_path=log_path)
