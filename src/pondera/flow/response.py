"""Sensitivity of the weights to the energy: linear response, spectral bands and radii."""

from dataclasses import replace

import numpy as np

from pondera.flow.energy import Dynamics, Landscape
from pondera.flow.solver import TOLERANCE, Kernel, ProximalStep, create_kernel, run_flow
from pondera.support.arrays import Floats, argsort_descending
from pondera.support.checks import check_count

_BISECTIONS = 14  # gives a radius to about four significant digits


def response_operator(landscape: Landscape, dynamics: Dynamics, previous: Floats) -> Floats:
    """Return −A⁻¹, which maps δE to δp for the step that starts from `previous`."""
    log_previous = np.log(np.maximum(previous, np.finfo(float).tiny))
    step = ProximalStep(landscape, dynamics, create_kernel(landscape, dynamics), log_previous)
    point = step.solve(log_previous)
    log_weight_jacobian, jacobian = step.linearise(point)
    operator: Floats = (
        -point.weights[:, None] * np.linalg.solve(jacobian.T, log_weight_jacobian.T).T
    )
    return operator


def response_by_band(
    landscape: Landscape, dynamics: Dynamics, previous: Floats, *, bands: int = 4
) -> Floats:
    """Return the mean ‖δp‖₂ along eigenvectors of Γ's Laplacian, lowest frequency band first."""
    check_count("bands", bands)
    if bands >= len(previous):
        raise ValueError(f"{bands} bands need more than {len(previous)} passages. Lower bands.")
    affinity = Kernel(landscape.cost, dynamics.blur).matrix
    modes = np.linalg.eigh(np.diag(affinity.sum(axis=1)) - affinity)[1][:, 1:]
    norms = np.linalg.norm(response_operator(landscape, dynamics, previous) @ modes, axis=0)
    return np.array([band.mean() for band in np.array_split(norms, bands)])


def certified_radius(landscape: Landscape, dynamics: Dynamics, top_n: int) -> float:
    """Return r such that no ‖δE‖∞ < r alters the whole flow's top `top_n` set.

    docs/methods.md has the proof. The result is 0 where ρ is too large for it to apply.
    """
    check_count("top_n", top_n)
    if top_n >= len(landscape.energy):
        return np.inf
    flow = run_flow(landscape, dynamics)
    last_selected, first_excluded = np.sort(flow.log_path[-1])[::-1][top_n - 1 : top_n + 1]
    s, kappa, temperature = dynamics.transport_weight, dynamics.kl_weight, dynamics.temperature
    tau = np.tanh(landscape.cost.max() / (2 * dynamics.blur)) if s else 0.0
    feedback = s / (s + (1 - tau**2) * (temperature - s)) if s else 0.0
    direct = (1 + feedback * tau**2) / temperature
    slack = 1 - direct * dynamics.redundancy / 2
    if slack <= 0 or not flow.converged:
        return 0.0
    lipschitz_bound = 2 / dynamics.start_temperature
    for _ in range(dynamics.steps):
        lipschitz_bound = float(
            (direct * (2 + kappa * lipschitz_bound) + feedback * tau * lipschitz_bound) / slack
        )
    solver_error = 10 * TOLERANCE * np.exp(min(-first_excluded, 700))
    return float(max(last_selected - first_excluded - solver_error, 0) / lipschitz_bound)


def searched_radius(
    landscape: Landscape, dynamics: Dynamics, top_n: int, *, directions: int = 8, seed: int = 0
) -> float:
    """Return the smallest ‖δE‖∞ that alters the set along random directions: an upper bound."""
    check_count("top_n", top_n)

    def compute_top_set(change: Floats) -> set[int]:
        flow = run_flow(replace(landscape, energy=landscape.energy + change), dynamics)
        return set(argsort_descending(flow.log_path[-1])[:top_n].tolist())

    size = len(landscape.energy)
    original_set, radius = compute_top_set(np.zeros(size)), np.inf
    for direction in np.random.default_rng(seed).choice([-1.0, 1.0], (directions, size)):
        low, high = 0.0, min(radius, float(np.ptp(landscape.energy)) + 1)
        if compute_top_set(high * direction) == original_set:
            continue
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (
                (middle, high)
                if compute_top_set(middle * direction) == original_set
                else (low, middle)
            )
        radius = high
    return float(radius)
