"""Per-query metrics of a selection, and statistics over them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pondera.evaluation.cases import Case, ContextSummary
from pondera.support.arrays import Floats, normalize_l2
from pondera.support.extras import import_optional

RANKING_DEPTH = 10  # passages; the depth at which nDCG and MRR are usually published

_DUPLICATE_COSINE = 0.95  # minimum cosine similarity of two near-duplicates
_BOOTSTRAP_SAMPLES = 2_000  # leaves 50 samples in each tail of a 95% interval


def compute_metrics(
    cases: Sequence[Case],
    rankings: Sequence[Sequence[int]],
    top_n: int,
    count_tokens: Callable[[str], int],
) -> dict[str, Floats]:
    """Return every metric per case, taking the first `top_n` of each ranking as its context."""
    contexts = [
        ContextSummary(
            ranking[:top_n], sum(count_tokens(case.texts[index]) for index in ranking[:top_n])
        )
        for case, ranking in zip(cases, rankings, strict=True)
    ]
    return compute_ranking_metrics(cases, rankings) | compute_context_metrics(
        cases, contexts, top_n
    )


def compute_context_metrics(
    cases: Sequence[Case], contexts: Sequence[ContextSummary], top_n: int | None
) -> dict[str, Floats]:
    """Return the coverage and token metrics of each context. `top_n` is its size limit, if any.

    Recall ignores grades, and cannot separate contexts when most relevant passages fit in neither.
    For such labels the result includes `graded`, which is nDCG at `top_n`.
    """
    pairs = list(zip(cases, contexts, strict=True))
    covered = [(case, case.get_covered_ids(context.indices)) for case, context in pairs]
    measures: dict[str, Sequence[Any]] = {
        "recall": [
            len(case.labels.keys() & ids) / max(len(case.labels), 1) for case, ids in covered
        ],
        "complete": [case.labels.keys() <= ids for case, ids in covered],
    }
    if all(case.aspects for case in cases):
        measures["aspects"] = [
            sum(bool(aspect & ids) for aspect in case.aspects) / len(case.aspects)
            for case, ids in covered
        ]
    elif top_n and any(
        len(case.labels) > top_n or len({*case.labels.values()}) > 1 for case in cases
    ):
        rankings = [context.indices for context in contexts]
        measures["graded"] = compute_ranking_metrics(cases, rankings, top_n)["ndcg"].tolist()
    if all(case.embeddings is not None for case in cases):
        measures["repeats"] = [_has_duplicate(case, context.indices) for case, context in pairs]
    measures["tokens"] = [context.tokens for context in contexts]
    return {name: np.array(values, dtype=float) for name, values in measures.items()}


def compute_ranking_metrics(
    cases: Sequence[Case], rankings: Sequence[Sequence[int]], depth: int = RANKING_DEPTH
) -> dict[str, Floats]:
    """Return nDCG and MRR at `depth` for each case."""
    ir_measures = import_optional("ir_measures", "eval")
    names = {ir_measures.nDCG @ depth: "ndcg", ir_measures.RR @ depth: "mrr"}
    labels = {str(index): dict(case.labels) for index, case in enumerate(cases)}
    run = {
        str(index): _to_run_scores([case.ids[index] for index in ranking])
        for index, (case, ranking) in enumerate(zip(cases, rankings, strict=True))
    }
    measures = {name: np.zeros(len(cases)) for name in names.values()}
    for result in ir_measures.iter_calc(list(names), labels, run):
        measures[names[result.measure]][int(result.query_id)] = result.value
    return dict(measures)


def _to_run_scores(ids: Sequence[str]) -> dict[str, float]:
    """Return descending scores by id. A repeated id occupies a rank but has no gain."""
    return {
        f"{passage_id} again at {rank}" if passage_id in ids[:rank] else passage_id: -float(rank)
        for rank, passage_id in enumerate(ids)
    }


def _has_duplicate(case: Case, indices: Sequence[int]) -> bool:
    assert case.embeddings is not None
    return has_near_duplicates(case.embeddings[list(indices)])


def has_near_duplicates(embeddings: Floats) -> bool:
    """Return whether any two of the passages are near-duplicates.

    It uses embeddings, so that the metric is independent of the selector's duplicate detection.
    """
    vectors = normalize_l2(embeddings)
    return bool((np.triu(vectors @ vectors.T, 1) >= _DUPLICATE_COSINE).any())


def compute_paired_interval(
    subject_values: Floats, reference_values: Floats
) -> tuple[float, float]:
    """Return a 95% bootstrap interval for the mean paired difference over queries."""
    differences, generator = subject_values - reference_values, np.random.default_rng(0)
    means = [
        generator.choice(differences, len(differences)).mean() for _ in range(_BOOTSTRAP_SAMPLES)
    ]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def compute_gold_log_loss(weights: Floats, gold: Floats) -> float:
    """Return the mean of −log(weight) over the gold passages, or NaN if there are none."""
    return float(-np.log(weights[gold > 0]).mean()) if gold.any() else np.nan
