"""Comparison, tuning and stress tests of selection methods. Requires the `eval` extra."""

from pondera.evaluation.cases import Case
from pondera.evaluation.compare.running import compare
from pondera.evaluation.compare.summary import Comparison
from pondera.evaluation.comparison import evaluate, standard_methods
from pondera.evaluation.curves import plot_quality, selective_curves
from pondera.evaluation.data.datasets import Corpus, load_cases
from pondera.evaluation.end_to_end import evaluate_follow_ups, evaluate_parts
from pondera.evaluation.learning.metric_training import info_nce, train_metric
from pondera.evaluation.learning.tuning import Tuned, tune
from pondera.evaluation.report import Report
from pondera.evaluation.verdict import Verdict

__all__ = [
    "Case",
    "Comparison",
    "Corpus",
    "Report",
    "Tuned",
    "Verdict",
    "compare",
    "evaluate",
    "evaluate_follow_ups",
    "evaluate_parts",
    "info_nce",
    "load_cases",
    "plot_quality",
    "selective_curves",
    "standard_methods",
    "train_metric",
    "tune",
]
