"""The selection after a deadline, from the scores that were computed before it.

Under overload many calls reach their deadline together, so its cost is bounded.
"""

import numpy as np

from pondera.core.capacity import SelectionCapacity
from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.support.arrays import Floats, argsort_descending, normalize_sum
from pondera.text.postings import TermIndex
from pondera.text.terms import extract_terms

_UNSCORED_RELEVANCE = 0.01  # a scored passage with less ranks after the unscored ones
_RANK_PENALTY = 0.15  # in units of BM25, times the logarithm of the retriever's rank
_MAX_INDEXED_CHARACTERS = 200_000  # of the whole pool; each passage gets an equal share


def select_from_partial_scores(
    question: QuestionState, top_n: int | None, limits: Limits
) -> Selection:
    """The scorer's order, and then the unscored passages by the best available estimate."""
    texts = question.candidates.texts
    capacity = SelectionCapacity(question.candidates.unseen & question.eligible, top_n, limits)
    capacity.filter_by_relevance(np.nan_to_num(question.relevance))
    relevance = np.nan_to_num(question.relevance, nan=_UNSCORED_RELEVANCE)
    if question.has_logits and not question.by_scorer:
        order = argsort_descending(question.logits)
    else:
        has_prefilter_logits = not np.isnan(question.prefilter_logits).all()
        order = argsort_descending(
            question.prefilter_logits
            if has_prefilter_logits
            else estimate_scores_without_models(question)
        )
        order = order[argsort_descending(relevance[order])]
    first_index_by_text: dict[str, int] = {}
    for index in order[capacity.available[order]].tolist():
        first_index_by_text.setdefault(texts[index], index)
    indices = capacity.fill(np.array(list(first_index_by_text.values()), dtype=np.int64))
    selected_by_text = {texts[index]: index for index in indices.tolist()}
    return Selection(
        indices=indices,
        weights=normalize_sum(relevance[indices]),
        gains=relevance[indices],
        copies={
            index: selected_by_text[text]
            for index, text in enumerate(texts)
            if selected_by_text.get(text, index) != index
        },
        reasons=dict.fromkeys(indices.tolist(), "the best of what was known in time"),
    )


def estimate_scores_without_models(question: QuestionState) -> Floats:
    """BM25 on the start of each passage, less a penalty for the retriever's rank."""
    candidates = question.candidates
    max_length = _MAX_INDEXED_CHARACTERS // max(len(candidates), 1)
    texts = [text[:max_length] for text in candidates.titled_texts]
    query_terms, *passage_terms = extract_terms([question.text, *texts])
    is_ranked = candidates.request.ranked is not False
    penalties = _RANK_PENALTY * is_ranked * np.log1p(question.retriever_ranks)
    return np.asarray(TermIndex(query_terms, passage_terms).bm25() - penalties)
