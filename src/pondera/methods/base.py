"""The protocol of a method, and how the pipeline runs one that takes a `Pool`."""

from typing import Protocol, runtime_checkable

import numpy as np

from pondera.core.capacity import SelectionCapacity, count_slots
from pondera.core.pool import Pool
from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.support.arrays import Floats, Ints, argsort_descending


@runtime_checkable
class Method(Protocol):
    """Selects from a pool. Only `select` is required."""

    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection: ...


def create_capacity(pool: Pool, top_n: int | None, limits: Limits | None) -> SelectionCapacity:
    """The capacity of an empty selection from `pool`."""
    capacity = SelectionCapacity(np.ones(len(pool), dtype=bool), top_n, limits)
    capacity.filter_by_relevance(pool.relevance)
    return capacity


def select_top_scores(pool: Pool, scores: Floats, top_n: int | None, limits: Limits | None) -> Ints:
    """The indices of the highest `scores` that the limits allow."""
    return create_capacity(pool, top_n, limits).fill(argsort_descending(scores))


def select_from_pool(
    method: Method, question: QuestionState, top_n: int | None, limits: Limits
) -> Selection:
    """Run `method` on the scored, unseen candidates, and validate its result."""
    candidates = question.candidates
    if not len(pool_indices := np.flatnonzero(candidates.unseen & question.scored)):
        return Selection()
    assert question.question_vector is not None
    logits = question.logits[pool_indices] if question.has_logits else None
    pool = Pool(
        embeddings=question.get_vectors(pool_indices),
        query_embedding=question.question_vector,
        logits=logits if question.by_scorer else None,
        retriever_scores=None if question.by_scorer else logits,
        priors=candidates.priors[pool_indices],
        query=question.text,
        texts=[candidates.texts[index] for index in pool_indices],
        scored_texts=[
            candidates.records[index].get_scorer_text(is_local=True) for index in pool_indices
        ],
    )
    selection = method.select(pool, top_n=top_n, limits=limits.restrict_to(pool_indices))
    if defect := _describe_defect(selection, len(pool), top_n, limits.restrict_to(pool_indices)):
        raise ValueError(f"The method {type(method).__name__} returned {defect}.")
    copies, links = (
        {int(pool_indices[key]): int(pool_indices[value]) for key, value in mapping.items()}
        for mapping in (selection.copies, selection.links)
    )
    return Selection(
        indices=pool_indices[np.asarray(selection.indices, dtype=np.int64)],
        weights=np.asarray(selection.weights, dtype=float),
        gains=np.asarray(selection.gains, dtype=float),
        copies=copies,
        links=links,
        weight_steps=selection.weight_steps,
    )


def _describe_defect(
    selection: object, pool_size: int, top_n: int | None, limits: Limits
) -> str | None:
    if not isinstance(selection, Selection):
        return f"a {type(selection).__name__} instead of a Selection"
    indices, weights, gains = map(
        np.asarray, (selection.indices, selection.weights, selection.gains)
    )
    if indices.ndim != 1 or not indices.shape == weights.shape == gains.shape:
        return "indices, weights and gains that are not lists of one length"
    if len(indices) == 0:
        return None
    pairs = [*selection.copies.items(), *selection.links.items()]
    all_indices = np.array([*indices, *(index for pair in pairs for index in pair)])
    if (
        all_indices.dtype.kind not in "iu"
        or all_indices.min() < 0
        or all_indices.max() >= pool_size
    ):
        return f"indices that are not whole numbers from 0 to {pool_size - 1}"
    if len(set(indices.tolist())) < len(indices):
        return "the same passage twice"
    if len(indices) > count_slots(pool_size, top_n, budgeted=True):
        return f"{len(indices)} passages, more than top_n"
    if limits.document_ids is not None and limits.max_per_document is not None:
        document_counts = np.bincount(limits.document_ids[indices.astype(np.int64)])
        if document_counts.max() > limits.max_per_document:
            return "more passages of one document than max_per_document"
    if not (weights > 0).all() or abs(weights.sum() - 1) > 1e-6 or not np.isfinite(gains).all():
        return "weights that are not positive with a sum of 1, or gains that are not finite"
    return None
