"""The result of an evaluation: each method's metrics per case, and the verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pondera.evaluation.cases import Case, ContextSummary
from pondera.evaluation.metrics import compute_paired_interval
from pondera.evaluation.verdict import MIN_QUESTIONS, Verdict, compute_verdict
from pondera.support.arrays import Floats

REFERENCE = "cross-encoder"
MARKED_REFERENCE = "reranker"
"""The reference row when the contexts were saved from a report."""
MARKED_VERDICT_WORDING = {
    "measure": "Marked passages in the context",
    "subject": "pondera",
    "rival": "the reranker",
    "advice": "mark about {more} more, in a report with more questions if need be",
}
"""The wording of a verdict on marks, shared by the HTML report and `evaluate`."""

_METRIC_DESCRIPTIONS = {
    "both": "Both questions answered",
    "aspects": "Labelled evidence in the context",
    "graded": "nDCG of the context",
    "recall": "Relevant passages in the context",
}
_METHOD_DESCRIPTIONS = {
    "default": "pondera",
    "tuned": "the tuned pondera",
    REFERENCE: "the cross-encoder",
    "cosine": "the cosine order",
    "follow-ups": "pondera with follow-ups",
    "pool as large": "pondera on a pool as large",
}


def get_reference_name(is_scored: bool) -> str:
    """Return the name of the reference row. Without a scorer, `TopK` ranks by cosine."""
    return REFERENCE if is_scored else "cosine"


@dataclass(frozen=True, eq=False)
class Report:
    """The results of several methods on the same cases. The first method is the one under test.

    Attributes:
        cases: the cases that have a relevant passage.
        top_n: the size of the reference's contexts.
        rankings: for each method and case, pool indices, best first.
        contexts: for each method and case, the returned passages and their token count.
        values: `values[method][metric]` has one value for each case.
        reference: the method that the others are compared with.
        unanswerable: the number of queries excluded because they have no relevant passage.
    """

    cases: Sequence[Case]
    top_n: int
    rankings: Mapping[str, Sequence[Sequence[int]]]
    contexts: Mapping[str, Sequence[ContextSummary]]
    values: Mapping[str, Mapping[str, Floats]]
    reference: str = REFERENCE
    unanswerable: int = 0

    @property
    def headline_metric(self) -> str:
        """The metric that the verdict is based on."""
        return next(
            metric for metric in _METRIC_DESCRIPTIONS if metric in self.values[self.reference]
        )

    @property
    def out_of_reach(self) -> int:
        """The number of queries with no relevant passage in their pool."""
        return sum(case.labels.keys().isdisjoint(case.ids) for case in self.cases)

    @property
    def verdict(self) -> Verdict:
        """The verdict on the method under test against the reference."""
        return compute_joint_verdict([self], next(iter(self.values)), self.reference)

    def mean(self, method: str, metric: str) -> float:
        """Return the mean of `metric` for `method` over the cases."""
        return float(self.values[method][metric].mean())

    def interval(self, method: str, metric: str) -> tuple[float, float]:
        """Return a 95% interval for the gain over the reference, or NaN for too few cases."""
        if len(self.cases) < MIN_QUESTIONS:
            return math.nan, math.nan
        return compute_paired_interval(
            self.values[method][metric], self.values[self.reference][metric]
        )

    def by_question(self) -> list[dict[str, Any]]:
        """Return the score and context of the first method and the reference, worst case first."""
        pair, metric = (next(iter(self.values)), self.reference), self.headline_metric
        gains = self.values[pair[0]][metric] - self.values[pair[1]][metric]
        return [
            {
                "query": (case := self.cases[case_index]).query,
                "relevant": list(case.labels),
                metric: {name: float(self.values[name][metric][case_index]) for name in pair},
                "chosen": {
                    name: [case.ids[index] for index in self.contexts[name][case_index].indices]
                    for name in pair
                },
            }
            for case_index in np.argsort(gains, kind="stable").tolist()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the means, intervals and verdict as JSON-serializable data."""
        has_intervals = len(self.cases) >= MIN_QUESTIONS
        methods = {
            method: {
                metric: {
                    "mean": self.mean(method, metric),
                    "interval": self.interval(method, metric) if has_intervals else None,
                }
                for metric in metrics
            }
            for method, metrics in self.values.items()
        }
        return {
            "queries": len(self.cases),
            "unanswerable": self.unanswerable,
            "out_of_reach": self.out_of_reach,
            "top_n": self.top_n,
            "reference": self.reference,
            "methods": methods,
            "verdict": self.verdict.to_dict(),
        }


def compute_joint_verdict(reports: Sequence[Report], method: str, rival: str) -> Verdict:
    """Return the verdict over all queries of `reports`, using each report's headline metric."""
    subject_values, reference_values = (
        np.concatenate([report.values[name][report.headline_metric] for report in reports])
        for name in (method, rival)
    )
    if rival == MARKED_REFERENCE and all(
        case.contexts for report in reports for case in report.cases
    ):
        return compute_verdict(subject_values, reference_values, **MARKED_VERDICT_WORDING)
    measures = {_METRIC_DESCRIPTIONS[report.headline_metric] for report in reports}
    return compute_verdict(
        subject_values,
        reference_values,
        measure=measures.pop() if len(measures) == 1 else _METRIC_DESCRIPTIONS["aspects"],
        subject=_METHOD_DESCRIPTIONS.get(method, method),
        rival=_METHOD_DESCRIPTIONS.get(rival, rival),
    )
