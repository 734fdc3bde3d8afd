"""Solve each JKO step exactly.

The unknown is x = log u. Every x gives a plan diag(u)·Γ·diag(v) whose second marginal is q and
which is optimal for its own first marginal p, so the step's objective can be read off at any
x. The scaling iteration is x ← x − r/(λ + κ + s), where r is the optimality residual. Where
that oscillates (large ρ) or converges slowly (small ε), the solver switches to damped Newton steps.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pondera.flow.energy import Dynamics, Landscape
from pondera.support.arrays import Floats, log_softmax

TOLERANCE = 1e-6  # L1 error of the weights at which a step has converged

_UNDERFLOW = 1e-250  # sums below this lose precision in products
_MAX_NEWTON_STEPS = 2_000  # bounds a solve that does not converge
_SMALL_PROBLEM_SIZE = 32  # up to this size a Newton step costs no more than a scaling step
_MAX_RELAXATION = 1.5  # multiple of the default step length; at 2 the iteration diverges


class Kernel:
    """The Gibbs kernel Γ = exp(−C/ε), applied to vectors that are held as logarithms."""

    def __init__(self, cost: Floats, blur: float) -> None:
        self._cost, self._blur = cost, blur
        self.matrix = cost * (-1 / blur)
        np.exp(self.matrix, out=self.matrix)
        self._never_underflows = self.matrix.min() > _UNDERFLOW

    def apply(self, logs: Floats) -> Floats:
        """Return log(Γ·exp(logs)), using log-sum-exp if the matrix product underflows."""
        maximum = logs[logs.argmax()]
        sums = self.matrix.dot(np.exp(logs - maximum))
        if sums.min() > _UNDERFLOW:
            result: Floats = np.log(sums) + maximum
            return result
        terms = logs - self._cost / self._blur
        row_maxima = terms.max(axis=1)
        return np.asarray(np.log(np.exp(terms - row_maxima[:, None]).sum(axis=1)) + row_maxima)

    def first_marginal(self, log_u: Floats, log_q: Floats, q: Floats) -> Floats:
        """Return log p of the plan diag(u)·Γ·diag(v) whose second marginal is q."""
        if not self._never_underflows:
            return log_u + self.apply(log_q - self.apply(log_u))
        shifted = log_u - log_u[log_u.argmax()]
        log_p: Floats = shifted + np.log(self.matrix.dot(q / self.matrix.dot(np.exp(shifted))))
        return log_p

    def conditional(self, logs: Floats) -> Floats:
        """Return Γ·diag(exp(logs)) with rows normalized to sum to 1."""
        return np.exp(logs - self._cost / self._blur - self.apply(logs)[:, None])


@dataclass(frozen=True, eq=False)
class Flow:
    """A solved flow. `path` and `free_energy` have an entry for the start and for each step."""

    log_path: Floats
    free_energy: Floats
    converged: bool
    iterations: int

    @property
    def path(self) -> Floats:
        """The weights at the start and after each step, one row each."""
        return np.exp(self.log_path)

    @property
    def weights(self) -> Floats:
        """The weights after the last step."""
        return np.asarray(np.exp(self.log_path[-1]))


class Iterate(NamedTuple):
    """One iterate of the solver: x, the resulting weights, and their residual and error."""

    log_u: Floats
    log_weights: Floats
    weights: Floats
    redundancy_gradient: Floats
    residual: Floats
    error: float


class ProximalStep:
    """The proximal problem that starts from q = exp(log_previous)."""

    def __init__(
        self, landscape: Landscape, dynamics: Dynamics, kernel: Kernel, log_previous: Floats
    ) -> None:
        self._similarity, self._dynamics, self._kernel = landscape.similarity, dynamics, kernel
        self._log_previous, self._previous = log_previous, np.exp(log_previous)
        self._energy = landscape.energy - dynamics.kl_weight * log_previous
        self._entropy = dynamics.entropy + dynamics.kl_weight
        self._transport, self._temperature = dynamics.transport_weight, dynamics.temperature
        self.iterations = 0

    def solve(self, log_u: Floats) -> Iterate:
        """Return the optimum, starting the iteration from `log_u`."""
        point = self._evaluate(log_u)
        # Switch to Newton when a scaling step leaves more than this fraction of the error.
        max_error_ratio = 0.3 if len(log_u) <= _SMALL_PROBLEM_SIZE else 0.97
        step_length = 1 / self._temperature
        while point.error > TOLERANCE:
            next_point = self._evaluate(point.log_u - step_length * point.residual)
            if next_point.error > max_error_ratio * point.error:
                # Far from the optimum the error saturates, so the objective measures progress.
                is_far = self.iterations < 10 and point.error > 0.5
                if not (
                    is_far and self._compute_objective(next_point) < self._compute_objective(point)
                ):
                    return self._solve_newton(point)
            else:
                step_length = self._compute_secant_step(step_length, point, next_point)
            point = next_point
        return point

    def linearise(self, point: Iterate) -> tuple[Floats, Floats]:
        """Return the Jacobians of log p and of the residual with respect to x."""
        identity = np.eye(len(point.weights))
        conditional = self._kernel.conditional
        log_weight_jacobian = identity - conditional(self._compute_log_v(point)) @ conditional(
            point.log_u
        )
        jacobian = self._entropy * log_weight_jacobian + self._transport * identity
        jacobian += (
            self._dynamics.redundancy * (self._similarity * point.weights) @ log_weight_jacobian
        )
        # The objective is invariant to a constant shift of x; this term removes the null space.
        return log_weight_jacobian, jacobian + self._temperature * point.weights

    def _evaluate(self, log_u: Floats) -> Iterate:
        self.iterations += 1
        log_weights = self._kernel.first_marginal(log_u, self._log_previous, self._previous)
        weights = np.exp(log_weights)
        redundancy_gradient = self._dynamics.redundancy * self._similarity.dot(weights)
        residual = (
            self._energy
            + redundancy_gradient
            + self._entropy * log_weights
            + self._transport * log_u
        )
        residual -= residual.dot(weights)
        target_weights = np.exp(np.minimum(log_weights - residual / self._temperature, 1.0))
        error = float(np.add.reduce(np.abs(target_weights - weights)))
        return Iterate(log_u, log_weights, weights, redundancy_gradient, residual, error)

    def _compute_secant_step(self, step_length: float, before: Iterate, after: Iterate) -> float:
        """Return the step length that minimizes the residual, within the stable range."""
        change = before.residual - after.residual
        weighted = change * after.weights
        optimal = step_length * weighted.dot(before.residual) / (weighted.dot(change) + 1e-300)
        return float(min(max(optimal, 1 / self._temperature), _MAX_RELAXATION / self._temperature))

    def _compute_log_v(self, point: Iterate) -> Floats:
        return self._log_previous - self._kernel.apply(point.log_u)

    def _compute_objective(self, point: Iterate) -> float:
        pointwise_terms = (
            self._energy + point.redundancy_gradient / 2 + self._entropy * point.log_weights
        )
        transport_term = point.weights @ point.log_u + self._previous @ self._compute_log_v(point)
        return float(point.weights @ pointwise_terms + self._transport * transport_term)

    def _solve_newton(self, point: Iterate) -> Iterate:
        damping = (self._temperature + self._dynamics.redundancy) * min(point.error, 1.0) / 4
        identity = np.eye(len(point.weights))
        objective, jacobian = self._compute_objective(point), self.linearise(point)[1]
        for _ in range(_MAX_NEWTON_STEPS):
            newton_step = np.linalg.solve(jacobian + damping * identity, point.residual)
            trial = self._evaluate(point.log_u - newton_step)
            trial_objective = self._compute_objective(trial)
            rounding = 1e-13 * (1 + abs(objective) + self._entropy * np.abs(point.log_u).max())
            if trial_objective > objective + rounding:
                damping = min(damping * 3, 1e12)
                continue
            point, objective = trial, trial_objective
            if point.error <= TOLERANCE:
                break
            damping = max(damping / 5, 1e-9 * self._temperature)
            jacobian = self.linearise(point)[1]
        return point


def create_kernel(landscape: Landscape, dynamics: Dynamics) -> Kernel:
    """Return the kernel that every step of the flow uses."""
    # With no transport, a kernel of ones makes p = softmax(x), and one solver serves every α.
    return Kernel(landscape.cost, dynamics.blur if dynamics.transport else math.inf)


def run_flow(landscape: Landscape, dynamics: Dynamics) -> Flow:
    """Take `dynamics.steps` exact steps from softmax(−E/τ₀)."""
    if len(landscape.energy) == 0:
        return Flow(np.empty((dynamics.steps + 1, 0)), np.zeros(dynamics.steps + 1), True, 0)
    kernel = create_kernel(landscape, dynamics)
    path = [log_softmax(-landscape.energy / dynamics.start_temperature)]
    log_u = log_softmax(-landscape.energy / dynamics.temperature)
    converged, iterations = True, 0
    for _ in range(dynamics.steps):
        step = ProximalStep(landscape, dynamics, kernel, path[-1])
        point = step.solve(log_u)
        log_u = point.log_u - point.log_u.max()
        path.append(log_softmax(point.log_weights))
        converged &= point.error <= TOLERANCE
        iterations += step.iterations
    log_path = np.array(path)
    return Flow(log_path, landscape.free_energy(log_path, dynamics), converged, iterations)
