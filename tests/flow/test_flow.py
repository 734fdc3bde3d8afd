from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from pondera import JKO, GroundMetric
from pondera.flow.solver import ProximalStep, create_kernel, run_flow
from pools import make_random_pool
from published_solvers import step_objective


@pytest.mark.parametrize("transport", [0.0, 0.5, 1.0])
def test_each_step_matches_scipy_on_the_pot_objective(transport):
    pool, method = make_random_pool(5), JKO(transport=transport, steps=2, redundancy=0.3)
    for q, p in pairwise(method.flow(pool).path):
        best = minimize(lambda x, q=q: step_objective(method, pool, softmax(x), q), np.log(q))
        assert step_objective(method, pool, p, q) <= best.fun + 1e-8
        np.testing.assert_allclose(p, softmax(best.x), atol=2e-3)


def test_kl_without_redundancy_has_its_closed_form():
    pool, method = make_random_pool(40), JKO(transport=0.0, redundancy=0.0)
    kappa = 1 / (2 * method.step_size)
    for q, p in pairwise(method.flow(pool).path):
        expected = softmax((kappa * np.log(q) - method.energy(pool)) / (method.entropy + kappa))
        np.testing.assert_allclose(p, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("blur", "entropy", "redundancy", "transport"),
    list(product([1e-3, 0.2], [0.0, 1e-3, 0.1], [0.0, 2.0], [0.0, 0.5, 1.0])),
)
def test_ill_conditioned_settings_converge(blur, entropy, redundancy, transport):
    method = JKO(blur=blur, entropy=entropy, redundancy=redundancy, transport=transport)
    flow = method.flow(make_random_pool(20))
    assert flow.converged
    assert flow.weights.sum() == pytest.approx(1)
    assert flow.free_energy[-1] <= flow.free_energy[0] + 1e-6


def test_non_convergence_is_reported(monkeypatch):
    monkeypatch.setattr("pondera.flow.solver._MAX_NEWTON_STEPS", 0)
    method = JKO(redundancy=20.0)
    assert not method.flow(make_random_pool(20)).converged
    with pytest.raises(ArithmeticError, match="did not converge"):
        method.select(make_random_pool(20))


@pytest.mark.parametrize("transport", [0.0, 0.5, 1.0])
def test_response_matches_finite_differences(transport):
    pool, method = make_random_pool(15), JKO(transport=transport)
    landscape, previous = method.landscape(pool), method.flow(pool).log_path[-2]
    change = 1e-3 * np.random.default_rng(1).normal(size=15)

    def solve_weights(shift):
        shifted = replace(landscape, energy=landscape.energy + shift)
        return (
            ProximalStep(shifted, method, create_kernel(shifted, method), previous)
            .solve(previous)
            .weights
        )

    measured = (solve_weights(change) - solve_weights(-change)) / 2
    error = np.linalg.norm(method.response(pool) @ change - measured)
    assert error < 0.01 * np.linalg.norm(measured)


@pytest.mark.parametrize("method", [JKO(), JKO.robust(), JKO(transport=0.5), JKO(transport=0.0)])
def test_no_change_inside_the_certified_radius_alters_the_set(method):
    pool = make_random_pool(15)
    radius, landscape = method.certified_radius(pool, top_n=4), method.landscape(pool)
    selected = method.select(pool, top_n=4).indices
    assert 0 < radius <= method.searched_radius(pool, top_n=4, directions=2)
    worst_case_signs = np.where(np.isin(np.arange(15), selected), 1.0, -1.0)
    for signs in [worst_case_signs, *np.random.default_rng(0).choice([-1.0, 1.0], (20, 15))]:
        flow = run_flow(
            replace(landscape, energy=landscape.energy + 0.999 * radius * signs), method
        )
        assert set(np.argsort(-flow.weights)[:4]) == set(selected)


def test_clustered_flow_retains_most_of_the_full_selection():
    pool = make_random_pool(400)
    full, grouped = (set(m.select(pool, top_n=10).indices) for m in (JKO(), JKO(keep_groups=8)))
    assert len(full & grouped) >= 8
    assert np.count_nonzero(JKO(keep_groups=8).flow(pool).weights) < 100


def test_a_metric_changes_the_flow_unless_it_is_the_identity():
    pool = make_random_pool(20)
    default_weights = JKO().flow(pool).weights
    np.testing.assert_allclose(
        JKO(metric=GroundMetric(np.eye(16))).flow(pool).weights, default_weights
    )
    assert not np.allclose(
        JKO(metric=GroundMetric(np.eye(16)[:3])).flow(pool).weights, default_weights
    )
