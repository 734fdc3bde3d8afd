"""A pool with all of its model outputs, which is the input of `Method.select`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pondera.core.candidate import validate_priors
from pondera.core.question import convert_to_logits
from pondera.support.arrays import Floats, normalize_l2, sigmoid
from pondera.support.checks import check_length, validate_array, validate_column
from pondera.support.limits import check_pool_size


@dataclass(frozen=True, init=False, eq=False)
class Pool:
    """One query's candidates, as validated, read-only arrays with unit vectors.

    Args:
        embeddings: a vector for each passage.
        query_embedding: the query's vector, from the same model.
        logits: the scorer's output for each passage. Without it, `relevance` is the cosine.
        retriever_scores: scores on any scale, higher is better, instead of `logits`. With
            neither, methods rank by the cosine.
        priors: the caller's trust in each passage; by default all 1.
        query: the query, for methods that read text.
        texts: the passages, for methods that read text.
        scored_texts: the texts that the models read; by default `texts`.
    """

    logits: Floats | None
    embeddings: Floats
    query_embedding: Floats
    cosines: Floats
    relevance: Floats
    priors: Floats
    by_scorer: bool
    query: str | None
    texts: tuple[str, ...] | None
    scored_texts: tuple[str, ...] | None

    def __init__(
        self,
        *,
        embeddings: ArrayLike,
        query_embedding: ArrayLike,
        logits: ArrayLike | None = None,
        retriever_scores: ArrayLike | None = None,
        priors: ArrayLike | None = None,
        query: str | None = None,
        texts: Sequence[str] | None = None,
        scored_texts: Sequence[str] | None = None,
    ) -> None:
        vectors = validate_array("embeddings", embeddings, 2)
        check_pool_size(len(vectors))
        query_vector = normalize_l2(validate_array("query_embedding", query_embedding, 1))
        vectors = normalize_l2(vectors if len(vectors) else np.empty((0, len(query_vector))))
        if vectors.shape[1] != len(query_vector):
            raise ValueError(
                f"embeddings have {vectors.shape[1]} dimensions and query_embedding has "
                f"{len(query_vector)}. Embed the query and the passages with the same model."
            )
        if logits is not None and retriever_scores is not None:
            raise ValueError(
                "logits and retriever_scores are mutually exclusive. Give one of them."
            )
        cosines = vectors @ query_vector
        scores = None
        relevance: Floats = np.clip(cosines, 0, 1)
        if logits is not None:
            scores = validate_column("logits", logits, len(vectors))
            relevance = sigmoid(scores)
        elif retriever_scores is not None and len(vectors):
            scores_array = validate_column("retriever_scores", retriever_scores, len(vectors))
            scores = convert_to_logits(scores_array)
        scored_texts = texts if scored_texts is None else scored_texts
        for name, column in (("texts", texts), ("scored_texts", scored_texts)):
            if column is not None:
                check_length(name, len(column), len(vectors))
        fields = {
            "logits": scores,
            "embeddings": vectors,
            "query_embedding": query_vector,
            "cosines": cosines,
            "priors": np.array(validate_priors(priors, len(vectors))),
            "by_scorer": logits is not None,
            "relevance": relevance,
            "query": query,
            "texts": None if texts is None else tuple(texts),
            "scored_texts": None if scored_texts is None else tuple(scored_texts),
        }
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def scores(self) -> Floats:
        """The logits, or the cosines to the query if there are no logits."""
        return self.cosines if self.logits is None else self.logits
