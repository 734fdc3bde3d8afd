"""Whether a turn needs its history. No list of pronouns is used, so it works in any language."""

from collections.abc import Sequence

import numpy as np

from pondera.core.question import QuestionState
from pondera.core.scales import Scales
from pondera.methods.confidence import WEAK_LOGIT
from pondera.pipeline.embedding import embed_candidates, embed_texts
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QueryState, QuestionTask
from pondera.support.arrays import Floats, Ints, Mask, argsort_descending
from pondera.text.terms import extract_private_terms, extract_terms

_MIN_STANDALONE_TERMS = 4  # a shorter turn, such as "And for contractors?", keeps its history
_MAX_UNRELATED_COSINE = 0.08  # a turn is near 0 to an unrelated history, and near 0.35 to its own
# A change of topic: by how much the turn's best match must lead the passages on the old topic.
_MIN_LOGIT_LEAD = 1.0
_MIN_COSINE_LEAD = 0.15
_MIN_MATCH_COSINE = 0.3  # a turn with no topic, such as "Why is that?", is this near to no passage
_MIN_OLD_TOPIC_COSINE = 0.25  # of a passage to the turn with its history
_COSINE_CHECK_CANDIDATES = 10  # the scorer's best, which are embedded for that check


def find_standalone_queries(states: Sequence[QueryState], runner: Runner) -> list[QueryState]:
    """The turns that are complete by themselves, and on another topic than their history."""
    complete_states = [
        state
        for state in states
        if state.uses_history
        and len(extract_terms([state.request.query])[0].ids) >= _MIN_STANDALONE_TERMS
    ]
    inputs = [
        (state, text)
        for state in complete_states
        for text in (state.request.query, state.request.history.excerpt)
    ]
    vectors = [windows[0] for windows in embed_texts(inputs, "query", runner)]
    return [
        state
        for state, turn, history in zip(complete_states, vectors[::2], vectors[1::2], strict=True)
        if (state.scales or Scales()).map_cosine(turn @ history) < _MAX_UNRELATED_COSINE
    ]


def drop_history_by_logits(question: QuestionState) -> None:
    """Ignore the history if the scorer's best match for the turn is about something else.

    That passage shares no term with the history, and leads every passage that does.
    """
    if not _is_scored_turn(question) or _has_only_weak_logits(question):
        return
    index = question.term_statistics.index
    history_ids = extract_private_terms(question.history_excerpt).ids
    is_history_term = np.isin(index.ids, history_ids) * (1 - index.in_query)
    is_on_old_topic = question.scored & (index.sum_per_passage(is_history_term) > 0)
    logits = np.where(question.scored, question.logits, -np.inf)
    if _is_topic_change(question, logits, is_on_old_topic, _MIN_LOGIT_LEAD):
        question.drop_history()


def drop_history_by_cosines(tasks: Sequence[QuestionTask], runner: Runner) -> list[QuestionTask]:
    """The same by the embedder, where the scorer finds no match. Returns the tasks it changed.

    The scorer misses a paraphrase, such as "The gym is free" for "And where can I work out?".
    """
    tasks = [
        task
        for task in tasks
        if _is_scored_turn(task.question)
        and _has_only_weak_logits(task.question)
        and task.question.question_vector is not None  # None if the method embeds nothing
    ]
    embed_candidates({task: _find_best_scored(task.question) for task in tasks}, runner)
    turns = embed_texts([(state, question.text) for state, question in tasks], "query", runner)
    changed_tasks = []
    for task, (turn_vector, *_) in zip(tasks, turns, strict=True):
        question, scales = task.question, task.state.scales or Scales()
        cosines = np.full(len(question.candidates), -np.inf)
        for index in np.flatnonzero(question.scored & ~np.isnan(question.cosines)).tolist():
            windows = question.candidates.window_vectors[index]
            if windows.shape[1] == len(turn_vector):
                cosines[index] = scales.map_cosine((windows @ turn_vector).max())
        is_on_old_topic = question.cosines >= _MIN_OLD_TOPIC_COSINE
        if cosines.max() >= _MIN_MATCH_COSINE and _is_topic_change(
            question, cosines, is_on_old_topic, _MIN_COSINE_LEAD
        ):
            question.drop_history()
            changed_tasks.append(task)
    return changed_tasks


def _is_scored_turn(question: QuestionState) -> bool:
    return bool(question.history_excerpt and question.by_scorer and question.scored.any())


def _has_only_weak_logits(question: QuestionState) -> bool:
    return bool(question.logits[question.scored].max() < WEAK_LOGIT)


def _find_best_scored(question: QuestionState) -> Ints:
    order = argsort_descending(question.logits)
    return order[question.scored[order]][:_COSINE_CHECK_CANDIDATES]


def _is_topic_change(
    question: QuestionState, scores: Floats, is_on_old_topic: Mask, min_lead: float
) -> bool:
    """Whether the turn's best match by `scores` leads every passage on the old topic.

    After "And how do I book it?", a passage on any topic can lead by the word "book". So the lead
    counts only if no passage on the old topic has the turn's terms that the best match has.
    """
    if not is_on_old_topic.any() or scores.max() <= scores[is_on_old_topic].max() + min_lead:
        return False
    statistics = question.term_statistics
    best_terms = statistics.passage_terms[int(scores.argmax())]
    matched_ids = np.intersect1d(best_terms.ids, statistics.query_terms.ids)
    is_matched = np.isin(statistics.index.ids, matched_ids)
    match_counts = statistics.index.sum_per_passage(is_matched.astype(float))
    return not (len(matched_ids) and (match_counts[is_on_old_topic] == len(matched_ids)).any())
