"""Search again for what the selection lacks, and add the results to the candidates."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pondera.context import FollowUp
from pondera.core.candidate import parse_candidates
from pondera.core.keywords import Known
from pondera.pipeline.query_generation import (
    FollowUpQuery,
    generate_follow_up_queries,
    generate_history_query,
)
from pondera.pipeline.runner import AsyncSearchError, Runner
from pondera.pipeline.scoring import is_pointwise_scorer
from pondera.pipeline.scoring_quota import MAX_HISTORY_RESULTS, count_allowed_results
from pondera.pipeline.stages import run_stages
from pondera.pipeline.state import QueryState, QuestionTask
from pondera.runtime.cancellation import DeadlineExceeded
from pondera.text.cleaning import is_blank

_log = logging.getLogger(__name__)


class SearchResult(NamedTuple):
    """One passage that the caller's search function returned."""

    rank: int
    metadata: Any = None
    source: Any = None
    prior: Any = None
    remote_text: str | None = None


def search_with_history(state: QueryState, runner: Runner) -> None:
    """Add results for the turn with its history. "And for contractors?" finds little alone."""
    search = state.request.search
    if search is not None and (query := generate_history_query(state)):
        _run_search(state, search, query, MAX_HISTORY_RESULTS, runner)


def run_follow_ups(state: QueryState, runner: Runner) -> None:
    """Search and select again, until no search is worth making or none is allowed."""
    search = state.request.search
    if search is None or state.config.top_n == 0 or state.failure:
        return
    while queries := generate_follow_up_queries(state):
        is_billed = state.main_question.by_scorer and not is_pointwise_scorer(state.models, runner)
        search_count, tasks = len(state.searches), dict[QuestionTask, None]()
        for query in queries:
            if not (max_results := count_allowed_results(state.searches, is_billed=is_billed)):
                break
            follow_up = _run_search(state, search, query, max_results, runner)
            if follow_up.found:
                tasks[QuestionTask(state, query.question)] = None
            if follow_up.error:
                break  # the next search would most likely fail in the same way
        if len(state.searches) == search_count:
            return
        run_stages(list(tasks), runner)


def _run_search(
    state: QueryState,
    search: Callable[[str], Any],
    query: FollowUpQuery,
    max_results: int,
    runner: Runner,
) -> FollowUp:
    """Make one search, add its results, and append its record to `state.searches`."""
    try:
        results = runner.search(search, query.text)
    except AsyncSearchError:
        raise
    except DeadlineExceeded:
        state.searches.append(_describe_failure(query, TimeoutError("the deadline passed")))
        raise
    except Exception as error:
        state.searches.append(_describe_failure(query, error))
    else:
        state.searches.append(_add_results(state, query, _parse_results(results), max_results))
    return state.searches[-1]


def _add_results(
    state: QueryState, query: FollowUpQuery, results: dict[str, SearchResult], max_results: int
) -> FollowUp:
    candidates = state.candidates
    existing_texts = {record.original for record in candidates.records}
    new_texts = [text for text in results if text not in existing_texts][:max_results]
    new_results, median_prior = [results[text] for text in new_texts], state.request.median_prior
    keywords = Known(
        metadata=[result.metadata for result in new_results],
        sources=[result.source for result in new_results],
        priors=[median_prior if result.prior is None else result.prior for result in new_results],
        remote_texts=[results[text].remote_text or text for text in new_texts],
    )
    try:
        new_indices = candidates.add_search_results(parse_candidates(new_texts, keywords))
    except ValueError as error:
        return _describe_failure(query, error)
    for question in {state.main_question, *state.sub_questions}:
        question.resize_arrays()
        if question is not query.question:
            question.exclude_candidates(new_indices)  # only the searching question scores them
    unranked = SearchResult(rank=len(candidates))
    ranks = np.array([results.get(record.original, unranked).rank for record in candidates.records])
    query.question.record_search(ranks, query.purpose)
    places = tuple(ranks[new_indices].tolist())
    return FollowUp(query=query.public_text, found=tuple(new_indices), places=places)


def _describe_failure(query: FollowUpQuery, error: Exception) -> FollowUp:
    error_type = type(error).__name__
    _log.warning("A follow-up search failed with %s.", error_type)
    # An error's message may quote the search, and so the history.
    description = repr(error) if query.text == query.public_text else error_type
    return FollowUp(query=query.public_text, error=description)


def _parse_results(results: Any) -> dict[str, SearchResult]:
    """The first result for each distinct text."""
    if isinstance(results, str):
        raise TypeError("search must return a list of passages, got a string.")
    parsed: dict[str, SearchResult] = {}
    for rank, result in enumerate(results):
        match (result,) if isinstance(result, str) else result:
            case (str(text), *details) if len(details) < len(SearchResult._fields):
                if not is_blank(text):
                    parsed.setdefault(text, SearchResult(rank, *details))
            case _:
                raise TypeError(
                    "search must return texts, or pairs of a text and its metadata, got "
                    f"{type(result).__name__}."
                )
    return parsed
