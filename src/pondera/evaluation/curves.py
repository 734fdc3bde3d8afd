"""Quality as a function of context size, and of the fraction of queries answered."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pondera.evaluation.cases import Case
from pondera.evaluation.comparison import rank_cases
from pondera.evaluation.metrics import RANKING_DEPTH, compute_metrics, compute_ranking_metrics
from pondera.evaluation.report import Report
from pondera.methods.jko import JKO
from pondera.selector import ContextSelector
from pondera.support.arrays import Floats, argsort_descending
from pondera.support.extras import import_optional
from pondera.text.tokens import estimate_tokens

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COVERAGES = (0.1, 0.25, 0.5, 0.75, 1.0)  # fractions of the queries, most confident first


def plot_quality(report: Report) -> Figure:
    """Plot each method's quality at 1 to 10 passages against its token count.

    Args:
        report: the output of `evaluate`.
    """
    figure: Figure = import_optional("matplotlib.figure", "eval").Figure(
        (11, 4.2), layout="constrained"
    )
    second_metric = "aspects" if "aspects" in report.values[report.reference] else "complete"
    titles = {"recall": "Recall", "complete": "Complete evidence", "aspects": "Aspects covered"}
    panels = dict(zip(("recall", second_metric), figure.subplots(1, 2), strict=True))
    count_tokens = cache(estimate_tokens)
    for method, rankings in report.rankings.items():
        measures_by_size = [
            compute_metrics(report.cases, rankings, n, count_tokens)
            for n in range(1, RANKING_DEPTH + 1)
        ]
        tokens = [measures["tokens"].mean() for measures in measures_by_size]
        width = 2.5 if method in ("default", "tuned", report.reference) else 1
        for metric, axes in panels.items():
            quality = [measures[metric].mean() for measures in measures_by_size]
            axes.plot(tokens, quality, marker=".", linewidth=width, label=method)
            axes.set(xlabel="Tokens in the context (1 to 10 passages)", title=titles[metric])
    panels[second_metric].legend()
    return figure


def _compute_confidence_signals(
    cases: Sequence[Case], selector: ContextSelector
) -> dict[str, Floats]:
    """Return pondera's confidence, DUAL-RANK, the top logit and its margin for each case."""
    pools = [case.pool for case in cases]
    top_scores = [np.sort(pool.scores)[-2:] for pool in pools]
    return {
        "confidence": np.array([case.context(selector).confidence for case in cases]),
        "DUAL-RANK": np.array([JKO().dual_rank(pool) for pool in pools]),
        "top logit": np.array([pair[-1] for pair in top_scores]),
        "margin": np.array([pair[-1] - pair[0] for pair in top_scores]),
    }


def selective_curves(
    cases: Sequence[Case], selector: ContextSelector | None = None
) -> dict[str, dict[float, float]]:
    """Return, for each confidence signal, nDCG@10 on the most confident fractions of the queries.

    Args:
        cases: the output of `load_cases`.
        selector: the selector to evaluate; by default, `ContextSelector()`.
    """
    selector = selector or ContextSelector()
    cases = [case for case in cases if case.labels]
    rankings = rank_cases(cases, selector.config.method, RANKING_DEPTH)
    quality = compute_ranking_metrics(cases, rankings)["ndcg"]
    return {
        name: {
            coverage: float(
                quality[argsort_descending(signal)[: max(1, round(coverage * len(cases)))]].mean()
            )
            for coverage in _COVERAGES
        }
        for name, signal in _compute_confidence_signals(cases, selector).items()
    }
