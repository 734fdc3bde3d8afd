"""Refuse caller-supplied vectors from another model, and distances passed as scores."""

import numpy as np

from pondera.core.question import QuestionState
from pondera.models.loading import DEFAULT_EMBEDDER
from pondera.pipeline.embedding import embed_candidates, embed_texts, is_same_vector, match_embedder
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QueryState, QuestionTask

# Scores whose correlation with the cosines is below these bounds are taken for distances.
_MIN_CORRELATION_IF_ASCENDING = -0.3  # where the scores ascend down the list, as distances do
_MIN_CORRELATION_IN_ANY_ORDER = -0.8
_MIN_PASSAGES_IN_ANY_ORDER = 8  # fewer passages can correlate that strongly by chance


def validate_caller_values(state: QueryState, runner: Runner) -> None:
    """Raise a `ValueError` if the caller's vectors or retriever scores are unusable."""
    _check_vector_space(state, runner)
    question = state.main_question
    if question.has_logits and not question.by_scorer:
        task = QuestionTask(state, question)
        embed_candidates({task: np.flatnonzero(state.candidates.usable)}, runner)
        _check_scores_are_not_distances(question)


def _check_vector_space(state: QueryState, runner: Runner) -> None:
    """If only the query's or only the passages' vectors are given, they must be the embedder's.

    Vectors that come with an explicit embedder are assumed to be its own.
    """
    question, passage_vectors = state.main_question, state.candidates.window_vectors
    query_vector = question.question_vector
    has_one_side = bool(passage_vectors) != (query_vector is not None)
    if state.models.embedder != DEFAULT_EMBEDDER or not has_one_side:
        return
    if query_vector is None:
        keyword, is_valid = "embeddings", match_embedder(state, passage_vectors, runner)
    else:
        (windows,) = embed_texts([(state, question.embedded_text)], "query", runner)
        keyword, is_valid = "query_embedding", is_same_vector(windows[0], query_vector)
    if not is_valid:
        remedy = (
            "The history has to be embedded too, so"
            if question.history_excerpt
            else "Give both embeddings and query_embedding, or"
        )
        raise ValueError(
            f"{keyword} did not come from the default embedder, {DEFAULT_EMBEDDER}. {remedy} pass "
            "the model that made them as embedder=."
        )


def _check_scores_are_not_distances(question: QuestionState) -> None:
    usable = question.candidates.usable
    scores, cosines = question.logits[usable], question.cosines[usable]
    if len(scores) < 3 or not (np.ptp(scores) and np.ptp(cosines)):
        return
    if (np.diff(scores) >= 0).all():
        min_correlation = _MIN_CORRELATION_IF_ASCENDING
    elif len(scores) >= _MIN_PASSAGES_IN_ANY_ORDER:
        min_correlation = _MIN_CORRELATION_IN_ANY_ORDER
    else:
        return
    if np.corrcoef(scores, cosines)[0, 1] < min_correlation:
        raise ValueError(
            "The retriever's scores look like distances: the nearer a passage is to the query, the "
            "lower its score. Higher must be better, so negate them or request similarities."
        )
