"""A query's sub-questions: the caller's `parts`, or those that its wording has."""

from collections.abc import Sequence

import numpy as np

from pondera.core.question import QuestionState
from pondera.core.selection import Selection
from pondera.pipeline.state import QueryState
from pondera.support.arrays import Mask
from pondera.text.questions import PART_BOUNDARY, parse_comparison, split_clauses
from pondera.text.terms import extract_terms

_MIN_MENTION_FRACTION = 0.6  # a passage with more of an item's terms mentions that item


def add_named_sub_questions(state: QueryState) -> None:
    """Create the sub-questions that the caller passed as `parts`."""
    texts = state.request.sub_questions or ()
    state.sub_questions = list(map(state.main_question.create_sub_question, texts))


def add_sub_questions(state: QueryState) -> None:
    """Set `state.sub_questions`, for a method that has selected for the whole query first."""
    config, question = state.config, state.main_question
    if not config.traits.splits_questions:
        return  # `prepare_queries` has added the caller's parts, which replace the query
    if state.request.sub_questions is not None:
        add_named_sub_questions(state)
    elif config.split_questions and state.has_work and PART_BOUNDARY.search(question.text):
        clauses = list(map(question.create_sub_question, split_clauses(question.text)))
        state.sub_questions = clauses or _split_by_item(question, state.selections[question])


def _split_by_item(question: QuestionState, selection: Selection) -> list[QuestionState]:
    """One sub-question for each item of a question such as "sales in Q2 and Q3".

    The question is split only if its first selected passages leave an item out.
    """
    if (comparison := parse_comparison(question.text)) is None or not len(selection.indices):
        return []
    mentions = _find_mentions(question, comparison.items)
    leading_mentions = mentions[selection.indices[: len(comparison.items)]]
    if leading_mentions.all(axis=1).any():
        if not comparison.contrasts:
            return []  # one passage has the items as a pair
    elif leading_mentions.any(axis=0).all():
        return []
    sole_mentions = mentions & (mentions.sum(axis=1, keepdims=True) == 1)
    if not sole_mentions.any() or (mentions.any(axis=0) & ~sole_mentions.any(axis=0)).any():
        return []  # the pool has the items only together
    # To a scorer, the answer for one item looks much like the answer for another.
    return [
        question.create_sub_question(
            text, excluded_indices=np.flatnonzero(mentions.any(axis=1) & ~item_mentions).tolist()
        )
        for text, item_mentions in zip(comparison.parts, mentions.T, strict=True)
    ]


def _find_mentions(question: QuestionState, items: Sequence[str]) -> Mask:
    """A row for each candidate and a column for each item: whether its text or labels have it."""
    statistics = question.term_statistics
    item_ids = [set(terms.ids.tolist()) for terms in extract_terms(items)]
    passage_ids = (
        {*text_terms.ids.tolist(), *label_terms.ids.tolist()}
        for text_terms, label_terms in zip(
            statistics.passage_terms, statistics.label_terms[1:], strict=True
        )
    )
    return np.array(
        [
            [len(ids & item) > _MIN_MENTION_FRACTION * len(item) for item in item_ids]
            for ids in passage_ids
        ]
    )
