"""Signals from the scorer, the embedder and the retriever."""

import numpy as np

from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Floats, Mask

# These scale a signal to a range of about 1, so that the fit's penalty treats all alike.
_LOGIT_SCALE = 1 / 4
_COSINE_SCALE = 8.0
_UNEMBEDDED_COSINE_GAP = 0.05  # below the lowest cosine of the candidates that were embedded
_MAX_LOGIT = 20.0  # a probability of 1 would otherwise outweigh every other signal


def compute_logit(inputs: SignalInputs) -> Floats:
    """The logit. For a claim, high ones are discounted, since such passages only restate it."""
    logits = np.fmin(np.fmax(inputs.logits, -_MAX_LOGIT), _MAX_LOGIT)
    return np.asarray(_LOGIT_SCALE * (logits - inputs.claim_probability * np.logaddexp(0, logits)))


def compute_rank(inputs: SignalInputs) -> Floats:
    """The scorer's rank, which separates the close logits at the top."""
    return np.asarray(-np.log1p(inputs.ranks) * (1 - inputs.claim_probability))


def compute_cosine(inputs: SignalInputs) -> Floats:
    """The cosine to the question, in proportion to the scorer's uncertainty."""
    question = inputs.question
    if question.has_logits and question.history_excerpt:
        return np.zeros(len(question.cosines))  # `compute_history_cosine` replaces it
    cosines = _subtract_mean(question.cosines, inputs.embedded_mask)
    return _COSINE_SCALE * inputs.uncertainty * cosines


def compute_history_cosine(inputs: SignalInputs) -> Floats:
    """The cosine to the turn with its history, which the scorer does not read."""
    question, embedded_mask = inputs.question, inputs.embedded_mask
    if not (question.history_excerpt and embedded_mask.any()):
        return np.zeros(len(embedded_mask))
    cosines = _subtract_mean(question.cosines, embedded_mask)
    return _COSINE_SCALE * np.where(embedded_mask, cosines, cosines.min() - _UNEMBEDDED_COSINE_GAP)


def compute_statement_cosine(inputs: SignalInputs) -> Floats:
    """The cosine again, for a query that is no question. Scorers are trained on questions."""
    return np.zeros(len(inputs.logits)) if inputs.is_question else compute_cosine(inputs)


def compute_retriever_rank(inputs: SignalInputs) -> Floats:
    """The retriever's rank, unless the caller stated that the pool has no order."""
    is_ranked = inputs.question.candidates.request.ranked is not False
    return np.asarray(-np.log1p(inputs.question.retriever_ranks) * is_ranked)


def compute_bm25(inputs: SignalInputs) -> Floats:
    """BM25, with the pool's own term statistics."""
    return inputs.terms.index.bm25()


def _subtract_mean(values: Floats, mask: Mask) -> Floats:
    """Within `mask`, each value less their mean; outside it, 0."""
    return np.where(mask, values - values[mask].mean(), 0.0) if mask.any() else np.zeros(len(mask))
