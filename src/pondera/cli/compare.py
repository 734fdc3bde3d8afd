"""`pondera compare`."""

import json
import pkgutil
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from pondera import ContextSelector
from pondera.cli.common import (
    FILE_FORMATS_HELP,
    JsonOption,
    ModelOptions,
    command,
    plain,
    print_paragraph,
    show_progress,
)
from pondera.evaluation import Comparison, compare
from pondera.evaluation.compare.page import check_report_path
from pondera.evaluation.compare.running import DEFAULT_CHUNK_SIZE
from pondera.evaluation.data.retrieval import DEFAULT_POOL_SIZE

_IMPORT_PATH = re.compile(r"[\w.]{2,}:[\w.]+")  # a one-letter prefix would be a Windows drive
_MAX_LISTED_QUESTIONS = 5  # the HTML report lists all


@command
def compare_command(
    queries: Annotated[
        Path, typer.Argument(help="One question a line, or JSON Lines or CSV with answers.")
    ],
    documents: Annotated[list[Path] | None, typer.Argument(help=FILE_FORMATS_HELP)] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report here.")] = None,
    top_n: Annotated[
        int | None,
        typer.Option(help="The size of both contexts. By default 5, and pondera adapts."),
    ] = None,
    retriever: Annotated[
        str, typer.Option(help="hybrid, bm25, or your own as MODULE:NAME.")
    ] = "hybrid",
    reranker: Annotated[
        str | None, typer.Option(help="A cross-encoder's name, or your own as MODULE:NAME.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help="A language model, as MODULE:NAME.")] = None,
    pool_size: Annotated[int, typer.Option(help="Passages to retrieve.")] = DEFAULT_POOL_SIZE,
    chunk_size: Annotated[int, typer.Option(help="Characters in a chunk.")] = DEFAULT_CHUNK_SIZE,
    follow_ups: Annotated[bool, typer.Option(help="Let pondera search DOCUMENTS again.")] = True,
    resume: Annotated[
        bool | None,
        typer.Option(help="Resume an interrupted run. The default, unless your code runs."),
    ] = None,
    as_json: JsonOption = False,
    *,
    models: ModelOptions,
) -> None:
    """Compare pondera with your reranker on your QUERIES and DOCUMENTS, without labels."""
    if report is not None:
        check_report_path(report)
    if judge is not None and not _IMPORT_PATH.fullmatch(judge):
        raise ValueError(f"--judge must name a Python object, as in my_app:llm. Got {judge!r}.")
    comparison = compare(
        queries,
        documents or (),
        retriever=_resolve_object(retriever),
        reranker=_resolve_object(reranker),
        judge=_resolve_object(judge),
        selector=ContextSelector(top_n=top_n, **models),
        pool_size=pool_size,
        chunk_size=chunk_size,
        follow_ups=follow_ups,
        resume=resume,
        progress=show_progress,
    )
    if report is not None:
        comparison.save_report(report)
    if as_json:
        typer.echo(json.dumps(comparison.to_dict(), indent=1))
        return
    _print_tables(comparison)
    report_hint = (
        f"The report is {report}." if report else "Add --report FILE.html to read the contexts."
    )
    print_paragraph(*comparison.findings, report_hint)
    print_paragraph(*comparison.conclusion)


def _resolve_object(value: str | None) -> Any:
    """Import MODULE:NAME, with the working directory on the path. Return other values as is."""
    if value is None or not _IMPORT_PATH.fullmatch(value):
        return value
    sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"Cannot load {value}: {error}") from error


def _print_tables(comparison: Comparison) -> None:
    figures = Table("", "pondera", "reranker", box=None)
    for name, pair in comparison.figures.items():
        figures.add_row(name, *(f"{value:,.1f}".removesuffix(".0") for value in pair))
    Console().print(figures)
    differing = [outcome for outcome in comparison.outcomes if outcome.differing_count]
    differing.sort(key=lambda outcome: outcome.importance, reverse=True)
    questions = Table("passages that differ", "the deciding questions", box=None)
    for outcome in differing[:_MAX_LISTED_QUESTIONS]:
        counts = f"{outcome.differing_count} of {outcome.returned_count}"
        questions.add_row(counts, plain(outcome.question.text))
    if len(differing) > _MAX_LISTED_QUESTIONS:
        questions.add_row("", f"and {len(differing) - _MAX_LISTED_QUESTIONS:,} more")
    if questions.rows:
        Console().print("", questions)
