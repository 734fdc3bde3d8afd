"""Print evaluation results as terminal tables."""

from rich.console import Console
from rich.table import Table

from pondera.cli.common import plain
from pondera.evaluation import Report
from pondera.evaluation.verdict import MIN_QUESTIONS, format_count

_QUALITY_METRICS = ("both", "ndcg", "mrr", "recall", "complete", "aspects", "graded")
_FORMATS = {"tokens": ".0f", "ms": ".1f"}


def print_report(report: Report, name: str) -> None:
    """Print each method's means, and the intervals of its gain over the reference."""
    metrics = list(report.values[report.reference])
    title = f"{name}: {format_count(len(report.cases), 'question')}"
    means = Table("method", *metrics, box=None)
    quality_metrics = [metric for metric in metrics if metric in _QUALITY_METRICS]
    intervals = Table("method", *quality_metrics, box=None)
    for method in report.values:
        label = _get_label(method)
        means.add_row(
            label,
            *(f"{report.mean(method, metric):{_FORMATS.get(metric, '.3f')}}" for metric in metrics),
        )
        if method != report.reference:
            intervals.add_row(
                label,
                *(_format_interval(*report.interval(method, metric)) for metric in quality_metrics),
            )
    Console().print("", plain(title), means, "", sep="\n")
    if len(report.cases) < MIN_QUESTIONS:
        Console().print(plain(f"Intervals need at least {MIN_QUESTIONS} questions."))
    else:
        Console().print(plain(f"95% intervals of the gain over {report.reference}"), intervals)


def _get_label(method: str) -> str:
    return "pondera" if method == "default" else method


def _format_interval(low: float, high: float) -> str:
    # The bootstrap interval has zero width if all differences are equal.
    return f"{low:+.3f} {high:+.3f}" if low < high else f"{low:+.3f} on all"


def print_questions(report: Report) -> None:
    """Print each question's score and passages for the first method and the reference."""
    rows, metric = report.by_question(), report.headline_metric
    names = list(map(_get_label, rows[0]["chosen"]))
    table = Table("question", *names, box=None)
    for row in rows:
        cells = [
            f"{row[metric][name]:.2f}: "
            + " ".join(
                f"{passage_id}{'*' * (passage_id in row['relevant'])}"
                for passage_id in selected_ids
            )
            for name, selected_ids in row["chosen"].items()
        ]
        table.add_row(*map(plain, [row["query"], *cells]))
    title = f"Each question's {metric} and passages, worst first. Relevant ones have a *."
    Console().print("", plain(title), table, sep="\n")


def print_curves(curves: dict[str, dict[float, float]]) -> None:
    """Print the output of `selective_curves`."""
    table = Table("signal", *(f"{coverage:.0%}" for coverage in curves["confidence"]), box=None)
    for signal, curve in curves.items():
        table.add_row(signal, *(f"{value:.3f}" for value in curve.values()))
    Console().print("", plain("nDCG@10 on the most confident questions"), table, sep="\n")
