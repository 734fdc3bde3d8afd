"""`pondera tune`."""

import json
from dataclasses import replace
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
    print_paragraph,
    show_progress,
)
from pondera.cli.reports import print_report
from pondera.evaluation import Tuned, load_cases, tune


@command
def tune_command(
    data: Annotated[
        list[str], typer.Argument(help="JSON Lines files, or BEIR directories as PATH:SPLIT.")
    ],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("pondera.json"),
    split: Annotated[str, typer.Option(help="The split for a PATH without one.")] = "train",
    limit: LimitOption = None,
    holdout: Annotated[float, typer.Option(help="The share of queries to report on.")] = 0.25,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start from zero coefficients.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    retriever: RetrieverOption = None,
    pool_size: PoolSizeOption = None,
    as_json: JsonOption = False,
    *,
    models: ModelOptions,
) -> None:
    """Fit the default method and the confidence to labelled DATA, and write a settings file."""
    sources = [_parse_source(name, split) for name in data]
    check_writable(out, [path for path, _ in sources])
    if out.exists() and not force:
        raise FileExistsError(f"{out} exists. Name another file with --out, or add --force.")
    selector = ContextSelector(**models)
    pool_options: dict[str, Any] = {
        "retriever": retriever,
        "pool_size": pool_size,
        "selector": selector,
    }
    datasets = [
        load_cases(path, split=split_name, limit=limit, **pool_options, progress=show_progress)
        for path, split_name in sources
    ]
    tuned = tune(*datasets, selector=selector, holdout=holdout, fresh=fresh, progress=show_progress)
    tuned.settings.save(out)
    reports = dict(zip(data, tuned.reports, strict=False))
    if as_json:
        output = {
            "held_out": {name: report.to_dict() for name, report in reports.items()},
            "verdict": tuned.verdict and tuned.verdict.to_dict(),
            "recommended": tuned.is_recommended,
        }
        typer.echo(json.dumps(output, indent=1))
        return
    for name, report in reports.items():
        print_report(report, f"{name}, held out")
    print_paragraph(f"Wrote {out}.", *_format_advice(tuned, holdout))


def _format_advice(tuned: Tuned, holdout: float) -> list[str]:
    if (verdict := tuned.verdict) is None:
        return ["No questions were held out, so nothing shows that it is any better."]
    if tuned.is_recommended:
        return [str(verdict), "Load it with settings= or --settings."]
    if verdict.needed:
        total_count = round(verdict.needed / holdout)
        verdict = replace(verdict, advice=f"those are held out, so label about {total_count:,}")
    return [str(verdict), "The file is not recommended: keep the settings that you have."]


def _parse_source(name: str, default: str) -> tuple[Path, str | None]:
    directory, _, split = name.rpartition(":")
    if directory and Path(directory).is_dir():
        return Path(directory), split
    return Path(name), default if Path(name).is_dir() else None
