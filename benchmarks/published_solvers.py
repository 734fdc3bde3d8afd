"""Direct implementations of both methods: baselines for speed, and oracles for the tests."""

import numpy as np
import ot
import torch

from pondera import JKO, InfoMax, Pool


def adam_flow(method: JKO, pool: Pool, adam_steps: int = 40) -> np.ndarray:
    """The published solver: Adam on the logits of p, through unrolled Sinkhorn iterations."""
    landscape = method.landscape(pool)
    energy, cost, similarity = (
        torch.tensor(array, dtype=torch.float32)
        for array in (landscape.energy, landscape.cost, landscape.similarity)
    )
    log_kernel = -cost / method.blur

    def transport(log_p: torch.Tensor, log_q: torch.Tensor) -> torch.Tensor:
        log_v = torch.zeros_like(log_q)
        for iteration in range(60):
            with torch.set_grad_enabled(iteration >= 52):
                log_u = log_p - torch.logsumexp(log_kernel + log_v, dim=1)
                log_v = log_q - torch.logsumexp(log_kernel + log_u[:, None], dim=0)
        return ((log_u[:, None] + log_kernel + log_v).exp() * cost).sum()

    path = [torch.log_softmax(-energy / method.start_temperature, 0)]
    for _ in range(method.steps):
        logits = path[-1].clone().requires_grad_()
        optimiser = torch.optim.Adam([logits], lr=0.1)
        for _ in range(adam_steps):
            log_p = torch.log_softmax(logits, 0)
            p = log_p.exp()
            free_energy = p @ (
                energy + method.entropy * log_p + method.redundancy / 2 * similarity @ p
            )
            optimiser.zero_grad()
            (free_energy + transport(log_p, path[-1]) / (2 * method.step_size)).backward()
            optimiser.step()
        path.append(torch.log_softmax(logits.detach(), 0))
    weights = torch.stack(path).double().exp().numpy()
    return weights / weights.sum(axis=1, keepdims=True)


def step_objective(method: JKO, pool: Pool, p: np.ndarray, q: np.ndarray) -> float:
    """One step's objective, from its definition and POT's entropic plan."""
    cosines = pool.embeddings @ pool.embeddings.T
    cost, redundancy = (1 - cosines) ** 2, p @ np.maximum(cosines, 0) @ p
    free_energy = (
        p @ (method.energy(pool) + method.entropy * np.log(p)) + method.redundancy / 2 * redundancy
    )
    plan = ot.sinkhorn(p, q, cost, method.blur, stopThr=1e-13, numItermax=20_000, warn=False)
    transport_cost = (plan * (cost + method.blur * np.log(plan))).sum()
    proximal = method.transport * transport_cost + (1 - method.transport) * (p @ np.log(p / q))
    return float(free_energy + proximal / (2 * method.step_size))


def covariances(method: InfoMax, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Cov(y) and Cov(y | z) of InfoMax's full model."""
    base = method.base_scores(pool)
    root = np.sqrt(((base - base.min()) / np.ptp(base)) ** method.sharpness)[:, None]
    centred = np.vstack([pool.query_embedding, pool.embeddings]) - pool.embeddings.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    query, passages = centred[0], centred[1:]
    rows = root * (passages - np.outer(passages @ query, query))
    _, values, directions = np.linalg.svd(rows, full_matrices=False)
    extra = method.aspects - 1
    basis = np.vstack([query, directions[:extra]]).T
    prior = np.append(1, method.aspect_prior * (values[:extra] / values[0]) ** 2)
    signal, outside = root * (passages @ basis), passages - passages @ basis @ basis.T
    conditional = method.nuisance * outside @ outside.T + method.noise * np.eye(len(pool))
    return conditional + (signal * prior) @ signal.T, conditional


def refactoring_infomax(method: InfoMax, pool: Pool, top_n: int) -> list[int]:
    """Greedy InfoMax that refactors both covariances at every step (δ = 0)."""
    matrices, selected = covariances(method, pool), [int(method.base_scores(pool).argmax())]
    while len(selected) < top_n:
        remaining, variances = np.setdiff1d(np.arange(len(pool)), selected), []
        for matrix in matrices:
            factor = np.linalg.cholesky(matrix[np.ix_(selected, selected)])
            solved = np.linalg.solve(factor, matrix[np.ix_(selected, remaining)])
            variances.append(matrix[remaining, remaining] - (solved**2).sum(axis=0))
        selected.append(int(remaining[(variances[0] / variances[1]).argmax()]))
    return selected
