"""The similarity between passages, and InfoMax's model of it for the default method."""

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.gains import Gains
from pondera.support.arrays import Floats, Ints, normalize_l2

# From a cosine to a similarity, by linear interpolation. Passages on one topic have term cosines
# near 0.2 and embedding cosines near 0.6. Near-duplicates have both above 0.9.
_TERM_COSINES, _EMBEDDING_COSINES = (0, 0.78, 0.9), (0.5, 0.94, 0.98)
_SIMILARITIES = (0, 0.25, 1)


def compute_feature_vectors(
    question: QuestionState, indices: Ints, claim_probability: float = 0.0
) -> Floats:
    """A unit vector for each of these candidates, whose dot products are their similarities.

    The similarity is the cosine of two term vectors, or that of two embeddings where both are
    available and it is higher. No passage is embedded for this alone.
    """
    term_cosines = question.term_statistics.index.compute_cosines(indices)
    similarities = np.interp(term_cosines, _TERM_COSINES, _SIMILARITIES)
    is_embedded = ~np.isnan(question.cosines[indices])
    if np.count_nonzero(is_embedded) > 1:
        vectors = question.get_vectors(indices[is_embedded].tolist())
        cosines, block = vectors @ vectors.T, np.ix_(is_embedded, is_embedded)
        # For a claim, passages that state one view in other words are redundant too.
        embedding_similarities = np.maximum(
            np.interp(cosines, _EMBEDDING_COSINES, _SIMILARITIES), claim_probability * cosines
        )
        similarities[block] = np.maximum(similarities[block], embedding_similarities)
    # The matrix need not be positive semidefinite, so negative eigenvalues are cut.
    eigenvalues, eigenvectors = np.linalg.eigh(similarities)
    return normalize_l2(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))


class RedundancyModel:
    """InfoMax's `Gains`, with every direction between the modelled candidates as an aspect.

    All aspects have prior variance 1, so before any observation a gain depends only on the
    candidate's relevance weight. Other candidates are treated as independent of all passages.
    """

    def __init__(
        self,
        question: QuestionState,
        modelled_indices: Ints,
        claim_probability: float,
        noise: float,
    ) -> None:
        count = len(modelled_indices)
        # The last aspect is that of every unmodelled candidate, and is never observed.
        self._loadings = np.zeros((len(question.candidates), count + 1))
        self._loadings[:, count] = 1
        self._loadings[modelled_indices, count] = 0
        self._loadings[modelled_indices, :count] = compute_feature_vectors(
            question, modelled_indices, claim_probability
        )
        self._gains, self._noise = Gains(self._loadings, np.ones(count + 1), noise), noise

    def compute_gains(self, relevance: Floats) -> Floats:
        """Each candidate's information gain in nats, given its relevance weight."""
        return self._gains.compute_gains(relevance)

    def compute_log_novelty(self) -> Floats:
        """The logarithm of the fraction of each candidate's variance that is still unexplained."""
        gains = self._gains.compute_gains(np.ones(len(self._loadings)))
        return np.asarray(np.log(np.expm1(2 * gains) * self._noise))

    def get_similarities(self, index: int) -> Floats:
        """Each candidate's similarity to candidate `index`; 0 if either is not modelled."""
        return np.asarray(self._loadings[:, :-1] @ self._loadings[index, :-1])

    def observe(self, index: int) -> None:
        """Condition on a selected passage."""
        if not self._loadings[index, -1]:
            self._gains.observe(index, 1.0)
