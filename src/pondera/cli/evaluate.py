"""`pondera evaluate`."""

import io
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pondera import ContextSelector
from pondera.cli.common import (
    JsonOption,
    LimitOption,
    ModelOptions,
    PoolSizeOption,
    RetrieverOption,
    check_writable,
    command,
    has_model_options,
    print_paragraph,
    show_progress,
)
from pondera.cli.reports import print_curves, print_questions, print_report
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.evaluation import (
    Corpus,
    Report,
    evaluate_follow_ups,
    evaluate_parts,
    load_cases,
    plot_quality,
    selective_curves,
)
from pondera.evaluation.comparison import evaluate_marks, evaluate_methods, have_saved_contexts
from pondera.evaluation.data.jsonl import read_cases
from pondera.evaluation.verdict import format_count
from pondera.support.atomic import write_atomically
from pondera.support.checks import check_count

_PLOT_DPI = 130  # about the width of a laptop screen

_TRIAL_TITLES = {"follow_ups": "With follow-up searches", "parts": "Two questions in one"}


@command
def evaluate_command(
    data: Annotated[Path, typer.Argument(help="A BEIR directory or a JSON Lines file.")],
    split: Annotated[
        str | None, typer.Option(help="A directory's split; by default, test.")
    ] = None,
    limit: LimitOption = None,
    top_n: Annotated[
        int | None,
        typer.Option(help="The size of every context. By default 5, and pondera adapts."),
    ] = None,
    retriever: RetrieverOption = None,
    pool_size: PoolSizeOption = None,
    as_json: JsonOption = False,
    plot: Annotated[Path | None, typer.Option(help="Draw quality by size to this file.")] = None,
    selective: Annotated[
        bool, typer.Option("--selective", help="Add quality on the most confident queries.")
    ] = False,
    questions: Annotated[bool, typer.Option("--questions", help="Add each question.")] = False,
    follow_ups: Annotated[
        bool, typer.Option("--follow-ups", help="Add a trial of further searches of a corpus.")
    ] = False,
    parts: Annotated[
        bool, typer.Option("--parts", help="Add a trial of a corpus's questions, in pairs.")
    ] = False,
    *,
    models: ModelOptions,
) -> None:
    """Compare pondera and other methods with the cross-encoder on labelled DATA."""
    check_writable(plot, [data, models["settings"]])
    marked_report = _evaluate_saved_contexts(data, limit)
    valued_options = (split, top_n, retriever, pool_size, plot)
    has_flags = selective or follow_ups or parts or has_model_options(models)
    if marked_report and not (has_flags or any(option is not None for option in valued_options)):
        _print_marked_report(marked_report, questions=questions, as_json=as_json)
        return
    selector = ContextSelector(**models)
    pool_options: dict[str, Any] = {
        "retriever": retriever,
        "pool_size": pool_size,
        "selector": selector,
    }
    corpus = (
        Corpus(data, split, **pool_options, progress=show_progress) if follow_ups or parts else None
    )
    cases = load_cases(data, split=split, limit=limit, **pool_options, progress=show_progress)
    report = evaluate_methods(cases, None, top_n, show_progress)
    requested_trials = {
        "follow_ups": follow_ups and evaluate_follow_ups,
        "parts": parts and evaluate_parts,
    }
    trials = {
        name: trial(corpus, limit=limit, top_n=top_n or DEFAULT_TOP_N, progress=show_progress)
        for name, trial in requested_trials.items()
        if trial and corpus
    }
    curves = selective_curves(cases, selector) if selective else None
    if plot:
        _save_plot(report, plot)
    model_names = {
        "scorer": selector.config.models.scorer,
        "embedder": selector.config.models.embedder,
    }
    if as_json:
        extras = {"selective": curves} | {name: trial.to_dict() for name, trial in trials.items()}
        output = (
            _to_dict(report, questions)
            | model_names
            | {key: value for key, value in extras.items() if value}
        )
        if marked_report:
            output = _to_dict(marked_report, questions) | {"selected_again": output}
        typer.echo(json.dumps(output, indent=1))
        return
    print_report(report, f"{data}, selected again" if marked_report else str(data))
    if questions:
        print_questions(report)
    if curves:
        print_curves(curves)
    for name, trial in trials.items():
        print_report(trial, _TRIAL_TITLES[name])
    print_paragraph(
        f"Scorer: {model_names['scorer'] or 'none'}. Embedder: {model_names['embedder']}.",
        f"A context has {format_count(report.top_n, 'passage')}"
        + ("." if top_n else ", and pondera chooses its own size."),
        *_format_counts(report),
    )
    for name, trial in trials.items():
        print_paragraph(f"{_TRIAL_TITLES[name]}. {trial.verdict}")
    if marked_report:
        print_paragraph(
            "Selected again, with unmarked passages taken as irrelevant.", report.verdict
        )
        _print_marked_report(marked_report, questions=questions, as_json=False)
    else:
        print_paragraph(report.verdict)


def _evaluate_saved_contexts(data: Path, limit: int | None) -> Report | None:
    """Return the report on the saved contexts if `data` is a label file from a report."""
    if limit is not None:
        check_count("limit", limit)
    cases = [] if data.is_dir() else read_cases(data)[:limit]
    if have_saved_contexts(cases):
        return evaluate_marks(cases)
    if with_contexts := sum(bool(case.contexts) for case in cases):
        message = f"Only {with_contexts} of {len(cases)} lines have a report's contexts."
        typer.echo(f"{message} All are selected again.", err=True)
    return None


def _print_marked_report(report: Report, *, questions: bool, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(_to_dict(report, questions), indent=1))
        return
    print_report(report, "The contexts that the report showed")
    if questions:
        print_questions(report)
    print_paragraph(
        f"Left out, since no passage helps: {format_count(report.unanswerable, 'question')}."
    )
    print_paragraph(report.verdict)


def _to_dict(report: Report, questions: bool) -> dict[str, Any]:
    return report.to_dict() | ({"questions": report.by_question()} if questions else {})


def _save_plot(report: Report, file: Path) -> None:
    buffer = io.BytesIO()
    plot_quality(report).savefig(buffer, format=file.suffix[1:] or None, dpi=_PLOT_DPI)
    write_atomically(file, buffer.getvalue())


def _format_counts(report: Report) -> list[str]:
    return [
        f"Unanswerable, and left out: {format_count(report.unanswerable, 'question')}.",
        f"With no relevant passage in the pool: {format_count(report.out_of_reach, 'question')}.",
    ]
