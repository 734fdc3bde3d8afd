"""The objective and parameters of the flow, independent of the solver."""

from dataclasses import dataclass

import numpy as np

from pondera.flow.metric import GroundMetric
from pondera.support.arrays import Floats
from pondera.support.checks import check_count, check_number
from pondera.support.limits import MAX_FLOW_PASSAGES, check_limit


@dataclass(frozen=True, kw_only=True)
class Dynamics:
    """The parameters of the flow. The defaults are the published tuned setting.

    Args:
        step_size: h.
        entropy: λ, the coefficient of the negative entropy.
        redundancy: ρ, the penalty for weight on similar passages.
        blur: ε, the entropic regularisation of transport.
        steps: T.
        start_temperature: τ₀, of the softmax that the flow starts from.
        transport: α; 1 is the Wasserstein proximal and 0 the KL proximal.
    """

    step_size: float = 2.0
    entropy: float = 0.1
    redundancy: float = 0.05
    blur: float = 0.2
    steps: int = 5
    start_temperature: float = 1.0
    transport: float = 1.0

    def __post_init__(self) -> None:
        for name in ("step_size", "blur", "start_temperature"):
            check_number(name, getattr(self, name), exclusive_minimum=True)
        check_number("entropy", self.entropy)
        check_number("redundancy", self.redundancy)
        check_number("transport", self.transport, maximum=1)
        check_count("steps", self.steps, minimum=0)

    @property
    def transport_weight(self) -> float:
        """s = αε/2h."""
        return self.transport * self.blur / (2 * self.step_size)

    @property
    def kl_weight(self) -> float:
        """κ = (1 − α)/2h."""
        return (1 - self.transport) / (2 * self.step_size)

    @property
    def temperature(self) -> float:
        """λ + κ + s."""
        return self.entropy + self.kl_weight + self.transport_weight


@dataclass(frozen=True, eq=False)
class Landscape:
    """Each passage's energy E, the ground cost C and the similarity kernel K."""

    energy: Floats
    cost: Floats
    similarity: Floats

    @classmethod
    def of(
        cls, energy: Floats, embeddings: Floats, metric: GroundMetric | None = None
    ) -> Landscape:
        """Build from energies and unit vectors. `metric` affects only the cost."""
        check_flow_size(len(energy))
        # Embeddings have single precision, and this product dominates the run time.
        float32_embeddings = embeddings.astype(np.float32)
        cosines = (float32_embeddings @ float32_embeddings.T).astype(np.float64)
        cost = ground_cost(cosines if metric is None else metric.cosines(embeddings))
        return cls(energy, cost, np.clip(cosines, 0, 1, out=cosines))

    def free_energy(self, log_path: Floats, dynamics: Dynamics) -> Floats:
        """Return the free energy of each row of log weights."""
        path = np.exp(log_path)
        redundancy_term = dynamics.redundancy / 2 * (path @ self.similarity)
        energies: Floats = np.vecdot(
            path, self.energy + dynamics.entropy * log_path + redundancy_term
        )
        return energies


def check_flow_size(size: int) -> None:
    """Raise if the n×n matrices for `size` passages would exceed the limit."""
    remedy = "Use JKO(keep_groups=8) or the default method."
    check_limit("Passages in one flow", size, MAX_FLOW_PASSAGES, remedy)


def ground_cost(cosines: Floats) -> Floats:
    """Return C = (1 − cos)²."""
    cost = 1 - cosines
    cost *= cost
    np.fill_diagonal(cost, 0)
    return cost
