"""InfoMax's Gaussian model: the information that each passage adds to those already selected."""

import math
from typing import Self

import numpy as np

from pondera.support.arrays import TINY, Floats, Mask, normalize_l2

_INITIAL_COLUMN_CAPACITY = 16


class Gains:
    """Exact information gains, updated in O(n·d) for each selected passage.

    Passage j measures a hidden z as y_j = √w_j·h_j·z + g_j·u + ε_j. One Cholesky column of
    Cov(y | z) is kept for each observation. What remains of a measurement after whitening by
    those columns is linear in z, so Cov(y) needs only the posterior covariance of z. That also
    lets a caller change the relevance weights w between observations.

    Args:
        loadings: h, one row for each passage.
        prior_variances: Λ, the variance of each component of z.
        noise: σ², the variance of ε.
        nuisance_loadings: g scaled by √β, one row for each passage; None if β is 0.
    """

    def __init__(
        self,
        loadings: Floats,
        prior_variances: Floats,
        noise: float,
        nuisance_loadings: Floats | None = None,
    ) -> None:
        self._loadings, self._nuisance_loadings, self._noise = loadings, nuisance_loadings, noise
        self._posterior = np.diag(prior_variances)
        self._variances: Floats = np.full(len(loadings), noise)
        if nuisance_loadings is not None:
            self._variances += np.vecdot(nuisance_loadings, nuisance_loadings)
        self._explained = np.zeros_like(loadings)
        self._columns = np.empty((_INITIAL_COLUMN_CAPACITY, len(loadings)))
        self._column_count = 0

    @classmethod
    def from_embeddings(
        cls,
        embeddings: Floats,
        query_embedding: Floats,
        relevance: Floats,
        *,
        aspects: int,
        aspect_prior: float,
        noise: float,
        nuisance: float,
    ) -> Self:
        """The published model, whose z spans the query and the pool's leading directions."""
        mean = embeddings.mean(axis=0)
        passages, query = normalize_l2(embeddings - mean), normalize_l2(query_embedding - mean)
        basis, strengths = _compute_aspect_basis(passages, query, relevance, aspects - 1)
        loadings = passages @ basis.T
        residuals = math.sqrt(nuisance) * (passages - loadings @ basis) if nuisance else None
        return cls(loadings, np.append(1.0, aspect_prior * strengths), noise, residuals)

    def compute_gains(self, relevance: Floats) -> Floats:
        """Each passage's gain in nats, given the relevance weights w."""
        unexplained = np.sqrt(relevance)[:, None] * self._loadings - self._explained
        signal_variances = np.vecdot(unexplained.dot(self._posterior), unexplained)
        gains: Floats = 0.5 * np.log1p(np.maximum(signal_variances, 0) / self._variances)
        return gains

    def observe(self, index: int, relevance: float) -> None:
        """Condition on passage `index`, measured with this relevance weight."""
        deviation = math.sqrt(self._variances[index])
        unexplained = math.sqrt(relevance) * self._loadings[index] - self._explained[index]
        whitened = unexplained / deviation
        covariance = self._posterior.dot(whitened)
        self._posterior -= covariance[:, None] * (covariance / (1 + whitened.dot(covariance)))
        if self._nuisance_loadings is None:
            return
        shared = self._nuisance_loadings.dot(self._nuisance_loadings[index])
        earlier = self._columns[: self._column_count]
        column = (shared - earlier[:, index].dot(earlier)) / deviation
        if self._column_count == len(self._columns):
            self._columns = np.vstack([self._columns, np.empty_like(self._columns)])
        self._columns[self._column_count] = column
        self._column_count += 1
        self._variances = np.maximum(self._variances - column**2, self._noise)
        self._explained += column[:, None] * whitened


def select_anchored(base_scores: Floats, gains: Floats, candidate_mask: Mask, margin: float) -> int:
    """The best candidate by `base_scores`, unless another's gain is over 1 + `margin` times its."""
    (indices,) = candidate_mask.nonzero()
    anchor = int(indices[base_scores[indices].argmax()])
    challenger = int(indices[gains[indices].argmax()])
    # Dividing keeps an infinite margin exact where the anchor's gain is 0.
    return challenger if gains[challenger] / (1 + margin) > gains[anchor] else anchor


def _compute_aspect_basis(
    passages: Floats, query: Floats, relevance: Floats, aspect_count: int
) -> tuple[Floats, Floats]:
    """The query and up to `aspect_count` directions as rows, and each direction's s²/s₁²."""
    if aspect_count == 0:
        return query[None], np.empty(0)
    rows = passages - np.outer(passages @ query, query)
    rows *= np.sqrt(relevance)[:, None]
    # The smaller Gram matrix gives the same singular vectors much faster than an SVD.
    is_wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    values, vectors = values[::-1][:aspect_count], vectors.T[::-1][:aspect_count]
    is_nonzero = values > TINY * max(values[0], 1.0)
    directions = normalize_l2(vectors[is_nonzero] @ rows) if is_wide else vectors[is_nonzero]
    return np.vstack([query, directions]), values[is_nonzero] / max(values[0], TINY)
