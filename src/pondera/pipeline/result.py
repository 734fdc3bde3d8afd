"""From the questions' selections to the `Context` that the caller gets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pondera.context import Context, Part
from pondera.core.question import QuestionResult, QuestionState
from pondera.core.selection import Selection
from pondera.methods.confidence import WEAK_LOGIT
from pondera.passage import Passage
from pondera.pipeline.budget import TokenBudget, rescale_weights, update_limits
from pondera.pipeline.dropped import build_dropped, find_drop_reasons
from pondera.pipeline.merge import MIN_ANSWERED_CONFIDENCE, merge_selections
from pondera.pipeline.notices import collect_notices
from pondera.pipeline.partial_ranking import select_from_partial_scores
from pondera.pipeline.passages import build_passages, compute_confidence
from pondera.pipeline.reading_order import sort_for_reading
from pondera.pipeline.runner import Runner
from pondera.pipeline.shortfalls import ShortfallFinder, find_best_match
from pondera.pipeline.state import QueryState
from pondera.pipeline.sub_questions import add_named_sub_questions
from pondera.prompt import NOTHING_SHOWN, format_shortfall
from pondera.text.containment import contains_sentences

_MIN_EXCERPT_RELEVANCE = 0.5  # a passage from within the best one that has this much replaces it


def build_context(state: QueryState, runner: Runner) -> Context:
    """Merge the selections, fit the budget, compute the confidence, and say what is missing."""
    config = state.config
    update_limits(state, runner)
    result, served_indices = _merge_results(state, _collect_results(state))
    passages = build_passages(*result)
    budget = config.budget and TokenBudget(state, config.budget, runner, result.selection.copies)
    oversized_index = None
    if budget:
        passages, oversized_index = _fit_budget(state, result, passages, budget)
    if served_indices:
        passages = [
            replace(passage, parts=_list_served_parts(passage, served_indices))
            for passage in passages
        ]

    drop_reasons = find_drop_reasons(state, result, passages)
    fitted_indices = {passage.index for passage in passages}
    fitted_indices |= {index for index, reason in drop_reasons.items() if reason == "copy"}
    parts = _build_parts(state, passages, result.selection)
    confidence = _compute_query_confidence(state, parts, passages, result.selection)
    if confidence < config.min_confidence:
        drop_reasons |= dict.fromkeys(fitted_indices, "below min_confidence")
        passages, parts = [], [replace(part, passages=(), answered=False) for part in parts]

    shortfalls = ShortfallFinder(state, fitted_indices, runner.timed_out)
    parts = [
        part
        if part.answered and not shortfalls.is_best_match_seen(question)
        else replace(part, shortfall=shortfalls.find_shortfall(question))
        for part, question in zip(parts, state.sub_questions, strict=True)
    ]
    closing = _build_closing_lines(shortfalls, result.question, parts, passages, oversized_index)
    if budget and closing and not budget.fits(passages, closing):
        closing = ""
    return Context(
        query=state.request.original_query,
        passages=tuple(sort_for_reading(state.candidates, passages, config.style)),
        dropped=build_dropped(result, drop_reasons),
        confidence=confidence,
        parts=tuple(parts),
        lacking=closing,
        is_weak=bool(passages) and shortfalls.are_all_matches_weak(result.question, confidence),
        notices=collect_notices(state, timed_out=runner.timed_out, oversized_index=oversized_index),
        searches=tuple(state.searches),
        timed_out=runner.timed_out,
        passes=dict(state.passes),
        style=config.style,
    )


def _collect_results(state: QueryState) -> list[QuestionResult]:
    """A result for each question. After a deadline or a failure, some have no selection yet."""
    if not state.request.sub_questions:
        state.sub_questions = [q for q in state.sub_questions if q in state.selections]
    elif not state.sub_questions:
        add_named_sub_questions(state)
    return [
        QuestionResult(
            question,
            state.selections.get(question)
            or select_from_partial_scores(question, state.config.top_n, state.limits),
        )
        for question in state.questions
    ]


def _merge_results(
    state: QueryState, results: Sequence[QuestionResult]
) -> tuple[QuestionResult, list[list[int]]]:
    """One result for the query, and for each sub-question the passages that serve it."""
    if not state.sub_questions:
        return results[0], []
    selection, served_indices = merge_selections(state, results)
    combined = state.main_question.combine_with([result.question for result in results])
    return QuestionResult(combined, selection), served_indices[state.selects_for_main_question :]


def _fit_budget(
    state: QueryState, result: QuestionResult, selected: list[Passage], budget: TokenBudget
) -> tuple[list[Passage], int | None]:
    """The passages that fit, and the index of the best match if that does not."""
    question, anchor = result.question, result.selection.anchor
    passages = budget.fit(selected, anchor)
    if (oversized_index := _find_oversized_best_match(state, question, selected, passages)) is None:
        return passages, None
    # The prompt must say so, and an unrelated passage must not take the best match's weight.
    if question.by_scorer and question.logits[oversized_index] >= WEAK_LOGIT:
        plausible = [p for p in passages if not question.logits[p.index] < WEAK_LOGIT]
        passages = rescale_weights(plausible, passages)
    selected = [p for p in selected if any(p.index == kept.index for kept in passages)]
    selected = rescale_weights(selected, passages)
    return budget.fit(selected, anchor, format_shortfall("no room")), oversized_index


def _find_oversized_best_match(
    state: QueryState, question: QuestionState, selected: list[Passage], fitted: list[Passage]
) -> int | None:
    fitted_indices, limits = {passage.index for passage in fitted}, state.limits
    if selected and selected[0].index not in fitted_indices:
        return selected[0].index
    if limits.costs is None or (best_index := find_best_match(question)) is None:
        return None
    is_oversized = (
        limits.costs[best_index] > limits.tokens
        and state.candidates.unseen[best_index]
        and question.relevance[best_index] >= limits.min_relevance
    )
    has_excerpt = is_oversized and any(
        passage.relevance > _MIN_EXCERPT_RELEVANCE
        and contains_sentences(state.candidates.texts[best_index], passage.text)
        for passage in fitted
    )
    return best_index if is_oversized and not has_excerpt else None


def _list_served_parts(passage: Passage, served_indices: list[list[int]]) -> tuple[int, ...]:
    return tuple(part for part, indices in enumerate(served_indices) if passage.index in indices)


def _build_parts(state: QueryState, passages: list[Passage], selection: Selection) -> list[Part]:
    parts = []
    for part_index, question in enumerate(state.sub_questions):
        served = [passage for passage in passages if part_index in passage.parts]
        confidence = compute_confidence(state, question, served, selection)
        parts.append(
            Part(
                question=question.text,
                passages=tuple(passage.index for passage in served),
                confidence=0.0 if _has_no_model(state) else confidence,
                answered=confidence >= MIN_ANSWERED_CONFIDENCE,
            )
        )
    return parts


def _compute_query_confidence(
    state: QueryState, parts: list[Part], passages: list[Passage], selection: Selection
) -> float:
    if _has_no_model(state):
        return 0.0
    if state.request.sub_questions:
        return float(np.mean([part.confidence for part in parts]))
    # A detected split may be wrong, so none of its parts can lower the confidence.
    main_confidence = compute_confidence(state, state.main_question, passages, selection)
    return max([main_confidence, *(part.confidence for part in parts)])


def _has_no_model(state: QueryState) -> bool:
    """Term matching replaced both models, so nothing is known of how well the passages match."""
    return "embedder" in state.models.lacking and not state.main_question.by_scorer


def _build_closing_lines(
    shortfalls: ShortfallFinder,
    question: QuestionState,
    parts: list[Part],
    passages: list[Passage],
    oversized_index: int | None,
) -> str:
    """The prompt's last lines. Beside passages, they state only facts, and never discredit them.

    A detected sub-question may be no question at all, so the prompt never names one.
    """
    if _has_no_model(shortfalls.state):
        return "" if passages else NOTHING_SHOWN
    if shortfalls.state.request.sub_questions:
        return "\n".join(
            format_shortfall(part.shortfall, part.question)
            for part in parts
            if part.shortfall and (not passages or part.shortfall in ("no room", "already shown"))
        )
    if oversized_index is not None:
        return format_shortfall("no room")
    if not passages or shortfalls.is_best_match_seen(question):
        return format_shortfall(shortfalls.find_shortfall(question))
    return ""
