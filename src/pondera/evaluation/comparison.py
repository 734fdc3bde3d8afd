"""Run selection methods on the same cases and compare each with the cross-encoder."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pondera.context import Context
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.evaluation.baselines import Baseline
from pondera.evaluation.cases import Case, ContextSummary, Progress, no_progress
from pondera.evaluation.metrics import (
    RANKING_DEPTH,
    compute_context_metrics,
    compute_ranking_metrics,
)
from pondera.evaluation.report import MARKED_REFERENCE, REFERENCE, Report, get_reference_name
from pondera.methods.base import Method
from pondera.methods.infomax import InfoMax
from pondera.methods.jko import JKO
from pondera.methods.linked import LinkedInfoMax
from pondera.methods.top_k import TopK
from pondera.passage import Passage
from pondera.selector import ContextSelector
from pondera.support.checks import check_count
from pondera.text.tokens import estimate_tokens

_PONDERA_ROWS = ("tuned", "default")


class _CaseResult(NamedTuple):
    """The result of one method on one case."""

    ranking: list[int]
    context: ContextSummary
    seconds: float


def standard_methods() -> dict[str, Method]:
    """Return the default method, the cross-encoder and the baselines, by row name."""
    return {
        "first stage": Baseline("first stage"),
        REFERENCE: TopK(),
        "fusion": Baseline("fusion"),
        "MMR": Baseline("mmr", 0.3),
        "DPP": Baseline("dpp", 0.3),
        "InfoMax": InfoMax.plain(),
        "InfoMax+F": InfoMax(),
        "JKO": JKO(),
        "default": LinkedInfoMax(),
    }


def evaluate(
    cases: Sequence[Case],
    *,
    methods: Mapping[str, Method | ContextSelector] | None = None,
    top_n: int | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Compare pondera with the cross-encoder on the cases that have a relevant passage.

    For labels saved from a report, with no `methods` or `top_n`, the saved contexts are scored.

    Args:
        cases: the output of `load_cases`.
        methods: the rows, by name. A method receives each case's logits and vectors; a selector
            runs with its own models. The default is `standard_methods()`, with the selector that
            the cases were loaded for as pondera's row.
        top_n: the size of every context. If None, a selector keeps its own size, and methods
            use the selector's `top_n`, or 5.
        progress: the progress reporter.
    """
    if methods is None and top_n is None and have_saved_contexts(cases):
        return evaluate_marks(cases)
    return evaluate_methods(cases, methods, top_n, progress)


def have_saved_contexts(cases: Sequence[Case]) -> bool:
    """Return whether every case has contexts saved from a report."""
    return bool(cases) and all(case.contexts for case in cases)


def evaluate_marks(cases: Sequence[Case]) -> Report:
    """Score the contexts saved from a report, without running a model."""
    answerable = _filter_answerable([_restrict_to_returned(case) for case in cases])
    contexts = {
        row: [case.contexts[system] for case in answerable if case.contexts]
        for row, system in (("default", "pondera"), (MARKED_REFERENCE, "reranker"))
    }
    return Report(
        cases=answerable,
        top_n=max(len(context.indices) for row in contexts.values() for context in row),
        rankings={name: [context.indices for context in row] for name, row in contexts.items()},
        contexts=contexts,
        values={
            name: compute_context_metrics(answerable, row, None) for name, row in contexts.items()
        },
        reference=MARKED_REFERENCE,
        unanswerable=len(cases) - len(answerable),
    )


def evaluate_methods(
    cases: Sequence[Case],
    methods: Mapping[str, Method | ContextSelector] | None,
    top_n: int | None,
    progress: Progress,
) -> Report:
    """Run each method, ignoring any saved contexts. See `evaluate` for the arguments."""
    if top_n is not None:
        check_count("top_n", top_n)
    total_count, cases = len(cases), _filter_answerable(cases)
    if methods is None:
        methods = {**standard_methods(), **_get_selector_rows(cases)}
    methods_by_name = dict(methods)
    selector_sizes = (
        method.top_n for method in methods_by_name.values() if isinstance(method, ContextSelector)
    )
    context_size = top_n or next(selector_sizes, None) or DEFAULT_TOP_N
    reference = get_reference_name(any(case.logits is not None for case in cases))
    reference_method = methods_by_name.pop(REFERENCE, TopK())
    subject_names = [name for name in _PONDERA_ROWS if name in methods_by_name] or list(
        methods_by_name
    )[:1]
    ordered_methods = (
        {name: methods_by_name[name] for name in subject_names}
        | {reference: reference_method}
        | methods_by_name
    )
    rankings, contexts, values = {}, {}, {}
    for name, method in ordered_methods.items():
        results = [
            _run_selector(method, case, top_n)
            if isinstance(method, ContextSelector)
            # Baselines receive the query without its history.
            else _run_method(
                method, case if name in _PONDERA_ROWS else replace(case, history=()), context_size
            )
            for case in progress(cases, f"Selecting: {name}")
        ]
        rankings[name] = [result.ranking for result in results]
        contexts[name] = [result.context for result in results]
        values[name] = compute_ranking_metrics(cases, rankings[name])
        values[name] |= compute_context_metrics(cases, contexts[name], context_size)
        values[name]["ms"] = np.array([1000 * result.seconds for result in results])
    return Report(
        cases, context_size, rankings, contexts, values, reference, total_count - len(cases)
    )


def rank_cases(cases: Sequence[Case], method: Method, depth: int) -> list[list[int]]:
    """Return each case's first `depth` indices, from its precomputed logits and vectors."""
    return [_run_method(method, case, depth).ranking[:depth] for case in cases]


def sort_by_rank(context: Context) -> list[Passage]:
    """Return the passages of `context` in selection order."""
    return sorted(context.passages, key=attrgetter("rank"))


def _restrict_to_returned(case: Case) -> Case:
    """Drop the labels of passages that neither system returned, as the report does."""
    contexts = (case.contexts or {}).values()
    returned_ids = {case.ids[index] for context in contexts for index in context.indices}
    return replace(
        case,
        labels={id_: grade for id_, grade in case.labels.items() if id_ in returned_ids},
        aspects=[aspect for aspect in case.aspects if aspect & returned_ids],
    )


def _filter_answerable(cases: Sequence[Case]) -> list[Case]:
    if not (answerable := [case for case in cases if case.labels]):
        raise ValueError("No case has a relevant passage, so there is nothing to measure.")
    return answerable


def _get_selector_rows(cases: Sequence[Case]) -> dict[str, ContextSelector]:
    """Return pondera's rows. A tuned selector is compared with its untuned equivalent."""
    if (selector := cases[0].selector) is None:
        return {}
    if selector.settings is None:
        return {"default": selector}
    return {"tuned": selector, "default": replace(selector, method=LinkedInfoMax())}


def _run_method(method: Method, case: Case, context_size: int) -> _CaseResult:
    selector = ContextSelector(method=method, top_n=max(context_size, RANKING_DEPTH), scorer=None)
    start = time.perf_counter()
    passages = sort_by_rank(case.context(selector))
    seconds = time.perf_counter() - start
    return _CaseResult(
        [passage.index for passage in passages],
        _summarize_context(passages[:context_size]),
        seconds,
    )


def _run_selector(selector: ContextSelector, case: Case, top_n: int | None) -> _CaseResult:
    """Select at the deployed size, and again at `RANKING_DEPTH` for nDCG and MRR."""
    context = case.deployed(replace(selector, top_n=top_n or selector.top_n))
    ranking_context = case.deployed(replace(selector, top_n=RANKING_DEPTH))
    ranking = [passage.index for passage in sort_by_rank(ranking_context)]
    return _CaseResult(
        ranking, _summarize_context(sort_by_rank(context)), context.seconds["selecting"]
    )


def _summarize_context(passages: Sequence[Passage]) -> ContextSummary:
    return ContextSummary(
        indices=[passage.index for passage in passages],
        tokens=sum(estimate_tokens(passage.text) for passage in passages),
    )
