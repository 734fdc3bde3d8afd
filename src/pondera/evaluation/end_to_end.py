"""Evaluations that need live models: follow-up searches and two-part questions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pondera.context import Context
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.evaluation.cases import Case, ContextSummary, Progress, no_progress
from pondera.evaluation.comparison import sort_by_rank
from pondera.evaluation.data.datasets import Corpus
from pondera.evaluation.joining import join
from pondera.evaluation.metrics import compute_context_metrics
from pondera.evaluation.report import Report, get_reference_name
from pondera.files.index import EXTRA_SEARCH_RESULTS
from pondera.methods.top_k import TopK
from pondera.selector import ContextSelector
from pondera.support.checks import check_count
from pondera.text.tokens import estimate_tokens

# Row names in the report.
_FOLLOW_UP_ROW = "follow-ups"
_LARGER_POOL_ROW = "pool as large"
_ID_KEY = "pondera_corpus_id"

_PassagesByRow = Mapping[str, Sequence[tuple[str, str]]]
"""For each row of a report, the id and text of every passage in one query's context."""


def evaluate_follow_ups(
    corpus: Corpus,
    *,
    limit: int | None = None,
    top_n: int = DEFAULT_TOP_N,
    progress: Progress = no_progress,
) -> Report:
    """Compare the default with follow-up searches against one pool of the same total size.

    Args:
        corpus: the BEIR dataset to retrieve from.
        limit: the maximum number of queries.
        top_n: the size of every context.
        progress: the progress reporter.
    """
    selectors, cases = (
        _create_selectors(corpus, top_n),
        [case for case in corpus.cases(limit) if case.labels],
    )
    default, results = selectors["default"], []
    for case in progress(cases, "Following up"):
        context = _select_with_search(default, corpus, case)
        found_count = sum(len(search.found) for search in context.searches)
        rows = {
            _FOLLOW_UP_ROW: _get_ids_and_texts(case, context),
            _LARGER_POOL_ROW: _select_passages(default, _extend_pool(corpus, case, found_count)),
        }
        results.append(
            rows | {name: _select_passages(selector, case) for name, selector in selectors.items()}
        )
    return _build_report(cases, results, top_n, _LARGER_POOL_ROW)


def evaluate_parts(
    corpus: Corpus,
    *,
    limit: int | None = None,
    top_n: int = DEFAULT_TOP_N,
    progress: Progress = no_progress,
) -> Report:
    """Evaluate pairs of questions joined into one query.

    The metric `both` is the fraction of contexts with a relevant passage for each question.

    Args:
        corpus: the BEIR dataset to retrieve from.
        limit: the maximum number of queries.
        top_n: the size of every context.
        progress: the progress reporter.
    """
    selectors = _create_selectors(corpus, top_n)
    questions = [case for case in corpus.folder.get_questions() if case.labels][:limit]
    # Adjacent questions often share a passage, so the two halves of the file are paired.
    pairs = zip(questions[: len(questions) // 2], questions[len(questions) // 2 :], strict=False)
    disjoint_pairs = [pair for pair in pairs if not pair[0].labels.keys() & pair[1].labels.keys()]
    if not disjoint_pairs:
        raise ValueError("Joining needs two questions with different relevant passages.")
    cases, results = [], []
    for index, (first, second) in enumerate(progress(disjoint_pairs, "Asking two at once")):
        joined = replace(
            first,
            query=join([first.query, second.query], index),
            labels={**first.labels, **second.labels},
            aspects=[frozenset(first.labels), frozenset(second.labels)],
            answers=(),
            own_ids=first.own_ids | second.own_ids,
        )
        cases.append(case := corpus.retrieved(joined))
        results.append(
            {name: _select_passages(selector, case) for name, selector in selectors.items()}
        )
    report = _build_report(cases, results, top_n, list(selectors)[-1])
    values = {
        name: {"both": (metrics["aspects"] == 1).astype(np.float64), **metrics}
        for name, metrics in report.values.items()
    }
    return replace(report, values=values)


def _create_selectors(corpus: Corpus, top_n: int) -> dict[str, ContextSelector]:
    check_count("top_n", top_n)
    default = replace(corpus.store, top_n=top_n)
    reference = get_reference_name(default.config.models.scorer is not None)
    return {"default": default, reference: replace(default, method=TopK())}


def _select_with_search(selector: ContextSelector, corpus: Corpus, case: Case) -> Context:
    def search(query: str) -> list[tuple[str, dict[str, Any]]]:
        retrieved_case = corpus.retrieved(case, len(case.ids) + EXTRA_SEARCH_RESULTS, query)
        rows = zip(
            retrieved_case.ids, retrieved_case.texts, _get_metadata(retrieved_case), strict=True
        )
        return [(text, {**metadata, _ID_KEY: passage_id}) for passage_id, text, metadata in rows]

    context = selector.select(
        case.query, case.texts, metadata=case.metadata, history=case.history, search=search
    )
    if errors := [follow_up.error for follow_up in context.searches if follow_up.error]:
        raise ValueError(f"A follow-up search failed: {errors[0]}")
    return context


def _extend_pool(corpus: Corpus, case: Case, count: int) -> Case:
    """Return `case` with the next `count` first-stage results appended to its pool."""
    deeper_case, existing_texts = corpus.retrieved(case, 2 * len(case.ids) + count), set(case.texts)
    new_indices = [
        index for index, text in enumerate(deeper_case.texts) if text not in existing_texts
    ][:count]
    return replace(
        case,
        ids=[*case.ids, *(deeper_case.ids[index] for index in new_indices)],
        texts=[*case.texts, *(deeper_case.texts[index] for index in new_indices)],
        metadata=case.metadata
        and [*case.metadata, *(_get_metadata(deeper_case)[index] for index in new_indices)],
    )


def _get_metadata(case: Case) -> Sequence[Mapping[str, Any]]:
    return case.metadata or [{}] * len(case.ids)


def _select_passages(selector: ContextSelector, case: Case) -> list[tuple[str, str]]:
    return _get_ids_and_texts(case, case.deployed(selector))


def _get_ids_and_texts(case: Case, context: Context) -> list[tuple[str, str]]:
    passages, pool_size = sort_by_rank(context), len(case.ids)
    return [
        (
            case.ids[passage.index] if passage.index < pool_size else passage.metadata[_ID_KEY],
            passage.text,
        )
        for passage in passages
    ]


def _build_report(
    cases: Sequence[Case], results: Sequence[_PassagesByRow], top_n: int, reference: str
) -> Report:
    """Build the report, extending each pool with the passages selected from outside it."""
    extended_cases, rankings = [], {name: list[list[int]]() for name in results[0]}
    for case, rows in zip(cases, results, strict=True):
        original_pool = zip(case.ids, case.texts, strict=True)
        pool = list(
            dict.fromkeys([*original_pool, *(pair for row in rows.values() for pair in row)])
        )
        ids, texts = zip(*pool, strict=True)
        extended_cases.append(
            replace(case, ids=ids, texts=texts, metadata=None, logits=None, embeddings=None)
        )
        for name, row in rows.items():
            rankings[name].append(list(map(pool.index, row)))
    contexts = {
        name: [
            ContextSummary(ranking, sum(estimate_tokens(case.texts[index]) for index in ranking))
            for case, ranking in zip(extended_cases, row, strict=True)
        ]
        for name, row in rankings.items()
    }
    values = {
        name: compute_context_metrics(extended_cases, row, top_n) for name, row in contexts.items()
    }
    return Report(extended_cases, top_n, rankings, contexts, values, reference)
